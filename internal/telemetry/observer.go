package telemetry

import (
	"context"
	"log/slog"
	"slices"
	gosync "sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/driftless-sync/driftless/sync"
)

const (
	// The state is read every refreshPause, and less often if that is slow, as with millions of dead letters to count.
	refreshPause    = 5 * time.Second
	maxRefreshPause = time.Minute
	refreshTimeout  = 30 * time.Second
)

// Service is what an Observer needs of a sync.Service.
type Service interface {
	Status(context.Context) (sync.Status, error)
	Activity() sync.Activity
	Verify(context.Context, sync.VerifyOptions) ([]sync.Verification, error)
}

// Options describe the process that is observed. All but Schedule are required.
type Options struct {
	Service    Service
	Deployment string
	Partition  int
	Version    string
	MaxLag     time.Duration
	Schedule   Schedule
	Redact     func(string) string
	Log        *slog.Logger
}

// Observer watches the service of one partition. Its methods are safe for concurrent use.
type Observer struct {
	opts    Options
	started time.Time
	reads   singleflight.Group
	history history

	mu gosync.Mutex
	// status is the last that could be read, at statusAt. stale says that a later read has failed.
	status   sync.Status
	statusAt time.Time
	stale    bool
	drift    drift
}

// New starts nothing.
func New(opts Options) *Observer { return &Observer{opts: opts, started: time.Now()} }

// Run does the background work until ctx ends.
func (o *Observer) Run(ctx context.Context) {
	var loops gosync.WaitGroup
	loops.Go(func() { o.refresh(ctx) })
	loops.Go(func() { o.sample(ctx) })
	if o.opts.Schedule.Every > 0 && o.opts.Partition == 0 {
		loops.Go(func() { o.verifyOnSchedule(ctx) })
	}
	loops.Wait()
}

func (o *Observer) refresh(ctx context.Context) {
	window := windowWatch{log: o.opts.Log}
	for {
		began := time.Now()
		// The service logs an outage itself.
		if status, err := o.readStatus(ctx); err == nil && o.opts.Service.Activity().Leading {
			for _, lane := range status.Lanes {
				if lane.Partition == o.opts.Partition {
					window.observe(lane, time.Now())
				}
			}
		}
		if !sleep(ctx, min(max(refreshPause, 5*time.Since(began)), maxRefreshPause)) {
			return
		}
	}
}

// readStatus shares one read among all who ask at once. The read outlives a caller that gives up.
func (o *Observer) readStatus(ctx context.Context) (sync.Status, error) {
	read := o.reads.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshTimeout)
		defer cancel()
		status, err := o.opts.Service.Status(ctx)
		status = Redacted(status, o.opts.Redact)
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.stale = err != nil; !o.stale {
			o.status, o.statusAt = status, time.Now()
		}
		return status, err
	})
	select {
	case result := <-read:
		return result.Val.(sync.Status), result.Err
	case <-ctx.Done():
		return sync.Status{}, ctx.Err()
	}
}

// Redacted returns a copy of a status with its texts redacted. Doing that to the JSON instead could break its syntax.
func Redacted(status sync.Status, redact func(string) string) sync.Status {
	status.Name = redact(status.Name)
	status.Lanes, status.Targets = slices.Clone(status.Lanes), redactedTargets(status.Targets, redact)
	for i := range status.Lanes {
		status.Lanes[i].Problem = redact(status.Lanes[i].Problem)
	}
	status.RecentDeadLetters = slices.Clone(status.RecentDeadLetters)
	for i := range status.RecentDeadLetters {
		letter := &status.RecentDeadLetters[i]
		for _, text := range []*string{&letter.Mapping, &letter.Key, &letter.Index, &letter.Collection, &letter.Reason} {
			*text = redact(*text)
		}
	}
	return status
}

func redactedTargets(targets []sync.TargetStatus, redact func(string) string) []sync.TargetStatus {
	targets = slices.Clone(targets)
	for i := range targets {
		targets[i].Mapping, targets[i].Reason = redact(targets[i].Mapping), redact(targets[i].Reason)
	}
	return targets
}

// activity is the service's, with one lane for each sink, and with lag and headroom filled in from the state.
func (o *Observer) activity() sync.Activity {
	activity := o.opts.Service.Activity()
	activity.Standby = activity.Standby && !activity.Leading
	o.mu.Lock()
	defer o.mu.Unlock()
	var lanes []sync.LaneActivity
	for _, lane := range activity.Lanes {
		// A repair adds bids of its own, after the service's.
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
		lanes = append(lanes, lane)
	}
	activity.Lanes = lanes
	return activity
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
