// Package telemetry lets people and machines see how a service is doing: health checks, metrics, the status page,
// progress, the warning about the oplog window, and scheduled verification.
//
// /healthz, /readyz and /metrics answer from memory and never wait for a server. What only MongoDB knows, such as dead
// letters and oplog headroom, is read in the background, and the sinks are probed there. Every text that is served has
// been through Options.Redact.
package telemetry

import (
	"context"
	"log/slog"
	"slices"
	gosync "sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/driftless-sync/driftless/internal/retry"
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
	Probe(ctx context.Context, partition int) map[string]error
	Verify(context.Context, sync.VerifyOptions) ([]sync.Verification, error)
	Wait(context.Context, sync.Selection) error
}

// Options describe the process that is observed. All but Listen and Schedule are required.
type Options struct {
	Deployment string
	Partition  int
	Version    string
	// Listen is the address of the endpoints. Without one there are none.
	Listen   string
	MaxLag   time.Duration
	Schedule Schedule
	Redact   func(string) string
	Log      *slog.Logger
}

// Observer watches the service of one partition. It exists before the service does, so that the endpoints answer from
// the start. Its methods are safe for concurrent use.
type Observer struct {
	opts    Options
	started time.Time
	// watched is never nil: until Run it holds an unopened.
	watched atomic.Pointer[Service]
	reads   singleflight.Group

	mu gosync.Mutex
	// status is the last that could be read, at statusAt. stale says that a later read has failed.
	status   sync.Status
	statusAt time.Time
	stale    bool
	// unreachable says by sink why the last probe failed. It is nil until one has ended, and while none is needed.
	unreachable map[string]string
	drift       drift
	history     history
}

// New starts nothing.
func New(opts Options) *Observer {
	o := &Observer{opts: opts, started: time.Now()}
	o.Unopened(errNotInTouch)
	return o
}

// Unopened gives the reason why there is no service to Run with yet.
func (o *Observer) Unopened(reason error) { o.watch(unopened{reason: reason}) }

// unopened stands in for the service, as far as the endpoints ask it.
type unopened struct {
	Service
	reason error
}

func (u unopened) Activity() sync.Activity                     { return sync.Activity{Problem: u.reason.Error()} }
func (u unopened) Status(context.Context) (sync.Status, error) { return sync.Status{}, u.reason }

func (u unopened) Wait(context.Context, sync.Selection) error { return u.reason }

func (o *Observer) watch(service Service) { o.watched.Store(&service) }
func (o *Observer) service() Service      { return *o.watched.Load() }

// Run watches a service, and does the background work until ctx ends.
func (o *Observer) Run(ctx context.Context, service Service) {
	o.watch(service)
	var loops gosync.WaitGroup
	loops.Go(func() { o.refresh(ctx) })
	loops.Go(func() { o.sample(ctx) })
	if o.opts.Listen != "" {
		loops.Go(func() { o.probe(ctx) })
	}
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
		if status, err := o.readStatus(ctx); err == nil && o.service().Activity().Leading {
			for _, lane := range status.Lanes {
				if lane.Partition == o.opts.Partition {
					window.observe(lane, time.Now())
				}
			}
		}
		if retry.Sleep(ctx, min(max(refreshPause, 5*time.Since(began)), maxRefreshPause)) != nil {
			return
		}
	}
}

// readStatus shares one read among all who ask at once. The read outlives a caller that gives up.
func (o *Observer) readStatus(ctx context.Context) (sync.Status, error) {
	read := o.reads.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshTimeout)
		defer cancel()
		status, err := o.service().Status(ctx)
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

// Redacted returns a copy of a status with its texts redacted. Doing that to the JSON instead could break its syntax.
func Redacted(status sync.Status, redact func(string) string) sync.Status {
	status.Name = redact(status.Name)
	status.Lanes, status.Targets = slices.Clone(status.Lanes), slices.Clone(status.Targets)
	for i, target := range status.Targets {
		status.Targets[i].Mapping, status.Targets[i].Reason = redact(target.Mapping), redact(target.Reason)
		status.Targets[i].Waiting, status.Targets[i].WaitingIndex = redact(target.Waiting), redact(target.WaitingIndex)
		status.Targets[i].Jobs = slices.Clone(target.Jobs)
		for j, job := range target.Jobs {
			status.Targets[i].Jobs[j].Subject = redact(job.Subject)
		}
		if stuck := target.Stuck; stuck != nil {
			status.Targets[i].Stuck = &sync.Stuck{Since: stuck.Since, Reason: redact(stuck.Reason)}
		}
	}
	status.Partitions = slices.Clone(status.Partitions)
	for i, p := range status.Partitions {
		status.Partitions[i].ReloadProblem = redact(p.ReloadProblem)
	}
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
