package redis

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

// translated lets the suite, which writes JSON bodies, run on a kind of target that takes something else.
type translated struct {
	sinks.Sink
	translate func(*sinks.Write)
}

type translatedWriter struct {
	sinks.Writer
	translate func(*sinks.Write)
}

func (s translated) Lead(ctx context.Context, partition int, term int64) (sinks.Writer, []string, error) {
	w, echoes, err := s.Sink.Lead(ctx, partition, term)
	return translatedWriter{w, s.translate}, echoes, err
}

func (w translatedWriter) Write(ctx context.Context, g sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	writes = slices.Clone(writes)
	for i := range writes {
		if !writes[i].Version.IsDelete() {
			w.translate(&writes[i])
		}
	}
	return w.Writer.Write(ctx, g, writes)
}

func (h kindHarness) with(change func(*mapping.Definition), translate func(*sinks.Write)) sinktest.Harness {
	changed := sinktest.Harness(h)
	changed.Definition = func(target string) mapping.Definition {
		d := h.Definition(target)
		change(&d)
		return d
	}
	if translate != nil {
		changed.NewSink = func(t *testing.T, deployment string) sinks.Sink {
			return translated{h.NewSink(t, deployment), translate}
		}
	}
	return changed
}

type kindHarness sinktest.Harness

// setHarness has one set for each target. A sorted set's score stands for the body, and a set shows that of its record.
func setHarness(client redis.UniversalClient, score string) sinktest.Harness {
	var bodies sync.Map
	var last atomic.Int64
	h := kindHarness(harness(client)).with(
		func(d *mapping.Definition) { d.Format, d.Member, d.Score = mapping.FormatMember, "{{_id}}", score },
		func(w *sinks.Write) {
			number := last.Add(1)
			bodies.Store(float64(number), string(w.Body))
			w.Body = strconv.AppendInt(nil, number, 10)
		})
	h.Location = func(target, key string) mapping.Location { return mapping.Location{Key: target + ":set", Member: key} }
	h.Visible = func(t *testing.T, target string) (map[string]string, error) {
		visible, key := map[string]string{}, target+":set"
		if score != "" {
			all, err := client.ZRangeWithScores(t.Context(), key, 0, -1).Result()
			for _, z := range all {
				body, _ := bodies.Load(z.Score)
				visible[z.Member.(string)] = body.(string)
			}
			return visible, err
		}
		members, err := client.SMembers(t.Context(), key).Result()
		sink := New(client, target[:len(target)-1])
		for _, member := range members {
			for _, r := range parseEntry(client.HGet(t.Context(), sink.ledgers[sink.ledgerOf(key)], memberPrefix+key+"\x00"+member).Val()) {
				visible[member] = fmt.Sprintf(`{"version":"v%d"}`, r.version)
			}
		}
		return visible, err
	}
	return h
}

func TestContractForEveryType(t *testing.T) {
	t.Parallel()
	client := connect(t, testenv.Redis(t))
	plain := kindHarness(harness(client))
	for name, h := range map[string]sinktest.Harness{
		"set": setHarness(client, ""), "zset": setHarness(client, "{{n}}"),
		"value":     plain.with(func(d *mapping.Definition) { d.Format, d.Value = mapping.FormatText, "{{n}}" }, nil),
		"expire_at": plain.with(func(d *mapping.Definition) { d.ExpireAt = "{{ends}}" }, func(w *sinks.Write) { w.ExpiresAt = 1 << 43 }),
	} {
		t.Run(name, func(t *testing.T) { sinktest.Run(t, h) })
	}
}

// TestContractForJSON needs DRIFTLESS_TEST_REDIS_JSON_URL, the address of a server with a JSON module.
func TestContractForJSON(t *testing.T) {
	url := os.Getenv("DRIFTLESS_TEST_REDIS_JSON_URL")
	if url == "" {
		t.Skip("no server with a JSON module is named")
	}
	client := connect(t, url)
	h := kindHarness(harness(client)).with(func(d *mapping.Definition) { d.Options = []byte(`{"json":true}`) }, nil)
	h.Visible = func(t *testing.T, target string) (map[string]string, error) {
		keys, err := matchingKeys(t.Context(), client, target+":*")
		bodies := map[string]string{}
		for _, key := range keys {
			if body, err := client.Do(t.Context(), "json.get", key).Text(); err == nil {
				bodies[strings.TrimPrefix(key, target+":")] = body
			}
		}
		return bodies, err
	}
	sinktest.Run(t, h)

	f := newFixture(t, client)
	g := f.generation("a", 1, Options{JSON: true, TTL: time.Hour})
	f.do("set", f.key("k"), "of another type")
	good := f.at("k", 3, `{"a":1.50,"b":"\u00e9<","c":[1e3,9007199254740993]}`)
	f.write(g, sinks.Applied, good)
	f.equal([]sinks.Difference{{Version: 3}}, f.compare(g, good))
	f.write(g, sinks.Refused, f.at("k", 5, `{"a":`+strings.Repeat("[", 300)+strings.Repeat("]", 300)+`}`))
	f.write(g, sinks.Applied, f.at("k", 4, ""))
	f.equal(int64(0), f.do("exists", f.key("k")))
}

func TestJSONIsRefusedWithoutItsModule(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{JSON: true})
	f.do("set", f.key("k"), "good")
	f.fails(f.writer.Create(t.Context(), g, nil), sinks.ErrInvalid, "JSON module")
	f.fails(f.writeError(g, f.at("k", 3, "{}")), sinks.ErrInvalid, "JSON module")
	f.holds("k", "good")
}

