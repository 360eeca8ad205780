package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	gosync "sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/driftless-sync/driftless/sync"
)

// scripted is a service in states that real servers reach only slowly. internal/dev/e2e/operating runs the real one.
type scripted struct {
	mu        gosync.Mutex
	activity  sync.Activity
	status    sync.Status
	statusErr error
	// silent makes the sink answer no probe.
	silent    bool
	probes    int
	results   []sync.Verification
	verifyErr error
	verified  int
	waitErr   error
}

func (s *scripted) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (s *scripted) Activity() (activity sync.Activity) {
	s.change(func() { activity = s.activity })
	return activity
}

func (s *scripted) Status(context.Context) (status sync.Status, err error) {
	s.change(func() { status, err = s.status, s.statusErr })
	return status, err
}

func (s *scripted) Probe(ctx context.Context, _ int) map[string]error {
	var silent bool
	s.change(func() { silent, s.probes = s.silent, s.probes+1 })
	if !silent {
		return nil
	}
	<-ctx.Done()
	return map[string]error{"redis": ctx.Err()}
}

func (s *scripted) Verify(context.Context, sync.VerifyOptions) (results []sync.Verification, err error) {
	s.change(func() { results, err, s.verified = s.results, s.verifyErr, s.verified+1 })
	return results, err
}

func (s *scripted) Wait(context.Context, sync.Selection) (err error) {
	s.change(func() { err = s.waitErr })
	return err
}

func TestWaitAnswersWithTheCause(t *testing.T) {
	for want, err := range map[int]error{429: sync.ErrTooManyWaits, 503: fmt.Errorf("%w: %s", sync.ErrHeld, secret)} {
		if code, body := get(observe(&scripted{waitErr: err}), "/wait"); code != want || body != strings.ReplaceAll(err.Error(), secret, "***")+"\n" {
			t.Errorf("%v: got %d %q", err, code, body)
		}
	}
}

const secret = "s3cr3t-pw"

func observe(s *scripted) *Observer {
	o := New(Options{
		Deployment: "shop", Version: "1.0.0", Listen: "unused", MaxLag: time.Minute, Schedule: Schedule{Every: time.Hour},
		Redact: func(text string) string { return strings.ReplaceAll(text, secret, "***") },
		Log:    slog.New(slog.DiscardHandler),
	})
	o.watch(s)
	return o
}

func get(o *Observer, path string) (int, string) {
	reply := httptest.NewRecorder()
	o.handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Code, reply.Body.String()
}

// troubled has something to say in every metric and every text.
func troubled(text string) *scripted {
	lane := sync.LaneStatus{Sink: "redis", LagSeconds: new(90.0), OplogHeadroomSeconds: new(100.0), Problem: text, ProblemSince: time.Now()}
	targets := []sync.TargetStatus{
		{Mapping: text, Sink: "redis", Phase: sync.PhaseHeld, Reason: text, DeadLetters: 1},
		{Mapping: "items", Sink: "redis", Phase: sync.PhaseSnapshot, Progress: &sync.Progress{Done: 1, Total: 4},
			Stuck: &sync.Stuck{Reason: text}, LagSeconds: new(95.0), OplogHeadroomSeconds: new(95.0),
			Jobs: []sync.Job{{Kind: "refill", Subject: text, Done: 1, Total: 2}}},
	}
	entry := sync.TargetStatus{Mapping: "outbox", Sink: "redis", Phase: sync.PhaseTailing, Events: &sync.EventCounts{Published: 3}}
	return &scripted{
		activity: sync.Activity{Leading: true, Models: make([]sync.ModelCounters, 1), Targets: append(targets, entry), Lanes: []sync.LaneActivity{
			{LaneStatus: lane, Counters: sync.Counters{Snapshots: map[string]int64{"history_lost": 1}}},
		}},
		status: sync.Status{
			Name: "shop", Stuck: true, Partitions: []sync.PartitionStatus{{Leader: "host:1"}, {Partition: 1}},
			Lanes: []sync.LaneStatus{lane}, Targets: targets,
			RecentDeadLetters: []sync.DeadLetter{{Mapping: text, Sink: "redis", Key: text, Reason: text}},
		},
		results: []sync.Verification{{Mapping: text, Sink: "redis", Stale: 2, Remaining: 2}},
	}
}

func informed(t *testing.T, s *scripted) *Observer {
	t.Helper()
	o := observe(s)
	if _, err := o.readStatus(t.Context()); err != nil {
		t.Fatal(err)
	}
	o.verify(t.Context())
	return o
}

func wantMetric(t *testing.T, o *Observer, line string, present bool) {
	t.Helper()
	_, text := get(o, "/metrics")
	text = strings.NewReplacer(`deployment="shop",`, "", `partition="0",`, "", `partition="0"`, "").Replace(text)
	if strings.Contains(text, "\n"+line) != present {
		t.Errorf("want %q present: %t, in\n%s", line, present, text)
	}
}

