package elasticsearch

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
)

// spoil gives the fault to the next so many requests that match.
func (f *fixture) spoil(times int32, match func(testenv.SearchRequest) bool, fault testenv.Fault) {
	var count atomic.Int32
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if match(r) && count.Add(1) <= times {
			return fault
		}
		return testenv.Fault{}
	})
}

const always = 1 << 30

// answer is a fault that gives a reply of the test's choice.
func answer(status int, body string) testenv.Fault {
	return testenv.Fault{Page: status, PageBody: body}
}

// get returns the server's reply as it is now, to be given again once it is out of date.
func (f *fixture) get(path string) testenv.Fault {
	f.t.Helper()
	var reply json.RawMessage
	testenv.Must(f.t, request(f.t, "GET", f.expand(path), "", &reply))
	return answer(http.StatusOK, string(reply))
}

func (f *fixture) serving(index string) sinks.Generation {
	f.t.Helper()
	g := f.create(1, index, Options{})
	f.write(f.writer, g, "A", f.put(index, "1", 1, `{}`))
	f.publish(g)
	return g
}

func TestOnlyTheServersOwnAnswerProvesThatSomethingIsGone(t *testing.T) {
	f := newFixture(t)
	g := f.serving("@")
	testenv.Must(t, f.writer.Echo(t.Context(), "a"))

	f.spoil(always, sends("GET", "catalog", ""), testenv.Fault{Page: http.StatusNotFound})
	wiped, err := f.writer.Check(t.Context(), []sinks.Generation{g})
	equal(t, wiped, nil)
	fails(t, err, nil, "404")
	f.spoil(always, sends("GET", "echo-0", ""), answer(http.StatusNotFound, `{"message": "no Route matched"}`))
	_, _, err = f.sink.Lead(t.Context(), 0, 2)
	fails(t, err, nil, "no Route matched")

	f.spoil(always, sends("GET", "_ingest", ""), testenv.Fault{Page: http.StatusNotFound})
	f.writer = f.lead(0, 3)
	fails(t, f.writer.Create(t.Context(), f.generation(2, "@", Options{IngestPipeline: "p"}), nil), nil, "404")
}

// A node that was paused answers from the state that it had before.
func TestAnOutOfDateAnswerStartsNoRebuild(t *testing.T) {
	f := newFixture(t)
	testenv.Must(t, f.writer.Echo(t.Context(), "old"))
	f.serving("@a")
	catalog, echo := f.get("driftless-@.control/_doc/catalog"), f.get("driftless-@.control/_doc/echo-0")
	indexes := f.get("driftless-@.control*,*.driftless.@.*?expand_wildcards=all&flat_settings")
	g := f.create(2, "@b", Options{})
	testenv.Must(t, f.writer.Echo(t.Context(), "new"))

	f.spoil(3, sends("GET", "catalog", ""), catalog)
	equal(t, f.wiped(g), nil)
	f.spoil(4, func(r testenv.SearchRequest) bool {
		return strings.Contains(r.Path, "control*") && !strings.Contains(r.Path, "_stats")
	}, indexes)
	equal(t, f.wiped(g), nil)
	f.spoil(2, sends("GET", "echo-0", ""), echo)
	_, echoes, err := f.sink.Lead(t.Context(), 0, 2)
	testenv.Must(t, err)
	equal(t, echoes, []string{"new"})
}

func TestAnIndexThatTheUserMayNoLongerSeeIsNotLost(t *testing.T) {
	f := newFixture(t)
	g := f.serving("@")
	control := f.get("driftless-@.control?flat_settings")
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		switch {
		case strings.Contains(r.Path, "control*") && !strings.Contains(r.Path, "_stats"):
			return control
		case strings.Contains(r.Path, f.physical("@", g)):
			return answer(http.StatusForbidden, `{"error": {"type": "security_exception"}}`)
		}
		return testenv.Fault{}
	})
	wiped, err := f.writer.Check(t.Context(), []sinks.Generation{g})
	equal(t, wiped, nil)
	fails(t, err, sinks.ErrDenied)
}

