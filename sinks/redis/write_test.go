package redis

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

func TestOptionsKeepTheirSpelling(t *testing.T) {
	for options, want := range map[Options]string{
		{}:                           "",
		{Hash: true, TTL: time.Hour}: `{"hash":true,"ttl_ms":3600000}`,
		{TTL: time.Nanosecond}:       `{"ttl_ms":1}`,
	} {
		if got, err := options.Encode(); err != nil || string(got) != want {
			t.Errorf("%+v gave %s, %v, want %s", options, got, err, want)
		}
	}
	if _, err := (Options{TTL: -1}).Encode(); err == nil {
		t.Error("a negative TTL was accepted")
	}
}

func TestBadDefinitionIsInvalid(t *testing.T) {
	f := onShared(t)
	for mention, definition := range map[string]mapping.Definition{
		"search": {Format: mapping.FormatSearch},
		"colour": {Format: mapping.FormatJSON, Options: json.RawMessage(`{"colour":1}`)},
		"ttl":    {Format: mapping.FormatJSON, Options: json.RawMessage(`{"ttl_ms":-1}`)},
	} {
		g := sinks.Generation{Owner: "a", Number: 1, Definition: definition}
		f.fails(f.writer.Create(t.Context(), g, nil), sinks.ErrInvalid, mention)
	}
}

func TestUpsertReplacesTheKeyWhole(t *testing.T) {
	f := onShared(t)
	key := f.key("k")
	f.do("rpush", key, "foreign")
	f.do("expire", key, 100000)
	for i, options := range []Options{
		{}, {Hash: true, TTL: time.Hour}, {Hash: true}, {TTL: time.Minute}, {TTL: math.MaxInt64}, {},
	} {
		field := fmt.Sprint("f", i)
		body := `{"` + field + `":1}`
		f.write(f.generation("a", int64(i+1), options), sinks.Applied, f.at("k", 3, body))
		if options.Hash {
			f.equal(map[string]string{field: "1"}, f.client.HGetAll(t.Context(), key).Val())
		} else {
			f.holds("k", body)
		}
		ttl := integer(f.do("pttl", key))
		if (ttl > 0) != (options.TTL > 0) || ttl > options.TTL.Milliseconds()+1 {
			t.Fatalf("with %+v the TTL is %d ms", options, ttl)
		}
	}
}

func TestHashHasOneFieldForEachTopLevelField(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{Hash: true})
	wide := map[string]string{}
	for i := range 10000 {
		wide[fmt.Sprint("f", i)] = fmt.Sprint(i)
	}
	wideBody, err := json.Marshal(wide)
	f.must(err)
	f.write(g, sinks.Applied, f.at("emptied", 1, `{"a":1}`), f.at("newer", 9, `{"a":1}`))
	writes := []sinks.Write{
		f.at("newer", 3, `{"a":2,"b":3}`),
		f.at("wide", 3, string(wideBody)),
		f.at("emptied", 3, `{}`),
		f.at("bad", 3, `[1]`),
		f.at("k", 3, `{"s":"é","q\"":"a\n\"\u00e9","":"","n":9007199254740993,"f":10.0,"z":null,"o":{"a":["<"]}}`),
	}
	results, err := f.writer.Write(t.Context(), g, writes)
	f.must(err)
	outcomes := []sinks.Outcome{sinks.Superseded, sinks.Applied, sinks.Applied, sinks.Refused, sinks.Applied}
	for i, want := range outcomes {
		f.equal(want, results[i].Outcome)
	}
	for name, want := range map[string]map[string]string{
		"newer": {"a": "1"}, "wide": wide, "emptied": {}, "bad": {},
		"k": {"s": "é", `q"`: "a\n\"é", "": "", "n": "9007199254740993", "f": "10.0", "z": "null", "o": `{"a":["<"]}`},
	} {
		f.equal(want, f.client.HGetAll(t.Context(), f.key(name)).Val())
	}
	differences, err := f.sink.Compare(t.Context(), g, []sinks.Write{writes[1], writes[2], writes[4]})
	f.must(err)
	f.equal([]sinks.Difference{{Version: 3}, {}, {Version: 3}}, differences)
}