func TestReadiness(t *testing.T) {
	t.Parallel()
	leading := func(lane sync.LaneStatus, target sync.TargetStatus) sync.Activity {
		lane.Sink, target.Mapping, target.Sink = "redis", "items", "redis"
		return sync.Activity{
			Leading: true, Lanes: []sync.LaneActivity{{LaneStatus: lane}}, Targets: []sync.TargetStatus{target},
		}
	}
	type target = sync.TargetStatus
	fine, serving := sync.LaneStatus{LagSeconds: new(60.0)}, target{Phase: sync.PhaseTailing, Generation: 1}
	for name, c := range map[string]struct {
		activity sync.Activity
		code     int
		body     string
	}{
		"at the limit":   {leading(fine, serving), 200, "ready"},
		"rebuilding":     {leading(fine, target{Phase: sync.PhaseSnapshot, Generation: 1, Gapped: true}), 200, "ready"},
		"held but whole": {leading(fine, target{Phase: sync.PhaseHeld, Generation: 1}), 200, "ready"},
		"former mapping": {leading(fine, target{Phase: sync.PhaseLeft}), 200, "ready"},
		"new standby":    {sync.Activity{Standby: true}, 503, "not in touch with the sinks yet"},
		"starting":       {sync.Activity{}, 503, "not in touch with MongoDB yet"},
		"cut off":        {sync.Activity{Problem: "down"}, 503, "can neither lead nor stand by: down"},
		"failing": {
			leading(sync.LaneStatus{Problem: "a\nb"}, target{Phase: sync.PhasePending}), 503, "redis is failing: a b",
		},
		"not yet started": {
			leading(fine, target{Phase: sync.PhasePending}), 503, "mapping items in redis is not published yet",
		},
		"behind": {
			leading(sync.LaneStatus{LagSeconds: new(61.0)}, serving), 503, "redis is 1m01s behind, and http.max_lag is 1m00s",
		},
		"held with a gap": {
			leading(fine, target{Phase: sync.PhaseHeld, Generation: 1, Gapped: true, Reason: "why"}),
			503, "mapping items in redis is held and may have missed changes: why",
		},
	} {
		if code, body := get(observe(&scripted{activity: c.activity}), "/readyz"); code != c.code || body != c.body+"\n" {
			t.Errorf("%s: got %d %q, want %d %q", name, code, body, c.code, c.body)
		}
	}
}

func TestNoEndpointShowsASecret(t *testing.T) {
	t.Parallel()
	s := troubled("refused \xff\"" + secret + "\"\n")
	o := informed(t, s)
	check := func(path string) {
		_, body := get(o, path)
		if strings.Contains(body, secret) || !strings.Contains(body, "***") {
			t.Errorf("%s is not masked:\n%s", path, body)
		}
		if strings.HasSuffix(path, ".json") && !json.Valid([]byte(body)) {
			t.Errorf("%s is no JSON:\n%s", path, body)
		}
	}
	for _, path := range []string{"/readyz", "/metrics", "/status.json", "/activity.json"} {
		check(path)
	}
	s.statusErr = errors.New(secret)
	check("/status.json")
}

// run runs an observer on the fake clock for the rest of the test.
func run(t *testing.T, o *Observer) {
	var done gosync.WaitGroup
	done.Go(func() { o.Run(t.Context(), o.service()) })
	t.Cleanup(done.Wait)
	synctest.Wait()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func wantReadyz(t *testing.T, o *Observer, code int, body string) {
	t.Helper()
	if gotCode, got := get(o, "/readyz"); gotCode != code || got != body+"\n" {
		t.Errorf("got %d %q, want %d %q", gotCode, got, code, body)
	}
}

// The sink falls silent at every point of the probes' cycle.
func TestSilentSinkShowsWithinFifteenSecondsAndHeals(t *testing.T) {
	t.Parallel()
	behind := sync.LaneActivity{LaneStatus: sync.LaneStatus{Sink: "redis", LagSeconds: new(stalledLag.Seconds() + 1)}}
	for _, c := range []struct {
		activity       sync.Activity
		ready, unready string
	}{
		{sync.Activity{Standby: true}, "ready (standby)", "this standby could not take over redis"},
		{sync.Activity{Leading: true, Lanes: []sync.LaneActivity{behind}}, "ready", "redis is failing"},
	} {
		for offset := time.Second; offset < 2*probePause; offset += probePoll {
			synctest.Test(t, func(t *testing.T) {
				s := &scripted{activity: c.activity}
				o := observe(s)
				run(t, o)
				pass(offset)
				wantReadyz(t, o, 200, c.ready)
				s.change(func() { s.silent = true })
				pass(15*time.Second - stalledLag)
				wantReadyz(t, o, 503, c.unready+": no answer within 5s")
				s.change(func() { s.silent = false })
				pass(15 * time.Second)
				wantReadyz(t, o, 200, c.ready)
			})
		}
	}
}

func TestLeaderThatKeepsUpProbesNoSink(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		current := sync.LaneActivity{LaneStatus: sync.LaneStatus{Sink: "redis", LagSeconds: new(1.0)}}
		s := &scripted{activity: sync.Activity{Leading: true, Lanes: []sync.LaneActivity{current}}}
		run(t, observe(s))
		pass(time.Minute)
		s.change(func() {
			if s.probes > 0 {
				t.Errorf("%d probes", s.probes)
			}
		})
	})
}

