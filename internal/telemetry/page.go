package telemetry

import (
	"context"
	"embed"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sync"
)

//go:embed page
var page embed.FS

// contentPolicy lets the page load only its own files, and makes the browser refuse to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

func (o *Observer) routePage(mux *http.ServeMux) {
	mux.HandleFunc("GET /activity.json", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, o.pageFacts())
	})
	// The types are spelt out because the host's table of them may be wrong, and nosniff would then block the file.
	for _, file := range []struct{ pattern, name, kind string }{
		{"/{$}", "index.html", "text/html"}, {"/page.css", "page.css", "text/css"},
		{"/icon.svg", "icon.svg", "image/svg+xml"},
		{"/page.js", "page.js", "text/javascript"}, {"/dom.js", "dom.js", "text/javascript"},
		{"/plot.js", "plot.js", "text/javascript"}, {"/verdict.js", "verdict.js", "text/javascript"},
	} {
		mux.HandleFunc("GET "+file.pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", file.kind+"; charset=utf-8")
			http.ServeFileFS(w, r, page, "page/"+file.name)
		})
	}
}

// pageFacts is what the status page needs beyond /status.json. It is no contract with anyone else.
type pageFacts struct {
	Name      string `json:"name"`
	Version   string `json:"version"`
	Partition int    `json:"partition"`
	Leading   bool   `json:"leading"`
	Standby   bool   `json:"standby"`
	// Reasons says why the process is not ready, and FirstSnapshot that it only has yet to publish.
	FirstSnapshot bool     `json:"first_snapshot"`
	Reasons       []string `json:"reasons"`
	MaxLagSeconds float64  `json:"max_lag_seconds"`
	Drift         int64    `json:"drift"`
	Repairable    int64    `json:"repairable"`
	History       []point  `json:"history"`
}

func (o *Observer) pageFacts() pageFacts {
	activity := o.activity()
	facts := pageFacts{
		Name: o.opts.Redact(o.opts.Deployment), Version: o.opts.Version, Partition: o.opts.Partition,
		Leading: activity.Leading, Standby: activity.Standby, Reasons: o.reasons(activity),
		MaxLagSeconds: o.opts.MaxLag.Seconds(),
	}
	activity.Targets = slices.DeleteFunc(slices.Clone(activity.Targets), func(t sync.TargetStatus) bool {
		return t.Generation == 0 && t.Phase != sync.PhaseHeld && t.Phase != sync.PhaseWaiting && t.Stuck == nil
	})
	facts.FirstSnapshot = len(facts.Reasons) > 0 && len(o.unready(activity)) == 0
	o.mu.Lock()
	defer o.mu.Unlock()
	facts.History = append([]point{}, o.history.points...)
	for _, result := range o.drift.results {
		facts.Drift += result.Remaining
		facts.Repairable += result.Repairable
	}
	return facts
}

const (
	samplePause = 2 * time.Second
	// historyLength is five minutes, so that the status page has plots as soon as it opens.
	historyLength = 150
)

// point is one moment of the plots. The maps are by sink.
type point struct {
	UnixMilli int64              `json:"at"`
	Lag       map[string]float64 `json:"lag_seconds"`
	Writes    map[string]float64 `json:"writes_per_second"`
}

type history struct {
	points []point
	// written is each sink's count of writes at the last point.
	written map[string]int64
}

func (o *Observer) sample(ctx context.Context) {
	var snapshots Tracker
	for retry.Sleep(ctx, samplePause) == nil {
		activity := o.activity()
		o.mu.Lock()
		o.history.add(time.Now(), activity.Lanes)
		o.mu.Unlock()
		snapshots.Snapshots(activity.Targets)
		snapshots.Log(o.opts.Log, ProgressLogPause)
	}
}

func (h *history) add(now time.Time, lanes []sync.LaneActivity) {
	p := point{UnixMilli: now.UnixMilli(), Lag: map[string]float64{}, Writes: map[string]float64{}}
	elapsed, written := samplePause.Seconds(), map[string]int64{}
	if len(h.points) > 0 {
		// The wall clock can be set back.
		elapsed = max(elapsed, float64(p.UnixMilli-h.points[len(h.points)-1].UnixMilli)/1000)
	}
	for _, lane := range lanes {
		if lane.LagSeconds != nil {
			p.Lag[lane.Sink] = *lane.LagSeconds
		}
		written[lane.Sink] = lane.Upserts + lane.Deletes
		p.Writes[lane.Sink] = math.Round(10*float64(max(0, written[lane.Sink]-h.written[lane.Sink]))/elapsed) / 10
	}
	h.points, h.written = append(h.points[max(0, len(h.points)+1-historyLength):], p), written
}