func TestLargeValuesAreSplitOverCalls(t *testing.T) {
	f := onShared(t)
	body := `{"a":"` + strings.Repeat("x", 400_000) + `"}`
	before := f.writer.(*writer).calls[0].Load()
	f.write(f.generation("a", 1, Options{}), sinks.Applied, f.many("k", 5, 3, body)...)
	f.equal(int64(3), f.writer.(*writer).calls[0].Load()-before)
	f.holds("k4", body)
}

// A call with one key can end in lua/beginwrite.lua, and one with two never does.
func TestAKeyFaresTheSameAloneAndBesideAnother(t *testing.T) {
	f := onShared(t)
	random, outcomes := rand.New(rand.NewPCG(1, 1)), map[sinks.Outcome]int{}
	for step := range 1200 {
		g := f.generation([]string{"a", "a", "a", "b"}[random.IntN(4)], 1+random.Int64N(2), Options{})
		g.Replaces = g.Number - 1
		version, body := sinks.Version(2+random.IntN(8)), ""
		if !version.IsDelete() {
			body = fmt.Sprint(step)
		}
		type fate struct {
			Result  sinks.Result
			Value   string
			Records string
		}
		after := func(name string, others ...sinks.Write) fate {
			write := f.at(fmt.Sprint(name, step/6), version, body)
			results, err := f.writer.Write(t.Context(), g, append([]sinks.Write{write}, others...))
			f.must(err)
			entry := text(f.do("hget", f.sink.ledgers[0], write.Location.Key))
			return fate{results[0], text(f.do("get", write.Location.Key)), fmt.Sprint(parseEntry(entry))}
		}
		alone := after("alone")
		f.equal(after("beside", f.at("another", version, body)), alone)
		outcomes[alone.Result.Outcome]++
	}
	f.equal(3, len(outcomes))
}

func TestForeignKeysSurviveDeletesAndSweeps(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{})
	f.do("set", f.key("never ours"), "theirs")
	f.write(g, sinks.Applied, f.at("once ours", 3, `{}`))
	f.write(g, sinks.Applied, f.at("once ours", 4, ""), f.at("never ours", 4, ""))
	f.do("set", f.key("once ours"), "theirs")
	f.write(g, sinks.Applied, f.at("once ours", 6, ""), f.at("never ours", 6, ""))
	f.must(f.writer.Sweep(t.Context(), "a", 2))
	f.holds("never ours", "theirs")
	f.holds("once ours", "theirs")
	f.equal(0, f.entries())
}

func TestReservedKeysAreOutOfReach(t *testing.T) {
	f := onShared(t)
	plain := f.generation("a", 1, Options{})
	for _, g := range []sinks.Generation{plain, invalidating(plain)} {
		for _, key := range []string{f.sink.ledgers[0], reserved + "term:0"} {
			write := sinks.Write{Location: mapping.Location{Key: key}, Version: 3, Body: []byte(`{}`)}
			if reason := f.write(g, sinks.Refused, write); !strings.Contains(reason, reserved) {
				t.Errorf("the reason %q does not name the prefix", reason)
			}
			f.write(g, sinks.Applied, sinks.Write{Location: write.Location, Version: 4})
		}
	}
	f.must(f.check(plain))
}

func TestKeyOfAnotherMappingIsACollision(t *testing.T) {
	f := onShared(t)
	a, b := f.generation("a", 1, Options{}), f.generation("b", 2, Options{})
	f.write(a, sinks.Applied, f.at("k", 11, `{"a":1}`))
	if reason := f.write(b, sinks.Refused, f.at("k", 21, `{"b":1}`)); !strings.Contains(reason, "mapping-a") {
		t.Errorf("the reason %q does not name the holder", reason)
	}
	// The delete that follows a refusal must succeed, or no dead letter is made.
	f.write(b, sinks.Applied, f.at("k", 20, ""))
	f.holds("k", `{"a":1}`)
	f.equal(map[string]sinks.Version{}, f.scan(b))

	// Neither mapping's writes wipe out the other's tombstone.
	f.write(a, sinks.Applied, f.at("k", 12, ""))
	f.write(b, sinks.Superseded, f.at("k", 19, `{"b":0}`))
	f.write(b, sinks.Applied, f.at("k", 21, `{"b":1}`))
	f.write(b, sinks.Applied, f.at("k", 22, ""))
	f.write(a, sinks.Superseded, f.at("k", 11, `{"a":1}`))

	f.write(a, sinks.Applied, f.at("k", 13, `{"a":2}`))
	b.TakeOver = true
	f.write(b, sinks.Applied, f.at("k", 23, `{"b":2}`))
	f.write(a, sinks.Refused, f.at("k", 15, `{"a":3}`))
	f.must(f.writer.Sweep(t.Context(), "a", math.MaxInt64))
	f.holds("k", `{"b":2}`)
	f.equal(map[string]sinks.Version{"k": 23}, f.scan(b))
}

