package elasticsearch

import (
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

func TestReadingMindsRoutingAndMissingIndexes(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@-{{t}}", Options{Settings: []byte(`{"max_result_window": 1}`)})
	routed, plain := f.put("@-a", "1", 3, `{}`), f.put("@-a", "2", 5, `{}`)
	elsewhere, unrouted := routed, routed
	routed.Location.Routing, elsewhere.Location.Routing = "r", "s"
	f.write(f.writer, g, "AA", routed, plain)

	wanted := []sinks.Write{routed, elsewhere, unrouted, f.put("@-b", "1", 1, `{}`)}
	differences, err := f.sink.Compare(t.Context(), g, wanted)
	testenv.Must(t, err)
	equal(t, differences, []sinks.Difference{{Version: 3}, {Missing: true}, {Missing: true}, {Missing: true}})
	versions, err := f.sink.Versions(t.Context(), g, []mapping.Location{elsewhere.Location, routed.Location})
	testenv.Must(t, err)
	equal(t, versions, []sinks.Version{0, 3})

	var entries []sinks.Entry
	collect := func(page []sinks.Entry) error {
		entries = append(entries, page...)
		return nil
	}
	testenv.Must(t, f.sink.Scan(t.Context(), f.generation(2, "@", Options{}), collect))
	testenv.Must(t, f.sink.Scan(t.Context(), g, collect))
	slices.SortFunc(entries, func(a, b sinks.Entry) int { return strings.Compare(a.Location.Key, b.Location.Key) })
	equal(t, entries, []sinks.Entry{{Location: routed.Location, Version: 3}, {Location: plain.Location, Version: 5}})

	// A closed index is not an empty one.
	f.do("POST", f.physical("@-a", g)+"/_close", "")
	fails(t, f.sink.Scan(t.Context(), g, collect), nil, "closed")
	_, err = f.sink.Compare(t.Context(), g, []sinks.Write{plain})
	fails(t, err, nil, "closed")
}

func TestCompareAllowsForWhatTheIndexLeavesOutOfSource(t *testing.T) {
	f := newFixture(t)
	f.install("_index_template/@a", `{"index_patterns": ["@-a*"], "template": {"mappings":
		{"_source": {"includes": ["n", "o", "list.*"], "excludes": ["*.secret"]}}}}`)
	f.install("_index_template/@b", `{"index_patterns": ["@-b*"], "template": {"mappings":
		{"_source": {"enabled": false}}}}`)
	g := f.create(1, "@-{{t}}", Options{})
	const body = `{"n":9007199254740993,"x":1,"o":{"secret":1},"list":[{"secret":1},{"k":1.10,"e":[]},{}]}`
	writes := []sinks.Write{f.put("@-a", "1", 1, body), f.put("@-b", "1", 1, body)}
	f.write(f.writer, g, "AA", writes...)
	differences, err := f.sink.Compare(t.Context(), g, append(writes,
		f.put("@-a", "1", 1, strings.NewReplacer("993", "992", "1.10", "1.2").Replace(body))))
	testenv.Must(t, err)
	equal(t, differences, []sinks.Difference{
		{Version: 1}, {Version: 1}, {Version: 1, Stale: true, Fields: []string{"list.k", "n"}},
	})
}

func TestDifferencesAreThoseOfMeaning(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ wanted, stored, ignore, fields string }{
		{`{"a":10.0,"b":"é"}`, `{ "b":"\u00e9", "a":1e1 }`, "", ""},
		{`{"a":0.10000000000000000001}`, `{"a":0.1}`, "", "a"},
		{`{"a":1,"b":null,"c":{}}`, `{"a":"1","c":[],"d":1}`, "", "a b c d"},
		{`{"a":[1,2],"b":[{"c":1}],"d":1}`, `{"a":[2,1],"b":[{"c":2}],"d":{"e":[]}}`, "", "a b.c d"},
		{`{"v":1,"vv":1}`, `{"v":[2],"vv":2}`, "v", "vv"},
		{`{"a":[{"k":1}]}`, `{"a":[{"k":1,"x_v":2}],"b":{"y_v":1}}`, "*_v", ""},
	} {
		l := sourceFilter{ignored: pathMatcher(strings.Fields(c.ignore))}
		fields, err := l.differences([][]byte{[]byte(c.wanted)}, []byte(c.stored), sinks.Unseen{})
		testenv.Must(t, err)
		equal(t, strings.Join(fields, " "), c.fields)
	}
}