func TestEveryRequestButABulkSurvivesALostAnswer(t *testing.T) {
	for _, passOn := range []bool{false, true} {
		t.Run("passed on "+strconv.FormatBool(passOn), func(t *testing.T) {
			f := newFixture(t)
			ctx := t.Context()
			g := f.generation(2, "@-{{t}}", Options{Settings: []byte(`{"max_result_window": 1}`)})
			f.create(1, "@-abandoned", Options{})
			pages := testenv.NewPages(1, 0.25)
			f.proxy.SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
				if r.Bulk == 0 {
					fault.Page, fault.PassOn = pages.Hook(r).Page, passOn
				}
				return fault
			})
			f.writer = f.lead(0, 2)
			testenv.Must(t, f.writer.Create(ctx, g, nil))
			writes := []sinks.Write{f.put("@-a", "1", 1, `{}`), f.put("@-a", "2", 1, `{}`), f.put("@-a", "3", 1, `{}`)}
			f.write(f.writer, g, "AAA", writes...)
			for _, echo := range []string{"a", "b", "c"} {
				testenv.Must(t, f.writer.Echo(ctx, echo))
				equal(t, f.wiped(g), nil)
			}
			f.writer = f.lead(0, 3)
			f.publish(g)
			equal(t, indexNames(t, f.name+"*"), []string{f.physical("@-a", g)})
			equal(t, pages.Served() > 10, true)

			var scanned []string
			testenv.Must(t, f.sink.Scan(ctx, g, func(page []sinks.Entry) error {
				scanned = append(scanned, page[0].Location.Key)
				return nil
			}))
			equal(t, scanned, []string{"1", "2", "3"})
			differences, err := f.sink.Compare(ctx, g, writes[:1])
			testenv.Must(t, err)
			equal(t, differences, []sinks.Difference{{Version: 1}})
		})
	}
}

func TestAReadThatAProxySendsToAFrozenNodeIsRepeated(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", Options{})
	f.spoil(1, sends("GET", "_stats", ""), testenv.Fault{Hold: make(chan struct{})})
	equal(t, f.wiped(g), nil)
}

func TestAnUnansweredChangeOfSettingsCannotLandAfterTheNext(t *testing.T) {
	f := newFixture(t)
	f.spoil(1, sends("PUT", "_settings", ""), testenv.Fault{Page: http.StatusGatewayTimeout})
	g := f.create(1, "@", Options{})
	fails(t, f.writer.Publish(t.Context(), g), sinks.ErrFenced, "got no answer")
	f.writer = f.lead(0, 2)
	f.publish(g)
	equal(t, f.describe(f.physical("@", g)).setting("refresh_interval"), nil)
}

func TestAReadOnlyIndexMakesOnlyItsOwnMappingWait(t *testing.T) {
	for _, block := range []string{"read_only", "read_only_allow_delete"} {
		t.Run(block, func(t *testing.T) {
			f := newFixture(t)
			ctx, blocked := t.Context(), f.serving("@a")
			other := f.generation(2, "@b", Options{})
			other.Owner = "other"
			set := func(value string) {
				f.do("PUT", f.physical("@a", blocked)+"/_settings", `{"index.blocks.`+block+`": `+value+`}`)
			}
			set("true")
			defer set("null")
			old := f.writer
			f.writer = f.lead(0, 2)
			f.publish(blocked)
			contains(t, f.write(f.writer, blocked, "D", f.put("@a", "2", 1, `{}`))[0].Reason, block)
			tuned := f.generation(1, "@a", Options{Settings: []byte(`{"refresh_interval": "9s"}`)})
			fails(t, f.writer.Publish(ctx, tuned), sinks.ErrBusy, block)
			testenv.Must(t, f.writer.Create(ctx, other, nil))
			f.write(f.writer, other, "A", f.put("@b", "1", 1, `{}`))
			f.publish(other)
			testenv.Must(t, f.writer.Echo(ctx, "a"))

			set("null")
			f.write(f.writer, blocked, "A", f.put("@a", "1", 2, ""))
			_, err := old.Write(ctx, blocked, []sinks.Write{f.put("@a", "late", 1, `{}`)})
			fails(t, err, sinks.ErrFenced)
			f.sees("@a")
		})
	}
}

