package operating

import (
	"net/http"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestSearchOutageShowsAndHealsByItself(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	proxy := w.ProxySearchTCP()
	w.Config(listening + inBoth)
	fill(w, 2)
	s := start(t, w)
	s.awaitReadyz(200, "^ready\n$")
	s.awaitMetric(below(2), "lag_seconds", search)

	proxy.Refuse()
	w.Insert("items", `{"_id": "during"}`)
	s.awaitReadyz(503, "^elasticsearch is failing: .*(refused|reset|EOF)")
	s.awaitMetric(above(4), "lag_seconds", search)
	s.awaitMetric(is(1), "sink_failing", search)
	s.awaitMetric(above(0), "retries_total", search, `kind="stream"`)
	s.awaitMetric(is(0), "ready")
	s.awaitMetric(below(2), "lag_seconds", redis)
	testenv.Must(t, s.answers("/healthz", 200, "ok"))
	wantMatches(t, w.MustRun("status").Stdout, "^elasticsearch has been failing for ")

	testenv.Must(t, proxy.Heal())
	s.awaitReadyz(200, "ready")
	s.awaitMetric(below(2), "lag_seconds", search)
	w.AwaitExact(harness.Items("items"))
	s.Stop()
}

func TestRefusedWritesMakeItUnreadyLongBeforeMaxLag(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	proxy := w.ProxySearch()
	w.Config(`http: {listen: "${LISTEN}", max_lag: 1h}` + inBoth)
	fill(w, 1)
	s := start(t, w)
	s.awaitReadyz(200, "ready")

	proxy.SetHook(func(testenv.SearchRequest) testenv.Fault {
		return testenv.Fault{RejectItem: func(testenv.BulkItem) bool { return true }}
	})
	w.Insert("items", `{"_id": "during"}`)
	s.awaitReadyz(503, "^mapping items in elasticsearch is failing: .*injected")
	const items = `mapping="items"`
	s.awaitMetric(above(0), "retries_total", search, `kind="write"`)
	s.awaitMetric(is(1), "mapping_stuck", items, search)
	s.awaitMetric(is(1), "jobs", items, search, `kind="catch_up"`)
	s.awaitMetric(above(3), "mapping_lag_seconds", items, search)
	s.awaitMetric(below(2), "mapping_lag_seconds", items, redis)

	w.MustRun("pause", "items", "--sink", "elasticsearch")
	s.awaitReadyz(200, "ready")
	s.awaitMetric(is(1), "mapping_phase", items, search, `phase="paused"`)
	proxy.SetHook(nil)
	w.MustRun("resume", "items")
	s.awaitReadyz(200, "ready")
	s.awaitMetric(below(2), "mapping_lag_seconds", items, search)
}

func TestSilentSinksMakeItUnreadyLongBeforeMaxLag(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	toSearch, toRedis := w.ProxySearchTCP(), w.ProxyRedis()
	w.Config(`http: {listen: "${LISTEN}", max_lag: 1h}` + inBoth)
	fill(w, 1)
	s := start(t, w)
	s.awaitReadyz(200, "ready")
	toSearch.BlackHole()
	toRedis.BlackHole()
	w.Insert("items", `{"_id": "during"}`)
	s.awaitReadyz(503, "^elasticsearch is failing: no answer within 5s\nredis is failing: ")
}

func TestLagOverTheLimitMakesItUnready(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	proxy := w.ProxySearch()
	w.Config(`http: {listen: "${LISTEN}", max_lag: 3s}` + inBoth)
	fill(w, 1)
	s := start(t, w)
	s.awaitReadyz(200, "ready")

	release := make(chan struct{})
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if r.Bulk == 0 {
			return testenv.Fault{}
		}
		return testenv.Fault{Hold: release}
	})
	w.Insert("items", `{"_id": "late"}`)
	s.awaitReadyz(503, `elasticsearch is \S+ behind, and http.max_lag is 3.0s`)
	close(release)
	s.awaitReadyz(200, "ready")
}

func TestEndpointsAnswerWhileMongoDBIsDown(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	proxy := w.ProxyMongo()
	w.Config(listening + inRedis)
	fill(w, 1)
	leader := start(t, w)
	leader.awaitReadyz(200, "^ready\n$")
	standby := start(t, w)
	standby.awaitReadyz(200, "standby")

	proxy.Refuse()
	late := start(t, w)
	testenv.Must(t, late.answers("/readyz", 503, "MongoDB"))
	all := []*service{leader, standby, late}
	for _, s := range all {
		s.awaitReadyz(503, "can neither lead nor stand by: .")
		s.awaitMetric(is(0), "leader")
		s.awaitMetric(above(4), "lag_seconds")
		testenv.Must(t, s.answers("/healthz", 200, "ok"))
	}
	testenv.Must(t, leader.answers("/status.json", 503, `^\{"error":".+"\}`))

	testenv.Must(t, proxy.Heal())
	for _, s := range all {
		s.awaitReadyz(200, "ready")
	}
}

