package telemetry

import (
	"slices"
	"time"

	"github.com/driftless-sync/driftless/sync"
)

// activity returns the service's activity with one lane for each sink, completed from the stored status and the probes.
func (o *Observer) activity() sync.Activity {
	activity := o.service().Activity()
	activity.Standby = activity.Standby && !activity.Leading
	o.mu.Lock()
	defer o.mu.Unlock()
	var lanes []sync.LaneActivity
	for _, lane := range activity.Lanes {
		// A repair lists its lanes again, after the service's.
		if lane.Partition != o.opts.Partition ||
			slices.ContainsFunc(lanes, func(l sync.LaneActivity) bool { return l.Sink == lane.Sink }) {
			continue
		}
		var stored sync.LaneStatus
		for _, l := range o.status.Lanes {
			if l.Sink == lane.Sink && l.Partition == lane.Partition {
				stored = l
			}
		}
		if !o.stale {
			lane.OplogHeadroomSeconds = stored.OplogHeadroomSeconds
		}
		// A leader that loses MongoDB loses the lease too, and its lag must go on growing.
		switch {
		case lane.LagSeconds != nil:
		case stored.LagSeconds == nil && !activity.Standby:
			lane.LagSeconds = new(time.Since(o.started).Seconds())
		case stored.LagSeconds != nil && (o.stale || activity.Problem != ""):
			lane.LagSeconds = new(*stored.LagSeconds + time.Since(o.statusAt).Seconds())
		default:
			lane.LagSeconds = stored.LagSeconds
		}
		if activity.Leading && stalled(lane) {
			lane.Problem = o.unreachable[lane.Sink]
		}
		lanes = append(lanes, lane)
	}
	activity.Lanes = lanes
	return activity
}
