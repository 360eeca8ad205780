package elasticsearch

import (
	"encoding/json"
	"math"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
)

func TestWildcardsAndTemplateAliasesSeeEachDocumentOnceDuringARebuild(t *testing.T) {
	f := newFixture(t)
	f.install("_index_template/@", `{"index_patterns": ["@-*"], "template": {"aliases": {"@all": {}}}}`)
	seen := func(ids ...string) {
		t.Helper()
		f.sees("@-*", ids...)
		f.sees("@*", ids...)
		f.sees("@all", ids...)
		var reply struct{ Count int }
		testenv.Must(t, request(t, "GET", f.name+"-*/_count", "", &reply))
		equal(t, reply.Count, len(ids))
	}
	first := f.create(1, "@-{{t}}", Options{})
	equal(t, indexNames(t, f.name+"*"), nil)
	f.write(f.writer, first, "AA", f.put("@-a", "1", 1, `{}`), f.put("@-b", "2", 1, `{}`))
	f.sees("@-*")
	f.publish(first)
	seen("1", "2")

	second := f.create(2, "@-{{t}}", Options{})
	f.write(f.writer, second, "AA", f.put("@-a", "1", 1, `{}`), f.put("@-c%41+é", "3", 1, `{}`))
	testenv.Must(t, f.sink.Refresh(t.Context(), sinks.Generation{Number: 2}))
	seen("1", "2")
	f.publish(second)
	seen("1", "3")
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", 2))
	seen("1", "3")
	equal(t, indexNames(t, f.name+"*"), []string{f.physical("@-a", second), f.physical("@-c%41+é", second)})

	f.publish(f.create(3, "@-{{t}}", Options{}))
	f.sees("@*")
}

func TestUsersAliasesFollowARenamedIndex(t *testing.T) {
	f := newFixture(t)
	first := f.create(1, "@old", Options{})
	f.publish(first)
	f.sees("@old")
	f.do("POST", "_aliases", `{"actions": [{"add": {"index": "@old.driftless.@.1", "alias": "@mine",
		"is_write_index": true, "filter": {"term": {"n": 1}}, "routing": "r"}}]}`)
	before := f.describe(f.physical("@old", first)).Aliases[f.name+"mine"]
	equal(t, len(before), 4)

	second := f.create(2, "@new", Options{})
	f.publish(second)
	equal(t, f.describe(f.physical("@new", second)).readAliases(),
		map[string]aliasProperties{f.name + "mine": before, f.name + "new": {}})
	equal(t, f.describe(f.physical("@old", first)).readAliases(), nil)
}

func TestPublishRestoresSettingsAndTunesInPlace(t *testing.T) {
	f := newFixture(t)
	f.install("_index_template/@", `{"index_patterns": ["@*"], "template": {"settings": {"number_of_replicas": 2}}}`)
	g := f.create(1, "@", Options{
		Settings: []byte(`{"max_result_window": 77}`), Mappings: []byte(`{"_meta": {"team": "shop"}}`),
	})
	has := func(want ...any) {
		t.Helper()
		x := f.describe(f.physical("@", g))
		got := []any{x.setting("number_of_replicas"), x.setting("refresh_interval"), x.setting("max_result_window")}
		equal(t, got, want)
	}
	has("0", "-1", "77")
	f.publish(g)
	has("2", nil, "77")
	var reply json.RawMessage
	testenv.Must(t, request(t, "GET", f.name+"/_mapping", "", &reply))
	contains(t, string(reply), `"team":"shop"`, `"owner":"owner"`)

	f.do("PUT", "@/_settings", `{"number_of_replicas": 0}`)
	g = f.generation(1, "@", Options{Settings: []byte(`{"refresh_interval": "9s"}`)})
	f.writer = f.lead(0, 2)
	f.write(f.writer, g, "A", f.put("@", "1", 1, `{}`))
	f.publish(g)
	has("0", "9s", nil)

	var changes atomic.Int32
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if r.Method != http.MethodGet {
			changes.Add(1)
		}
		return testenv.Fault{}
	})
	f.publish(g)
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", 1))
	equal(t, changes.Load(), 0)
}

func TestAShortGCDeletesWaitsForPublishing(t *testing.T) {
	f := newFixture(t)
	f.install("_index_template/@", `{"index_patterns": ["@*"], "template": {"settings": {"gc_deletes": "2s"}}}`)
	g := f.create(1, "@", Options{Settings: []byte(`{"gc_deletes": "1s"}`)})
	equal(t, f.describe(f.physical("@", g)).setting("gc_deletes"), any("60s"))
	f.publish(g)
	equal(t, f.describe(f.physical("@", g)).setting("gc_deletes"), any("1s"))
}

