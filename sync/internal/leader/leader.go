// Package leader bids for one partition's lease, and while it holds that, runs its lanes one term after another. It
// writes the lease and the lanes' problems to the state, and knows nothing of what a lane does.
package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

const (
	standbyPoll = 250 * time.Millisecond
	// shutdownLimit bounds draining and the last checkpoint, which are only ever a saving of work.
	shutdownLimit = 8 * time.Second
)

// Lane is work that needs the lease.
type Lane interface {
	Name() string
	Monitor() *health.Monitor
	// RunTerm works until something fails or stop ends, and is cut off when ctx ends. startedAt is when this process
	// started, on the state server's clock. A term that was productive needs no longer backoff.
	RunTerm(ctx, stop context.Context, lease *state.Lease, startedAt time.Time) (productive bool, err error)
	// Admitted reports whether the lane's servers have ever accepted this process.
	Admitted() bool
}

// Runner leads one partition whenever it can get the lease.
type Runner struct {
	Source    *source.Source
	Store     *state.Store
	Bid       state.Bid
	Partition snapshot.Partition
	Lease     time.Duration
	Lanes     []Lane
	// Created is when this process started, on its own clock.
	Created time.Time
	// OneShot marks a command that leads only because no service does.
	OneShot bool
	// Announce is called each time that the lease is won.
	Announce func()
	// ReloadProblem is that of the Lease.
	ReloadProblem func() string
	Monitor       *health.Monitor

	// Leading is set while the lease is held. Admitted is set once MongoDB has accepted this process, so that a refusal
	// is no longer a mistake in the config.
	Leading, Admitted atomic.Bool
	startedAt         time.Time
}

// Run returns nil when ctx ends, or an error that no retry can mend.
func (r *Runner) Run(ctx context.Context) error {
	pace, waiting := retry.NewBackoff(min(failure.MaxBackoff, r.Lease/2)), false
	for ctx.Err() == nil {
		lease, err := r.acquire(ctx)
		pause := standbyPoll
		switch {
		case lease != nil:
			pace.Reset()
			r.Monitor.Recovered()
			if err := r.lead(ctx, lease); err != nil {
				return err
			}
			pause, waiting = 0, false
		case ctx.Err() != nil:
		case failure.IsPermanent(err, r.Admitted.Load() && !r.OneShot):
			return failure.WithAdvice(err)
		case err != nil:
			r.Monitor.Failing(err)
			pause = pace.Next()
		default:
			r.Monitor.Recovered()
			if !waiting && !r.OneShot {
				r.Monitor.Log.Info("standby: another process holds the lease; this one's config takes effect once it leads")
			}
			waiting = true
		}
		_ = retry.Sleep(ctx, pause)
	}
	return nil
}

// acquire returns nil, nil while another process leads.
func (r *Runner) acquire(ctx context.Context) (*state.Lease, error) {
	if r.startedAt.IsZero() {
		if err := r.Source.Inspect(ctx); err != nil {
			return nil, err
		}
		now, err := r.Store.Clock(ctx)
		if err != nil {
			return nil, err
		}
		r.startedAt = now.Add(-time.Since(r.Created)).Truncate(time.Millisecond)
	}
	// Part of the lease is left for the standby to notice and take over.
	lease, err := r.Store.Acquire(ctx, r.Bid, r.Partition.Index, r.Partition.Count, r.Lease*4/5)
	if err == nil {
		r.Admitted.Store(true)
	}
	return lease, err
}

// lead runs the lanes until stop ends or the lease is lost. It returns only errors that end the process.
func (r *Runner) lead(stop context.Context, lease *state.Lease) error {
	lease.ReloadProblem = r.ReloadProblem
	r.Announce()
	r.Leading.Store(true)
	defer r.Leading.Store(false)

	// The lanes are asked to finish through stop, and cut off through ctx.
	ctx, cutOff := context.WithCancelCause(context.WithoutCancel(stop))
	defer cutOff(nil)
	lanes, stop := errgroup.WithContext(stop)
	for _, l := range r.Lanes {
		lanes.Go(func() error { return r.runTerms(ctx, stop, l, lease) })
	}
	if len(r.Lanes) == 0 { // as in a deployment of entries, beyond partition 0
		lanes.Go(func() error {
			select {
			case <-stop.Done():
			case <-ctx.Done():
			}
			return nil
		})
	}
	var renewing sync.WaitGroup
	renewing.Go(func() { cutOff(r.renew(ctx, stop, lease)) })
	err := lanes.Wait()
	cutOff(nil)
	renewing.Wait()

	if errors.Is(err, state.ErrDeposed) || errors.Is(context.Cause(ctx), state.ErrDeposed) {
		r.Monitor.Log.Warn("lost the lease", "reason", errors.Join(err, context.Cause(ctx)))
		err = nil
	}
	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := lease.Release(releaseCtx); err != nil && !errors.Is(err, state.ErrDeposed) {
		r.Monitor.Log.Warn("could not release the lease; it will run out by itself", "error", err)
	}
	return failure.WithAdvice(err)
}

// runTerms runs one term after another, until stop or ctx ends or something is wrong that no retry can mend.
func (r *Runner) runTerms(ctx, stop context.Context, l Lane, lease *state.Lease) error {
	monitor := l.Monitor()
	monitor.ForgetSaved()
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	for pace := retry.NewBackoff(failure.MaxBackoff); ; {
		productive, err := l.RunTerm(ctx, stop, lease, r.startedAt)
		switch class := failure.Classify(err); {
		case ctx.Err() != nil || stop.Err() != nil:
			return nil
		case class == failure.Deposed, failure.IsPermanent(err, l.Admitted() && !r.OneShot):
			return err
		case errors.Is(err, failure.ErrReloaded):
			continue
		case errors.Is(err, failure.ErrFenceNeeded):
			monitor.Restarts.Add(1)
			monitor.Log.Debug("starting again from the last checkpoint", "reason", err)
			continue
		case class == failure.HistoryLost:
			monitor.Log.Warn("history lost: the resume token has left the oplog, so every mapping gets a new snapshot",
				"error", err)
		default:
			monitor.Restarts.Add(1)
			monitor.Failing(err)
			monitor.Save(ctx, lease, l.Name())
		}
		if productive {
			pace.Reset()
		}
		if pace.Wait(waiting) != nil {
			return nil
		}
	}
}

// renew keeps the lease until it is lost, or the lanes have had their time to finish.
func (r *Runner) renew(ctx, stop context.Context, lease *state.Lease) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, func() {
		_ = retry.Sleep(ctx, shutdownLimit)
		cancel()
	})()
	for pause := r.Lease / 4; retry.Sleep(ctx, pause) == nil; {
		// A renewal that is late still holds if no standby came between. If one did, the sinks shut this process out.
		renewCtx, cancel := context.WithTimeout(ctx, max(r.Lease, failure.MaxBackoff))
		err := lease.Renew(renewCtx)
		cancel()
		switch {
		case err == nil:
			pause = r.Lease / 4
		case errors.Is(err, state.ErrDeposed):
			return err
		case ctx.Err() == nil && time.Now().After(lease.Deadline()):
			return fmt.Errorf("%w: it ran out before it could be renewed: %w", state.ErrDeposed, err)
		default:
			pause = r.Lease / 20
		}
	}
	return nil
}