func TestExpiredKeyIsNoCollisionButKeepsItsVersion(t *testing.T) {
	f := onShared(t)
	a := f.generation("a", 1, Options{TTL: time.Millisecond})
	f.write(a, sinks.Applied, f.at("k", 11, `{}`))
	f.eventually("the key expires", func() bool { return integer(f.do("exists", f.key("k"))) == 0 })
	f.must(f.check(a))
	f.write(a, sinks.Superseded, f.at("k", 9, `{}`))
	f.write(f.generation("b", 2, Options{}), sinks.Applied, f.at("k", 3, `{"b":1}`))
	f.write(a, sinks.Applied, f.at("k", 12, ""))
	f.holds("k", `{"b":1}`)
}

func TestInvalidateOnlyDeletes(t *testing.T) {
	f := onShared(t)
	g := invalidating(f.generation("a", 1, Options{}))
	f.do("mset", f.key("changed"), "cached", f.key("deleted"), "cached")
	f.write(g, sinks.Applied, f.at("changed", 9, ""), f.at("deleted", 10, ""))
	f.holds("changed", "")
	f.holds("deleted", "")
	f.equal(0, f.entries())

	f.write(f.generation("b", 2, Options{}), sinks.Applied, f.at("other's", 3, `{}`))
	f.write(f.generation("a", 3, Options{}), sinks.Applied, f.at("successor's", 3, `{}`))
	g.TakeOver = true
	f.write(g, sinks.Refused, f.at("other's", 11, ""))
	f.write(g, sinks.Applied, f.at("other's", 12, ""))
	f.write(g, sinks.Superseded, f.at("successor's", 11, ""))
	f.holds("other's", `{}`)
	f.holds("successor's", `{}`)

	f.do("set", f.key("changed"), "cached")
	old := f.writer
	f.lead("")
	_, err := old.Write(t.Context(), g, []sinks.Write{f.at("changed", 13, "")})
	f.fails(err, sinks.ErrFenced, "another leader, number 2")
	f.holds("changed", "cached")
}

func TestCheckPrunesWhatIsDueAndNothingElse(t *testing.T) {
	f := onShared(t)
	plain, brief := f.generation("a", 1, Options{}), f.generation("b", 2, Options{TTL: time.Millisecond})
	f.write(plain, sinks.Applied, f.at("live", 3, `{}`), f.at("recent", 4, ""))
	f.sink.deleteMemory = 0
	f.write(brief, sinks.Applied, f.at("extended", 3, `{}`))
	f.do("set", f.key("extended"), `{}`)
	f.write(brief, sinks.Applied, f.many("expired", 700, 3, `{}`)...)
	f.write(plain, sinks.Applied, f.many("deleted", 700, 4, "")...)

	f.eventually("three entries are left", func() bool {
		f.must(f.check(plain))
		return f.entries() <= 3
	})
	f.write(plain, sinks.Superseded, f.at("live", 1, `{}`), f.at("recent", 3, `{}`))
	f.write(brief, sinks.Applied, f.at("extended", 4, ""))
	f.holds("extended", "")
}

func TestWritesAlonePruneTheLedger(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{})
	f.sink.deleteMemory = 0
	round := 0
	for _, size := range []int{3, 300} {
		f.write(g, sinks.Applied, f.many("old", 200, 4, "")...)
		f.eventually("the old tombstones are gone", func() bool {
			round++
			f.write(g, sinks.Applied, f.many(fmt.Sprint(round, "-"), size, 4, "")...)
			for _, write := range f.many("old", 200, 4, "") {
				if f.client.HExists(t.Context(), f.sink.ledgers[0], write.Location.Key).Val() {
					return false
				}
			}
			return true
		})
	}
}