func TestForeignNamesAreTakenOnlyOnRequest(t *testing.T) {
	f := newFixture(t)
	f.do("PUT", "@-index", `{"aliases": {"@mine": {}}}`)
	f.do("PUT", "@kept", `{"aliases": {"@-alias": {}}}`)
	f.do("PUT", "@kept/_doc/theirs", `{}`)
	for _, name := range []string{"@-index", "@-alias"} {
		err := f.writer.Create(t.Context(), f.generation(1, name, Options{}), nil)
		fails(t, err, sinks.ErrNotOurs, f.expand(name), "resnapshot --take-over")
	}
	g := f.create(2, "@-{{t}}", Options{})
	f.write(f.writer, g, "AA", f.put("@-index", "1", 1, `{}`), f.put("@-alias", "2", 1, `{}`))
	fails(t, f.writer.Publish(t.Context(), g), sinks.ErrNotOurs, "resnapshot --take-over")
	f.sees("@-*", "theirs")

	g.TakeOver = true
	f.publish(g)
	f.sees("@-*", "1", "2")
	f.sees("@mine", "1")
	f.sees("@kept", "theirs")

	// The consent does not reach a name that is taken later.
	f.do("PUT", "@-late/_doc/late", `{}`)
	results := f.write(f.writer, g, "RA", f.put("@-late", "3", 1, `{}`), f.put("@-late", "late", 2, ""))
	contains(t, results[0].Reason, f.name+"-late")
	f.do("DELETE", f.physical("@-index", g)+"/_alias/@-index", "")
	f.do("PUT", "@-index/_doc/new", `{}`)
	fails(t, f.writer.Publish(t.Context(), g), sinks.ErrNotOurs)
	equal(t, f.wiped(g), []int64{2})
	f.sees("@-*", "2", "late", "new")
}

func TestCreateReportsWhatTheServerWillNeverTake(t *testing.T) {
	f := newFixture(t)
	for text, o := range map[string]Options{
		"no_such_setting": {Settings: []byte(`{"no_such_setting": 1}`)},
		"soon":            {Settings: []byte(`{"refresh_interval": "soon"}`)},
		"no_such_type":    {Mappings: []byte(`{"properties": {"a": {"type": "no_such_type"}}}`)},
		"no-such-pipe":    {IngestPipeline: "no-such-pipe"},
	} {
		for _, index := range []string{"@", "@-{{t}}"} {
			fails(t, f.writer.Create(t.Context(), f.generation(1, index, o), nil), sinks.ErrInvalid, text)
		}
	}
	equal(t, indexNames(t, f.name+"*"), nil)
}

func TestAPublishedGenerationGrowsUpToMaxIndexes(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@-{{t}}", Options{MaxIndexes: 2})
	f.publish(g)
	other := f.lead(1, 1)
	f.write(other, g, "A", f.put("@-a", "1", 4, ""))
	f.write(f.writer, g, "SA", f.put("@-a", "1", 3, `{}`), f.put("@-b", "2", 1, `{}`))
	for range 2 {
		results := f.write(other, g, "RAR",
			f.put("@-c", "3", 1, `{}`), f.put("@-b", "4", 1, `{}`), f.put("@-*", "5", 1, `{}`))
		contains(t, results[0].Reason, "max_indexes (2)")
	}
	f.sees("@-*", "2", "4")
	equal(t, len(indexNames(t, f.name+"*")), 2)
}

func TestIndexesThatAppearDuringTheSwapAreNotMissed(t *testing.T) {
	f := newFixture(t)
	other := f.lead(1, 1)
	first := f.create(1, "@-{{t}}", Options{})
	f.publish(first)
	second := f.create(2, "@-{{t}}", Options{})
	resume := f.hold(sends("POST", "_aliases", "Serving.2"),
		func() error { return f.writer.Publish(t.Context(), second) })
	f.write(other, first, "A", f.put("@-a", "1", 1, `{}`))
	f.write(other, second, "A", f.put("@-a", "1", 1, `{}`))
	testenv.Must(t, resume())
	f.sees("@-*", "1")
	equal(t, f.describe(f.physical("@-a", second)).has(f.name+"-a"), true)
}

func TestALateIndexOfAReplacedGenerationStaysHidden(t *testing.T) {
	f := newFixture(t)
	other := f.lead(1, 1)
	first := f.create(1, "@-{{t}}", Options{})
	f.publish(first)
	second := f.create(2, "@-{{t}}", Options{})
	resume := f.hold(sends("POST", "_aliases", ""), func() error {
		_, err := other.Write(t.Context(), first, []sinks.Write{f.put("@-a", "stale", 1, `{}`)})
		return err
	})
	f.publish(second)
	testenv.Must(t, resume())
	f.sees("@-*")
}

func TestAnIndexCreatedDuringTheSweepDoesNotStay(t *testing.T) {
	f := newFixture(t)
	other := f.lead(1, 1)
	g := f.create(1, "@-{{t}}", Options{})
	resume := f.hold(sends("PUT", "-a.driftless", ""), func() error {
		_, err := other.Write(t.Context(), g, []sinks.Write{f.put("@-a", "1", 1, `{}`)})
		return err
	})
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", math.MaxInt64))
	fails(t, resume(), sinks.ErrFenced)
	equal(t, indexNames(t, f.name+"*"), nil)
}

func TestSweepLeavesAnIndexWithoutOurMarker(t *testing.T) {
	f := newFixture(t)
	lookalike := f.physical("@-a", sinks.Generation{Number: 1})
	f.do("PUT", lookalike, "")
	g := f.create(1, "@-{{t}}", Options{})
	f.write(f.writer, g, "RA", f.put("@-a", "1", 1, `{}`), f.put("@-b", "1", 1, `{}`))
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", math.MaxInt64))
	equal(t, indexNames(t, f.name+"*"), []string{lookalike})
}