func TestLagKeepsGrowingAfterMongoDBTookTheLeaseWithIt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := troubled("")
		o := observe(s)
		run(t, o)
		s.change(func() {
			s.statusErr = errors.New("down")
			s.activity = sync.Activity{Problem: "down", Lanes: []sync.LaneActivity{{LaneStatus: sync.LaneStatus{Sink: "redis"}}}}
		})
		pass(time.Hour)
		wantMetric(t, o, `driftless_lag_seconds{sink="redis"} 3690`, true)
		wantMetric(t, o, "driftless_oplog_headroom_seconds", false)
		if got := len(o.pageFacts().History); got != historyLength {
			t.Errorf("the history has %d points", got)
		}
	})
}

func TestOnlyTheLeaderOfPartitionZeroVerifies(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s, second := troubled("hats"), troubled("hats")
		s.activity.Leading = false
		o, other := observe(s), observe(second)
		other.opts.Partition = 1
		run(t, o)
		run(t, other)
		wantRuns := func(s *scripted, want int) {
			t.Helper()
			s.change(func() {
				if s.verified != want {
					t.Errorf("verified %d times, want %d", s.verified, want)
				}
			})
		}
		const drift = `driftless_drift_documents{mapping="hats",sink="redis"} 2`
		pass(2 * time.Hour)
		wantRuns(s, 0)
		wantRuns(second, 0)

		s.change(func() { s.activity.Leading = true })
		pass(firstVerification + time.Minute)
		wantRuns(s, 1)
		wantMetric(t, o, drift, true)

		s.change(func() { s.results, s.verifyErr = nil, errors.New("down") })
		pass(time.Hour)
		wantRuns(s, 2)
		wantMetric(t, o, drift, true)
		wantMetric(t, o, "driftless_verify_failures_total{} 1", true)

		s.change(func() { s.activity.Leading = false })
		pass(2 * time.Hour)
		wantRuns(s, 2)
		wantMetric(t, o, drift, false)
	})
}

func TestOplogWarningNeedsShrinkingHeadroomAndLag(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lagAndHeadroom [][2]float64
		warnings       int
	}{
		"healthy while the oplog is cut": {[][2]float64{{1, 3600}, {1, 3000}}, 0},
		"stuck with a young oplog":       {[][2]float64{{100, 30}, {200, 30}}, 0},
		"catching up":                    {[][2]float64{{3000, 600}, {2900, 700}}, 0},
		"stuck for a short time":         {[][2]float64{{1, 3600}, {800, 2800}}, 0},
		"stuck for a quarter":            {[][2]float64{{1, 3600}, {1000, 2600}, {1005, 2595}}, 1},
	} {
		var log bytes.Buffer
		w := windowWatch{log: slog.New(slog.NewTextHandler(&log, nil))}
		for _, pair := range c.lagAndHeadroom {
			w.observe(sync.LaneStatus{Sink: "redis", LagSeconds: &pair[0], OplogHeadroomSeconds: &pair[1]}, time.Now())
		}
		if got := strings.Count(log.String(), "oplog window is closing"); got != c.warnings {
			t.Errorf("%s: %d warnings, want %d", name, got, c.warnings)
		}
	}
}

func TestProgressFollowsTheRecentRate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var tracker Tracker
		var log bytes.Buffer
		var done int64
		advance := func(seconds int, perSecond int64) Reading {
			for range seconds {
				time.Sleep(time.Second)
				done += perSecond
				tracker.Snapshots([]sync.TargetStatus{{Mapping: "items", Progress: &sync.Progress{Done: done, Total: 10_000}}})
				tracker.Log(slog.New(slog.NewTextHandler(&log, nil)), ProgressLogPause)
			}
			return tracker.Readings()[0]
		}
		if r := advance(5, 1000); r.Rate != 1000 || r.Left() != "5.0s" || log.Len() > 0 {
			t.Errorf("got %+v, %s left, and the log %q", r, r.Left(), &log)
		}
		if r := advance(20, 10); r.Rate != 10 || r.Left() != "8m00s" || strings.Count(log.String(), "\n") != 2 {
			t.Errorf("got %+v, %s left, and the log %q", r, r.Left(), &log)
		}
		done = 0
		if r := advance(1, 0); r.Rate != 0 || r.Left() != "?" {
			t.Errorf("after a restart got %+v, %s left", r, r.Left())
		}
		if tracker.Snapshots(nil); len(tracker.Readings()) > 0 {
			t.Error("a finished snapshot is still tracked")
		}
	})
}