func TestSweepPagesAndThenCostsOneCall(t *testing.T) {
	f := onPrivate(t)
	f.write(f.generation("a", 1, Options{}), sinks.Applied, f.many("k", 3000, 3, `{}`)...)
	f.write(f.generation("a", 2, Options{}), sinks.Applied, f.many("k", 1000, 3, `{}`)...)
	f.must(f.writer.Sweep(t.Context(), "a", 2))
	f.equal(1000, f.entries())
	f.equal(int64(1001), f.do("dbsize"))

	f.do("config", "resetstat")
	f.must(f.writer.Sweep(t.Context(), "a", 2))
	if stats := text(f.do("info", "commandstats")); strings.Contains(stats, "hscan") ||
		!strings.Contains(stats, "cmdstat_evalsha:calls=1,") {
		t.Errorf("a repeated sweep ran:\n%s", stats)
	}
}

// BenchmarkWrite and BenchmarkPlainSet store new keys of 900 bytes, 1,000 in each round trip.
func BenchmarkWrite(b *testing.B) {
	benchmark(b, func(f *fixture, g sinks.Generation, writes []sinks.Write) { f.write(g, sinks.Applied, writes...) })
}

func BenchmarkPlainSet(b *testing.B) {
	benchmark(b, func(f *fixture, _ sinks.Generation, writes []sinks.Write) {
		pipeline := f.client.Pipeline()
		for _, write := range writes {
			pipeline.Set(b.Context(), write.Location.Key, write.Body, 0)
		}
		_, err := pipeline.Exec(b.Context())
		f.must(err)
	})
}

func benchmark(b *testing.B, store func(*fixture, sinks.Generation, []sinks.Write)) {
	b.ReportAllocs()
	f := newFixture(b, connect(b, testenv.PrivateRedis(b, testenv.RedisOptions{Volatile: true}).URL))
	g := f.generation("a", 1, Options{})
	writes := f.many("", 1000, 3, `{"a":"`+strings.Repeat("x", 892)+`"}`)
	keys := 0
	for b.Loop() {
		for i := range writes {
			keys++
			writes[i].Location.Key = fmt.Sprintf("product:%024x", keys)
			copy(writes[i].Body[6:], writes[i].Location.Key)
		}
		store(f, g, writes)
	}
	b.ReportMetric(float64(keys)/b.Elapsed().Seconds(), "keys/s")
	ledgerBytes := integer(f.do("memory", "usage", f.sink.ledgers[0], "samples", 0))
	b.ReportMetric(float64(ledgerBytes)/float64(keys), "ledger-B/key")
}

func TestDeletesOfAChangedMappingLeaveTheServingKeysToTheSweep(t *testing.T) {
	f := onShared(t)
	old, next := f.generation("a", 1, Options{}), f.generation("a", 2, Options{})
	next.Replaces = old.Number
	write := func(g sinks.Generation, want sinks.Outcome, writes ...sinks.Write) {
		t.Helper()
		results, err := f.writer.Write(t.Context(), g, writes)
		f.must(err)
		f.equal(slices.Repeat([]sinks.Result{{Outcome: want}}, len(writes)), results)
	}
	values := func() any { return f.do("MGET", f.key("k0"), f.key("k1"), f.key("k2")) }
	write(old, sinks.Applied, f.many("k", 3, 3, "old")...)
	write(next, sinks.Applied, f.many("k", 3, 10, "")...)
	write(old, sinks.Applied, f.at("k0", 11, "current"), f.at("k1", 12, ""))
	write(next, sinks.Superseded, f.many("k", 3, 7, "a slow page")...)
	write(next, sinks.Applied, f.at("k2", 13, "new"))
	f.equal([]any{"current", nil, "new"}, values())
	write(next, sinks.Applied, f.at("k1", 14, ""), f.at("unseen", 14, ""))
	write(old, sinks.Applied, f.at("k1", 15, "back"), f.at("unseen", 15, "wanted by the old one"))
	count, err := f.sink.Count(t.Context(), next)
	f.must(err)
	f.equal(int64(1), count)

	f.must(f.writer.Sweep(t.Context(), "a", 2))
	write(next, sinks.Superseded, f.at("k0", 7, "a slow page"))
	f.equal([]any{nil, nil, "new"}, values())
}
