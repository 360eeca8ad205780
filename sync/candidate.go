package sync

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
)

const (
	standbyPoll = 250 * time.Millisecond
	// shutdownLimit bounds draining and the last checkpoint, which are only ever a saving of work.
	shutdownLimit = 8 * time.Second
)

// role is what a process does while it leads.
type role struct {
	lanes []Lane
	// adoptAll makes the catalog follow this process's config, and adopt does so for the named mappings only.
	adoptAll bool
	adopt    []string
	// release names a mapping that is known to have left the config.
	release string
	// transient marks a command that leads only because no service does.
	transient bool
}

// candidate leads one partition whenever it can get the lease.
type candidate struct {
	service   *Service
	role      role
	partition int
	// standIn is set if the partition is meant to have a process of its own.
	standIn bool
	log     *slog.Logger
	monitor *monitor
	lanes   []*lane
	leading atomic.Bool
	// reached is set once MongoDB has accepted this process, so that a refusal is no longer a mistake in the config.
	reached atomic.Bool
	sharded bool
	// startedAt is when this process started, on the state server's clock.
	startedAt time.Time
}

func (s *Service) newCandidate(partition int, r role) *candidate {
	c := &candidate{service: s, role: r, partition: partition, log: s.opts.Logger}
	if s.opts.Partitions > 1 {
		c.log = c.log.With("partition", partition)
	}
	c.monitor = newMonitor(c.log)
	for _, options := range r.lanes {
		c.lanes = append(c.lanes, c.newLane(options))
	}
	return c
}

func (c *candidate) run(ctx context.Context) error {
	defer c.service.enrol(c)()
	pace, waiting := retry.NewBackoff(min(maxBackoff, c.service.opts.Lease/2)), false
	for ctx.Err() == nil {
		lease, err := c.acquire(ctx)
		pause := standbyPoll
		switch {
		case lease != nil:
			pace.Reset()
			c.monitor.recovered()
			if err := c.lead(ctx, lease); err != nil {
				return err
			}
			pause, waiting = 0, false
		case ctx.Err() != nil:
		case c.hopeless(err, c.reached.Load()):
			return explain(err)
		case err != nil:
			c.monitor.failing(err)
			pause = pace.Next()
		default:
			c.monitor.recovered()
			if !waiting && !c.role.transient {
				c.log.Info("standby: another process holds the lease")
			}
			waiting = true
		}
		_ = retry.Sleep(ctx, pause)
	}
	return nil
}

// hopeless reports whether to stop rather than retry. A service that has once been let in outlives a refusal.
func (c *candidate) hopeless(err error, reached bool) bool {
	class := classify(err)
	return class == fatal || class == denied && (!reached || c.role.transient)
}

// acquire returns nil, nil while another process leads.
func (c *candidate) acquire(ctx context.Context) (*state.Lease, error) {
	if c.startedAt.IsZero() {
		sharded, err := inspect(ctx, c.service.opts.Source)
		if err != nil {
			return nil, err
		}
		now, err := c.service.store.Clock(ctx)
		if err != nil {
			return nil, err
		}
		c.sharded, c.startedAt = sharded, now.Add(-time.Since(c.service.created)).Truncate(time.Millisecond)
	}
	bid := state.Bid{Name: c.service.process, Partial: len(c.lanes) < len(c.service.opts.Lanes)}
	for _, l := range c.lanes {
		bid.Sinks = append(bid.Sinks, l.Name)
	}
	// Part of the lease is left for the standby to notice and take over.
	lease, err := c.service.store.Acquire(ctx, bid, c.partition, c.service.opts.Partitions, c.service.opts.Lease*4/5)
	if err == nil {
		c.reached.Store(true)
	}
	return lease, err
}

// lead runs the lanes until stop ends or the lease is lost. It returns only errors that end the process.
func (c *candidate) lead(stop context.Context, lease *state.Lease) error {
	if c.standIn {
		c.log.Warn("no process runs this partition, so this command leads it while it lasts")
	} else if !c.role.transient {
		c.log.Info("leading", "deployment", c.service.opts.Name)
	}
	c.leading.Store(true)
	defer c.leading.Store(false)

	// The lanes are asked to finish through stop, and cut off through ctx.
	ctx, cutOff := context.WithCancelCause(context.WithoutCancel(stop))
	defer cutOff(nil)
	lanes, stop := errgroup.WithContext(stop)
	for _, l := range c.lanes {
		lanes.Go(func() error { return l.run(ctx, stop, lease) })
	}
	kept := make(chan struct{})
	go func() {
		defer close(kept)
		cutOff(c.keep(ctx, stop, lease))
	}()
	err := lanes.Wait()
	cutOff(nil)
	<-kept

	if errors.Is(err, state.ErrDeposed) || errors.Is(context.Cause(ctx), state.ErrDeposed) {
		c.log.Warn("lost the lease", "reason", errors.Join(err, context.Cause(ctx)))
		err = nil
	}
	releaseCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := lease.Release(releaseCtx); err != nil && !errors.Is(err, state.ErrDeposed) {
		c.log.Warn("could not release the lease; it will run out by itself", "error", err)
	}
	return explain(err)
}

// keep renews the lease until it is lost, or the lanes have had their time to finish.
func (c *candidate) keep(ctx, stop context.Context, lease *state.Lease) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, func() {
		_ = retry.Sleep(ctx, shutdownLimit)
		cancel()
	})()
	for pause := c.service.opts.Lease / 4; retry.Sleep(ctx, pause) == nil; {
		// A renewal that is late still holds if no standby came between. If one did, the sinks shut this process out.
		renewCtx, cancel := context.WithTimeout(ctx, max(c.service.opts.Lease, maxBackoff))
		err := lease.Renew(renewCtx)
		cancel()
		switch {
		case err == nil:
			pause = c.service.opts.Lease / 4
		case classify(err) == deposed:
			return err
		case ctx.Err() == nil && time.Now().After(lease.Deadline()):
			return fmt.Errorf("%w: it ran out before it could be renewed: %w", state.ErrDeposed, err)
		default:
			pause = c.service.opts.Lease / 20
		}
	}
	return nil
}
