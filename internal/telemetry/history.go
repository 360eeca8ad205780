package telemetry

import (
	"context"
	"math"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sync"
)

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
