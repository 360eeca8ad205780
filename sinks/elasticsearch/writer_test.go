package elasticsearch

import (
	"math"
	"net/http"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
)

func TestRequestsOfAPausedLeaderChangeNothing(t *testing.T) {
	f := newFixture(t)
	first := f.create(1, "@", Options{})
	f.write(f.writer, first, "A", f.put("@", "first", 1, `{}`))
	f.publish(first)
	second := f.create(2, "@", Options{})
	ctx, term := t.Context(), int64(1)
	overtake := func(match func(testenv.SearchRequest) bool, call func(old sinks.Writer) error) {
		t.Helper()
		old := f.writer
		resume := f.hold(match, func() error { return call(old) })
		term++
		f.writer = f.lead(0, term)
		fails(t, resume(), sinks.ErrFenced)
		f.sees("@*", "first")
	}
	overtake(sends("PUT", "_settings", ""), func(old sinks.Writer) error { return old.Publish(ctx, second) })
	equal(t, f.describe(f.physical("@", second)).setting("refresh_interval"), any("-1"))
	overtake(sends("POST", "_aliases", "Serving.2"), func(old sinks.Writer) error { return old.Publish(ctx, second) })
	overtake(sends("POST", "_bulk", ""), func(old sinks.Writer) error {
		_, err := old.Write(ctx, first, []sinks.Write{f.put("@", "first", 2, "")})
		return err
	})
	overtake(sends("PUT", "catalog", ""),
		func(old sinks.Writer) error { return old.Sweep(ctx, "owner", math.MaxInt64) })
	equal(t, f.wiped(first, second), nil)
	overtake(sends("POST", "_aliases", "remove_index"),
		func(old sinks.Writer) error { return old.Sweep(ctx, "owner", 3) })
	equal(t, len(indexNames(t, f.name+"*")), 2)
	testenv.Must(t, f.writer.Sweep(ctx, "owner", 3))
	equal(t, indexNames(t, f.name+"*"), nil)
}

func TestOfTwoConcurrentLeadsTheHigherWins(t *testing.T) {
	f := newFixture(t)
	var slow sinks.Writer
	lead := func(partition int, term int64) func() error {
		return func() (err error) {
			slow, _, err = f.sink.Lead(t.Context(), partition, term)
			return err
		}
	}
	// Partition 0 has had a leader, and the others have not.
	for partition := range 2 {
		resume := f.hold(sends("POST", "_aliases", ""), lead(partition, 2))
		fast := f.lead(partition, 3)
		fails(t, resume(), sinks.ErrFenced)
		testenv.Must(t, fast.Echo(t.Context(), "fast"))
	}
	resume := f.hold(sends("POST", "_aliases", ""), lead(2, 3))
	fast := f.lead(2, 2)
	testenv.Must(t, resume())
	fails(t, fast.Echo(t.Context(), "fast"), sinks.ErrFenced)
	testenv.Must(t, slow.Echo(t.Context(), "slow"))
}

func TestADeletedOrReplacedIndexIsWipedInEveryTerm(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@-{{t}}", Options{})
	f.write(f.writer, g, "AA", f.put("@-a", "1", 1, `{}`), f.put("@-b", "2", 1, `{}`))
	equal(t, f.wiped(g), nil)
	f.do("DELETE", f.physical("@-a", g), "")
	for term := range int64(2) {
		for _, version := range []sinks.Version{3, 4} {
			_, err := f.writer.Write(t.Context(), g, []sinks.Write{f.put("@-a", "1", version, `{}`)})
			fails(t, err, sinks.ErrFenced)
		}
		equal(t, f.wiped(g), []int64{1})
		fails(t, f.writer.Publish(t.Context(), g), sinks.ErrFenced, f.physical("@-a", g))
		f.writer = f.lead(0, term+2)
	}
	equal(t, indexNames(t, f.name+"*"), []string{f.physical("@-b", g)})
	f.do("PUT", f.physical("@-a", g), "")
	equal(t, f.wiped(g), []int64{1})
}

