package telemetry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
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

const (
	// A sink that falls silent shows within stalledLag or probePause, plus probePoll and probeTimeout.
	stalledLag   = 3 * time.Second
	probePause   = 5 * time.Second
	probePoll    = 250 * time.Millisecond
	probeTimeout = 5 * time.Second
)

// stalled reports whether a lane is behind and does not say why. Its requests may take minutes to time out.
func stalled(lane sync.LaneActivity) bool {
	return lane.Problem == "" && lane.LagSeconds != nil && *lane.LagSeconds > stalledLag.Seconds()
}

// probe asks the sinks whenever the service's own work does not show that they answer: on a standby, which has none,
// and while a lane is stalled.
func (o *Observer) probe(ctx context.Context) {
	for retry.Sleep(ctx, probePoll) == nil {
		var unreachable map[string]string
		if activity := o.service().Activity(); activity.Standby || slices.ContainsFunc(activity.Lanes, stalled) {
			unreachable = o.probeOnce(ctx)
		}
		o.mu.Lock()
		o.unreachable = unreachable
		o.mu.Unlock()
		if unreachable != nil {
			_ = retry.Sleep(ctx, probePause)
		}
	}
}

func (o *Observer) probeOnce(ctx context.Context) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	unreachable := map[string]string{}
	for sink, err := range o.service().Probe(ctx, o.opts.Partition) {
		unreachable[sink] = err.Error()
		if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
			unreachable[sink] = fmt.Sprintf("no answer within %s", probeTimeout)
		}
	}
	return unreachable
}