func TestARebuildWaitsWhileTheOldIndexIsReadOnly(t *testing.T) {
	f := newFixture(t)
	settings := f.physical("@", f.serving("@")) + "/_settings"
	f.do("PUT", settings, `{"index.blocks.read_only": true}`)
	f.writer = f.lead(0, 2)
	next := f.create(2, "@", Options{})
	f.write(f.writer, next, "A", f.put("@", "2", 1, `{}`))
	err := f.writer.Publish(t.Context(), next)
	f.do("PUT", settings, `{"index.blocks.read_only": null}`)
	fails(t, err, sinks.ErrBusy, "read-only")
	f.sees("@*", "1")
	f.publish(next)
	f.sees("@*", "2")
}

func TestThePublishedIndexIsListedAndAWildcardFindsEachDocumentOnce(t *testing.T) {
	f := newFixture(t)
	listed := func() (names []string) {
		var rows []struct{ Index string }
		testenv.Must(t, request(t, "GET", "_cat/indices?format=json&h=index", "", &rows))
		for _, row := range rows {
			if strings.Contains(row.Index, f.name) {
				names = append(names, row.Index)
			}
		}
		slices.Sort(names)
		return names
	}
	first := f.create(1, "@-{{t}}", Options{})
	f.write(f.writer, first, "A", f.put("@-a", "1", 1, `{}`))
	equal(t, listed(), nil)
	f.publish(first)
	equal(t, listed(), []string{f.physical("@-a", first)})

	// Between any two requests of a rebuild, readers see the same.
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if hits, err := search(t, f.name+"*"); err != nil || len(hits) != 1 {
			t.Errorf("before %s %s: %d hits, %v", r.Method, r.Path, len(hits), err)
		}
		return testenv.Fault{}
	})
	second := f.create(2, "@-{{t}}", Options{})
	f.write(f.writer, second, "A", f.put("@-a", "1", 1, `{}`))
	f.publish(second)
	equal(t, listed(), []string{f.physical("@-a", second)})
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", 2))
	f.proxy.SetHook(nil)

	f.write(f.lead(1, 1), second, "A", f.put("@-b", "2", 1, `{}`))
	equal(t, f.wiped(second), nil)
	equal(t, listed(), []string{f.physical("@-a", second), f.physical("@-b", second)})
	f.sees("@*", "1", "2")
}

// The server forgets its deletes when a shard is closed, restarted or moved.
func TestASlowCopyBringsNoDocumentBackAfterTheServerForgotItsDelete(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", Options{})
	var results []sinks.Result
	resume := f.hold(sends("POST", "_bulk", ""), func() (err error) {
		results, err = f.writer.Write(t.Context(), g, []sinks.Write{f.put("@", "1", 1, `{}`), f.put("@", "2", 1, `{}`)})
		return err
	})
	f.write(f.writer, g, "A", f.put("@", "1", 2, ""))
	f.do("POST", f.physical("@", g)+"/_close", "")
	f.do("POST", f.physical("@", g)+"/_open", "")
	testenv.Must(t, resume())
	equal(t, results, []sinks.Result{{Outcome: sinks.Superseded}, {Outcome: sinks.Applied}})
	f.publish(g)
	f.sees("@", "2")
}

func TestACopyIsDurableWhateverTheMappingSays(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", Options{Settings: []byte(`{"translog.durability": "async"}`)})
	equal(t, f.describe(f.physical("@", g)).setting("translog.durability"), any("request"))
	f.publish(g)
	equal(t, f.describe(f.physical("@", g)).setting("translog.durability"), any("async"))
}