func (f *fixture) compare(g sinks.Generation, wanted ...sinks.Write) []sinks.Difference {
	differences, err := f.sink.Compare(f.Context(), g, wanted)
	f.must(err)
	return differences
}

func (f *fixture) sets(owner string, number int64, score string) sinks.Generation {
	g := f.generation(owner, number, Options{})
	g.Definition.Format, g.Definition.Score = mapping.FormatMember, score
	return g
}

func (f *fixture) member(key, member string, version sinks.Version, score string) sinks.Write {
	write := f.at(key, version, score)
	write.Location.Member = member
	return write
}

func TestMembersOfOthersStay(t *testing.T) {
	f := onShared(t)
	format := func() any { return f.do("hget", f.sink.ledgers[0], reserved+"format") }
	f.write(f.generation("strings", 1, Options{}), sinks.Applied, f.at("k", 3, "text"))
	f.equal("1", format())
	f.do("zadd", f.key("top"), 9, "foreign")
	g := f.sets("a", 2, "{{n}}")
	wanted := []sinks.Write{f.member("top", "x", 3, "0.1"), f.member("top", "", 3, "-1e+300"), f.member("top", "a\x00b", 3, "2")}
	f.write(g, sinks.Applied, wanted...)
	f.lead("")
	f.equal("2", format())
	f.equal([]sinks.Difference{{Version: 3}, {Version: 3}, {Version: 3}}, f.compare(g, wanted...))

	f.do("zadd", f.key("top"), 5, "x")
	f.do("zrem", f.key("top"), "")
	f.equal([]sinks.Difference{{Version: 3, Stale: true}, {Missing: true}, {Version: 3}}, f.compare(g, wanted...))
	var listed []string
	f.must(f.sink.Scan(t.Context(), g, func(entries []sinks.Entry) error {
		for _, e := range entries {
			listed = append(listed, e.Location.Member)
		}
		return nil
	}))
	f.equal([]string{"a\x00b", "x"}, slices.Sorted(slices.Values(listed)))

	f.write(g, sinks.Applied, f.member("top", "foreign", 4, ""))
	f.must(f.writer.Sweep(t.Context(), "a", 3))
	f.equal([]any{"foreign"}, f.do("zrange", f.key("top"), 0, -1))
}

func TestNothingReplacesASetAndASetReplacesNothing(t *testing.T) {
	f := onShared(t)
	texts, sets := f.generation("texts", 1, Options{}), f.sets("sets", 2, "")
	f.write(texts, sinks.Applied, f.at("taken", 3, "text"), f.at("gone", 3, "text"), f.at("swept", 3, "text"))
	f.do("del", f.key("gone"), f.key("swept"))
	f.equal(true, strings.Contains(f.write(sets, sinks.Refused, f.member("taken", "x", 3, "")), "holds a string, not a set"))
	f.write(sets, sinks.Applied, f.member("gone", "x", 3, ""), f.member("swept", "x", 3, ""))
	f.write(texts, sinks.Refused, f.at("gone", 5, "text"))
	f.write(f.sets("sorted", 3, "{{n}}"), sinks.Refused, f.member("gone", "y", 3, "1"))
	f.write(texts, sinks.Applied, f.at("gone", 6, ""))
	f.must(f.writer.Sweep(t.Context(), "texts", 4))
	f.equal([]any{[]any{"x"}, []any{"x"}}, []any{f.do("smembers", f.key("gone")), f.do("smembers", f.key("swept"))})
}

func TestASweepTakesALargeSetAPageAtATime(t *testing.T) {
	const count = 20 * pageSize
	f := onPrivate(t)
	var writes []sinks.Write
	for i := range count {
		writes = append(writes, f.member("large", fmt.Sprint(i), 3, ""))
	}
	f.write(f.sets("a", 1, ""), sinks.Applied, writes...)
	calls := func() int {
		n, err := strconv.Atoi(text(f.do("hget", f.sink.ledgers[0], reserved+"calls:0")))
		f.must(err)
		return n
	}
	before := calls()
	f.must(f.writer.Sweep(t.Context(), "a", 2))
	if f.equal(int64(0), f.do("exists", f.key("large"))); calls()-before < count/pageSize {
		t.Errorf("%d members went in %d calls", count, calls()-before)
	}
}

func TestAKeyIsAbsentFromItsTimeOfExpiry(t *testing.T) {
	f := onShared(t)
	for i, options := range []Options{{}, {Hash: true}} {
		g := f.generation("a", int64(i+1), options)
		g.Definition.ExpireAt = "{{ends}}"
		at := func(name string, version sinks.Version, expiry int64) sinks.Write {
			write := f.at(name, version, `{"a":1}`)
			write.ExpiresAt = expiry
			return write
		}
		f.write(g, sinks.Applied, at("past", 3, 0), at("later", 3, 0), at("never", 3, 1<<43))
		wanted := []sinks.Write{at("past", 5, 1), at("later", 5, 1<<48), at("never", 5, 0)}
		f.write(g, sinks.Applied, wanted...)
		f.write(g, sinks.Superseded, at("past", 3, 0))
		for name, want := range map[string]int64{"past": -2, "later": 1 << 48, "never": -1} {
			f.equal(want, f.do("pexpiretime", f.key(name)))
		}
		f.equal([]sinks.Difference{{}, {Version: 5}, {Version: 5}}, f.compare(g, wanted...))
		f.equal([]sinks.Difference{{Missing: true}, {Version: 5, Stale: true}, {Version: 5, Stale: true}},
			f.compare(g, at("past", 5, 1<<43), at("later", 5, 0), at("never", 5, 1<<43)))
	}
}