func TestStandbyIsReadyAndTakesOver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("state:\n  lease: 20s" + listening + inRedis)
	fill(w, 1)
	leader := start(t, w)
	leader.awaitReadyz(200, "^ready\n$")
	leader.awaitMetric(is(1), "leader")

	// Beside the service, a one-shot run leaves its port alone and a second service cannot have it.
	w.MustRun("run", "--once")
	clash := w.Run("run")
	if clash.Code != 1 || !strings.Contains(clash.Stderr, "http.listen: "+leader.address+" is already in use") {
		t.Errorf("on a port in use: %+v", clash)
	}

	standby := start(t, w)
	standby.awaitReadyz(200, "standby")
	standby.awaitMetric(is(0), "leader")
	standby.awaitMetric(below(3), "lag_seconds")
	leader.Stop()
	standby.awaitMetric(is(1), "leader")
	standby.awaitReadyz(200, "^ready\n$")
}

func TestStandbyThatASinkShutsOutIsNotReady(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("state:\n  lease: 1m" + listening + inBoth)
	fill(w, 1)
	leader := start(t, w)
	leader.awaitReadyz(200, "^ready\n$")
	toSearch, toRedis := w.ProxySearch(), w.ProxyRedis()
	standby := start(t, w)
	standby.awaitReadyz(200, "standby")

	toSearch.SetHook(func(testenv.SearchRequest) testenv.Fault { return testenv.Fault{Status: http.StatusUnauthorized} })
	toRedis.Refuse()
	standby.awaitReadyz(503, "could not take over elasticsearch: .*denied.*\n.*could not take over redis: .")
	standby.awaitMetric(is(0), "ready")
	standby.awaitMetric(is(0), "sink_failing", redis)
	leader.awaitReadyz(200, "^ready\n$")

	toSearch.SetHook(nil)
	testenv.Must(t, toRedis.Heal())
	standby.awaitReadyz(200, "standby")
}

func TestMetricsCountTheWorkAndHTTPIsReadOnly(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config(listening + inRedis)
	fill(w, 3)
	s := start(t, w)
	s.awaitReadyz(200, "ready")
	s.awaitMetric(is(1), "build_info", `deployment="`+w.Name+`"`, `partition="0"`, "version=")
	s.awaitMetric(is(1), "snapshots_total", `cause="first_snapshot"`)
	s.awaitMetric(above(2), "copied_documents_total")
	s.awaitMetric(above(2), "writes_total", `result="upserted"`)
	s.awaitMetric(above(0), "oplog_headroom_seconds")
	w.Delete("items", 1)
	s.awaitMetric(above(0), "writes_total", `result="deleted"`)
	s.awaitMetric(above(0), "events_total")
	w.MustRun("resnapshot")
	s.awaitMetric(is(1), "snapshots_total", `cause="requested"`)
	s.awaitMetric(is(1), "mapping_phase", `mapping="items"`, `phase="tailing"`)

	for _, path := range []string{"/", "/healthz", "/readyz", "/metrics", "/status.json"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			if code, _, _ := s.request(method, path); code != http.StatusMethodNotAllowed {
				t.Errorf("%s %s answers %d", method, path, code)
			}
		}
	}
	testenv.Must(t, s.answers("/nothing", 404, ""))
	code, header, body := s.request(http.MethodGet, "/")
	if code != 200 || !strings.HasPrefix(header.Get("Content-Type"), "text/html") ||
		!strings.Contains(body, "<h1>Driftless") ||
		!strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
		t.Errorf("the page is %d %v\n%s", code, header, body)
	}
}

func TestScheduledVerificationReportsAndRepairsDrift(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("verify: {every: 1s}" + listening + inRedis)
	fill(w, 3)
	s := start(t, w)
	s.awaitMetric(is(0), "drift_documents", `mapping="items"`)
	s.awaitMetric(above(0), "verify_last_success_timestamp_seconds")
	testenv.Must(t, w.Redis.Set(t.Context(), w.Expand("%name%:items:1"), "{}", 0).Err())
	s.awaitMetric(is(1), "drift_documents")
	s.awaitMetric(is(1), "verify_differences", `kind="stale"`)
	s.AwaitLog("scheduled verification found drift.* stale=1 .* remaining=1")
	s.Stop()

	w.Config("verify: {every: 1s, rate: 0, repair: true}" + listening + inRedis)
	s = start(t, w)
	s.AwaitLog("scheduled verification found drift.* repaired=1 remaining=0")
	w.AssertExact(harness.Items("items").RedisOnly())
	s.awaitMetric(is(0), "drift_documents")
	s.awaitReadyz(200, "^ready\n$")
	s.Stop()
}