// One node cannot lose a shard or hold a replica, so here the list of shards is the test's. Real clusters are in the
// matrix.
func TestTheOldCopyStaysUntilTheNewOneIsWholeAndAsSafe(t *testing.T) {
	f := newFixture(t)
	first, second := f.serving("@"), f.create(2, "@", Options{})
	f.write(f.writer, second, "A", f.put("@", "2", 1, `{}`))
	const (
		primary   = `{"routing": {"state": "STARTED", "primary": true}}`
		replica   = `{"routing": {"state": "STARTED"}}`
		coming    = `{"routing": {"state": "INITIALIZING"}}`
		restarted = `{"routing": {"state": "STARTED", "primary": true}, "commit": {"user_data": {"history_uuid": "x"}}}`
	)
	copies := func(old, next string) {
		f.spoil(always, sends("GET", "_stats", ""), answer(http.StatusOK, `{"indices": {
			"`+f.physical("@", first)+`": {"shards": {"0": [`+old+`]}},
			"`+f.physical("@", second)+`": {"shards": {"0": [`+next+`]}}}}`))
	}
	for _, c := range []struct{ old, next, reason string }{
		{primary, "", "on no running node"},
		{primary, replica, "on no running node"},
		{primary + "," + replica, primary, "1 of 2 copies"},
		{primary, primary + "," + coming, "are being made"},
		{primary, restarted, "lost a shard"},
	} {
		copies(c.old, c.next)
		fails(t, f.writer.Publish(t.Context(), second), sinks.ErrBusy, c.reason)
		f.sees("@*", "1")
	}
	equal(t, f.wiped(first, second), []int64{2})
	copies(primary, "")
	wiped, err := f.writer.Check(t.Context(), []sinks.Generation{first, second})
	equal(t, wiped, nil)
	fails(t, err, nil, "shard 0", f.physical("@", second))

	copies(primary+","+replica, primary+","+replica)
	f.publish(second)
	copies(primary+","+replica, primary)
	fails(t, f.writer.Sweep(t.Context(), "owner", 2), sinks.ErrBusy, "1 of 2 copies")
	equal(t, len(indexNames(t, f.name+"*")), 2)
	f.proxy.SetHook(nil)
	testenv.Must(t, f.writer.Sweep(t.Context(), "owner", 2))
	equal(t, len(indexNames(t, f.name+"*")), 1)
}

func TestAFailureOfTheIndexsOwnPipelineConcernsOneDocument(t *testing.T) {
	f := newFixture(t)
	f.install("_ingest/pipeline/@", `{"processors": [{"grok": {"field": "a", "patterns": ["%{INT}"]}},
		{"sort": {"field": "list", "if": "ctx.list != null"}}]}`)
	g := f.create(1, "@", Options{Settings: []byte(`{"default_pipeline": "` + f.name + `"}`)})
	results := f.write(f.writer, g, "ARR", f.put("@", "1", 1, `{"a": "1"}`),
		f.put("@", "2", 1, `{"a": "1", "list": [1, "x"]}`), f.put("@", "3", 1, `{"a": "x"}`))
	contains(t, results[1].Reason, "class_cast_exception")
	equal(t, results[1].Retry, true)
}

func TestAmazonsReasonIsShownWithoutTheLogin(t *testing.T) {
	t.Parallel()
	for server, want := range map[cannedServer]string{
		{403, `{"Message":"User: arn:aws:iam::1:role/x is not authorized to perform: es:ESHttpGet"}`}:              "es:ESHttpGet",
		{403, `{"message":"The signature does not match.\n\nThe Canonical String\nx-amz-security-token:hunter2"}`}: "does not match",
		{403, `{"message":"'hunter2' not a valid key=value pair in Authorization header: 'Basic hunter2'"}`}:       "Authorization header",
		{401, `{"Message":"Your request: '/_x' is not allowed."}`}:                                                 "is not allowed",
	} {
		_, err := New(server, "shop").Survey(t.Context(), 0)
		fails(t, err, sinks.ErrDenied, want)
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestAWildcardWhoseMatchVanishesIsAskedAgain(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", unindexed)
	var asked sync.Map
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if _, again := asked.LoadOrStore(r.Path, true); again || !strings.Contains(r.Path, "*") {
			return testenv.Fault{}
		}
		return testenv.Fault{Page: 404, PageBody: `{"error":{"type":"index_not_found_exception","reason":"no such index [a]"},"status":404}`}
	})
	_, err := f.sink.readShards(t.Context(), f.sink.names.patterns()...)
	testenv.Must(t, err)
	_, err = f.sink.readLightView(t.Context())
	testenv.Must(t, err)
	_, err = f.sink.Count(t.Context(), g)
	testenv.Must(t, err)
}