func TestLosingTheControlIndexEndsTheTermAndKeepsServing(t *testing.T) {
	f := newFixture(t)
	first := f.create(7, "@", Options{})
	f.write(f.writer, first, "A", f.put("@", "old", 1, `{}`))
	f.publish(first)
	testenv.Must(t, f.writer.Echo(t.Context(), "a"))
	f.do("DELETE", "driftless-@.control", "")
	fails(t, f.writer.Echo(t.Context(), "b"), sinks.ErrFenced)
	_, err := f.writer.Check(t.Context(), nil)
	fails(t, err, sinks.ErrFenced)

	survey, err := f.sink.Survey(t.Context(), 0)
	testenv.Must(t, err)
	equal(t, survey, sinks.Survey{Term: 1, Generation: 7})
	var echoes []string
	f.writer, echoes, err = f.sink.Lead(t.Context(), 0, 2)
	testenv.Must(t, err)
	equal(t, echoes, []string{""})
	equal(t, f.wiped(first), []int64{7})
	second := f.create(8, "@", Options{})
	f.write(f.writer, second, "A", f.put("@", "new", 1, `{}`))
	f.sees("@", "old")
	f.publish(second)
	f.sees("@", "new")
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", 8))
	equal(t, indexNames(t, f.name+"*"), []string{f.physical("@", second)})
}

func TestEchoSurvivesALostReplyButNotAChange(t *testing.T) {
	f := newFixture(t)
	f.proxy.SetHook(func(testenv.SearchRequest) testenv.Fault { return testenv.Fault{DropReply: true} })
	fails(t, f.writer.Echo(t.Context(), "a"), nil)
	f.proxy.SetHook(nil)
	testenv.Must(t, f.writer.Echo(t.Context(), "b"))
	equal(t, f.wiped(), nil)

	f.do("PUT", "driftless-@.control/_doc/echo-0", `{"echo": "a", "term": 1}`)
	_, err := f.writer.Check(t.Context(), nil)
	fails(t, err, sinks.ErrFenced)
	fails(t, f.writer.Echo(t.Context(), "c"), sinks.ErrFenced)
}

func TestBlockedAndClosedIndexesDeferWritesAndFailTheCheck(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", Options{})
	name := f.physical("@", g)
	blocked := func(text string) {
		t.Helper()
		f.write(f.writer, g, "DD", f.put("@", "1", 1, `{}`), f.put("@", "2", 2, ""))
		_, err := f.writer.Check(t.Context(), []sinks.Generation{g})
		fails(t, err, nil, name, text)
	}
	f.do("PUT", name+"/_settings", `{"index.blocks.write": true}`)
	blocked("blocks.write")
	f.do("PUT", name+"/_settings", `{"index.blocks.write": null}`)
	f.do("POST", name+"/_close", "")
	blocked("closed")
	f.writer = f.lead(0, 2)
	blocked("closed")
	f.do("POST", name+"/_open", "")
	equal(t, f.wiped(g), nil)
	f.write(f.writer, g, "A", f.put("@", "1", 1, `{}`))
}

func TestRemovedAliasesComeBack(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", Options{})
	f.write(f.writer, g, "A", f.put("@", "1", 1, `{}`))
	f.publish(g)
	f.do("DELETE", f.physical("@", g)+"/_alias/@", "")
	f.do("DELETE", "driftless-@.control/_alias/*.Revision.*", "")
	equal(t, f.wiped(g), nil)
	f.sees("@", "1")
}

func TestANewerFormatIsRefused(t *testing.T) {
	f := newFixture(t)
	f.do("PUT", "driftless-@.control/_mapping",
		`{"enabled": false, "_meta": {"driftless": {"format": 2, "owner": []}}}`)
	_, err := f.sink.Survey(t.Context(), 0)
	fails(t, err, nil, "format 2", "upgrade Driftless")
	_, _, err = f.sink.Lead(t.Context(), 0, 2)
	fails(t, err, nil, "format 2")
}

func TestWrongCredentialsAreDenied(t *testing.T) {
	f := newFixture(t)
	for status, fix := range map[int]string{http.StatusUnauthorized: "api_key", http.StatusForbidden: "privileges"} {
		f.proxy.SetHook(func(testenv.SearchRequest) testenv.Fault { return testenv.Fault{Status: status} })
		_, err := f.sink.Survey(t.Context(), 0)
		fails(t, err, sinks.ErrDenied, fix)
	}
}
