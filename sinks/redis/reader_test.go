package redis

import (
	"testing"
	"time"

	"github.com/driftless-sync/driftless/sinks"
)

func TestCompareFindsEditsByHand(t *testing.T) {
	f := onShared(t)
	const body = `{"a":"x","o":{"p":1,"q":2}}`
	stale := sinks.Difference{Stale: true, Version: 3}
	staleAt := func(fields ...string) sinks.Difference {
		return sinks.Difference{Stale: true, Version: 3, Fields: fields}
	}
	for name, test := range map[string]struct {
		options Options
		edit    []any // a command without its key
		want    sinks.Difference
	}{
		"removed":        {Options{}, []any{"del"}, sinks.Difference{Missing: true}},
		"expired":        {Options{TTL: time.Hour}, []any{"del"}, sinks.Difference{}},
		"shorter TTL":    {Options{TTL: time.Hour}, []any{"expire", 1800}, sinks.Difference{Version: 3}},
		"longer TTL":     {Options{TTL: time.Hour}, []any{"expire", 7200}, stale},
		"no TTL":         {Options{TTL: time.Hour}, []any{"persist"}, stale},
		"unwanted TTL":   {Options{}, []any{"expire", 7200}, stale},
		"not JSON":       {Options{}, []any{"set", "x"}, stale},
		"wrong type":     {Options{Hash: true}, []any{"set", body}, stale},
		"lacking field":  {Options{Hash: true}, []any{"hdel", "a"}, staleAt("a")},
		"changed fields": {Options{Hash: true}, []any{"hset", "b", "", "o", `{"p":1,"q":3}`}, staleAt("b", "o.q")},
	} {
		t.Log(name)
		g, write := f.generation(name, 1, test.options), f.at(name, 3, body)
		f.write(g, sinks.Applied, write)
		f.do(append([]any{test.edit[0], write.Location.Key}, test.edit[1:]...)...)
		differences, err := f.sink.Compare(t.Context(), g, []sinks.Write{write})
		f.must(err)
		f.equal([]sinks.Difference{test.want}, differences)

		f.write(g, sinks.Applied, write)
		differences, err = f.sink.Compare(t.Context(), g, []sinks.Write{write})
		f.must(err)
		f.equal([]sinks.Difference{{Version: 3}}, differences)
	}
}

func TestReaderAnswersForItsOwnAndOlderGenerations(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 2, Options{})
	f.write(f.generation("a", 1, Options{}), sinks.Applied, f.at("older", 3, `{}`))
	f.write(g, sinks.Applied, f.at("own", 5, `{}`), f.at("evicted", 5, `{}`))
	f.write(f.generation("a", 3, Options{Hash: true}), sinks.Applied, f.at("newer", 7, `{"a":1}`))
	f.write(f.generation("b", 1, Options{}), sinks.Applied, f.at("other's", 9, `{}`))
	f.do("del", f.key("evicted"))
	f.do("set", f.key("foreign"), `{}`)

	f.equal(map[string]sinks.Version{"older": 3, "own": 5}, f.scan(g))
	differences, err := f.sink.Compare(t.Context(), g, []sinks.Write{
		f.at("older", 1, `{}`), f.at("newer", 1, `{}`), f.at("other's", 1, `{}`), f.at("foreign", 1, `{}`),
	})
	f.must(err)
	f.equal([]sinks.Difference{{Version: 3}, {}, {Missing: true}, {Stale: true}}, differences)
}
