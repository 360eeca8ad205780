//go:build tools

package telemetry

import (
	"bytes"
	"context"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sync"
)

// browse returns the page as Chromium has it after several polls. It is served under a prefix, as a proxy might.
// before is called ahead of each request, and drops it by returning false.
func browse(t *testing.T, o *Observer, before func(path string) bool) string {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v: install Chromium, or leave out the build tag tools", err)
	}
	handler := o.handler()
	server := httptest.NewServer(http.StripPrefix("/sync", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !before(r.URL.Path) {
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	})))
	defer server.Close()

	cmd := exec.Command(chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--user-data-dir="+t.TempDir(),
		"--enable-logging=stderr", "--virtual-time-budget=9000", "--dump-dom", server.URL+"/sync/")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	var dom, log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &dom, &log
	process, err := testenv.StartProcess(cmd)
	testenv.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, process.Kill)()
	if code := process.ExitCode(); code != 0 {
		t.Fatalf("chromium exited with %d:\n%s", code, &log)
	}
	// The console has script errors, and whatever the content policy blocked: any request to another host.
	for line := range strings.Lines(log.String()) {
		if strings.Contains(line, ":CONSOLE") {
			t.Errorf("the page complains: %s", line)
		}
	}
	return dom.String()
}

func wantTexts(t *testing.T, dom string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(dom, text) {
			t.Errorf("the page lacks %q:\n%s", text, dom)
		}
	}
}

func TestPageShowsTroubleAndKeepsTextAsText(t *testing.T) {
	const markup = `<b id=made>a & b</b>`
	s := troubled(markup)
	o := informed(t, s)
	o.mu.Lock()
	o.history.add(time.Now(), s.activity.Lanes)
	o.mu.Unlock()
	dom := browse(t, o, func(string) bool { return true })
	text := html.EscapeString(markup)
	wantTexts(t, dom, ">Stuck<", `<ul id="findings"><li>redis in partition 0 is stuck since `, ": "+text+"</li>", ">stuck<",
		`"Mapping">`+text, "<code>"+text, `"Reason">`+text,
		"25% of 4", "width: 25%", "Nobody runs partition 1:", "only 1m 40s of oplog headroom", "found 2 differences",
		"<polyline", "redis 1m 30s")
	if strings.Contains(dom, "<b ") {
		t.Errorf("text became markup:\n%s", dom)
	}
}

func TestPageFollowsTheServiceWithoutReloading(t *testing.T) {
	s := troubled("x")
	var polls atomic.Int64
	dom := browse(t, observe(s), func(path string) bool {
		if path == "/activity.json" && polls.Add(1) == 2 {
			s.change(func() {
				s.activity = sync.Activity{Leading: true}
				s.status = sync.Status{
					Partitions: []sync.PartitionStatus{{Leader: "host:1"}}, Lanes: []sync.LaneStatus{{Sink: "redis"}},
					Targets:           []sync.TargetStatus{{Mapping: "items", Phase: sync.PhaseTailing, Generation: 7}},
					RecentDeadLetters: []sync.DeadLetter{},
				}
			})
		}
		return true
	})
	wantTexts(t, dom, ">In sync<", "generation 7", "No document has been refused")
}

func TestPageOfAReadyPartitionNamesTheOneThatNobodyRuns(t *testing.T) {
	s := &scripted{activity: sync.Activity{Leading: true}, status: sync.Status{
		Partitions: []sync.PartitionStatus{{Leader: "a:1"}, {Partition: 1, Leader: "b:1"}, {Partition: 2}},
		Targets:    []sync.TargetStatus{}, RecentDeadLetters: []sync.DeadLetter{},
	}}
	for partition, lag := range []float64{1, 2, 180} {
		s.status.Lanes = append(s.status.Lanes, sync.LaneStatus{Sink: "redis", Partition: partition, LagSeconds: &lag})
	}
	dom := browse(t, observe(s), func(string) bool { return true })
	wantTexts(t, dom, ">Not in sync<", "Nobody runs partition 2: start <code>driftless run --partition 2</code>",
		`<dd class="toned bad">3m</dd>`, "leader of partition 0")
	if rows := strings.Count(dom, ">nobody runs it<"); rows != 1 {
		t.Errorf("%d rows say that nobody runs them", rows)
	}
}

func TestPageDoesNotCallAFirstSnapshotTrouble(t *testing.T) {
	s := troubled("")
	s.activity = sync.Activity{Leading: true, Targets: []sync.TargetStatus{
		{Mapping: "items", Sink: "redis", Phase: sync.PhaseSnapshot, Progress: &sync.Progress{Done: 1, Total: 4}},
	}}
	s.status.Partitions, s.status.Targets = s.status.Partitions[:1], s.activity.Targets
	s.status.Lanes, s.status.Stuck = []sync.LaneStatus{{Sink: "redis"}}, false
	dom := browse(t, observe(s), func(string) bool { return true })
	wantTexts(t, dom, `class="busy"`, ">Taking the first snapshot<", "its snapshot is at 25%")
}

func TestPageSaysWhenItsFactsAreOld(t *testing.T) {
	s := troubled("x")
	var polls atomic.Int64
	dom := browse(t, observe(s), func(path string) bool {
		if path == "/activity.json" && polls.Add(1) == 2 {
			s.change(func() { s.statusErr = errors.New("down") })
		}
		return polls.Load() < 3 || path != "/activity.json"
	})
	wantTexts(t, dom, ">Driftless does not answer<", "unreachable", "outdated", "25% of 4")
}
