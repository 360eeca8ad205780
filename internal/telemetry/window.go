package telemetry

import (
	"log/slog"
	"time"

	"github.com/driftless-sync/driftless/sync"
)

const (
	// The oplog window is lag plus headroom, so this warns once the lag is a quarter of it.
	headroomPerLag = 3
	windowLogPause = time.Minute
)

// windowWatch warns of a lane that is on its way out of the oplog. Little headroom alone is no danger: a young oplog
// has little and loses none, and a lane that catches up gains some.
type windowWatch struct {
	log      *slog.Logger
	headroom map[string]float64
	warnedAt map[string]time.Time
}

func (w *windowWatch) observe(lane sync.LaneStatus, now time.Time) {
	if lane.OplogHeadroomSeconds == nil || lane.LagSeconds == nil {
		return
	}
	if w.headroom == nil {
		w.headroom, w.warnedAt = map[string]float64{}, map[string]time.Time{}
	}
	headroom, lag := *lane.OplogHeadroomSeconds, *lane.LagSeconds
	shrinking := headroom < w.headroom[lane.Sink]
	w.headroom[lane.Sink] = headroom
	if shrinking && headroom < headroomPerLag*lag && now.Sub(w.warnedAt[lane.Sink]) >= windowLogPause {
		w.warnedAt[lane.Sink] = now
		w.log.Warn("the oplog window is closing; at zero headroom every mapping needs a new snapshot. "+
			"Mend what holds the sink up, or enlarge the oplog with replSetResizeOplog",
			"sink", lane.Sink, "headroom", Seconds(headroom), "lag", Seconds(lag))
	}
}
