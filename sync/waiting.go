package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// prepare is the start of a command that works on published targets as they are recorded. If it is to write, it leads
// where no service does. It waits for any snapshot that is under way, and returns the catalogs after that.
func (c *command) prepare(ctx context.Context, targets []chosen, writes bool) (catalogs, error) {
	err := c.checkLayout(ctx)
	if err == nil && writes {
		c.lead(ctx, plan.Config{}, anyPartition)
	} else if err == nil {
		c.warnOfLeaderless(ctx)
	}
	if err == nil {
		_, err = c.catchUp(ctx, state.Review, c.lanes)
	}
	if err != nil {
		return nil, err
	}
	return c.waitForTargets(ctx, targets)
}

// checkLayout keeps a command that must not act on a changed config from changing the number of partitions.
func (c *command) checkLayout(ctx context.Context) error {
	var leases state.Leases
	err := c.withRetry(ctx, func() (err error) {
		leases, err = c.store.Leases(ctx)
		return err
	})
	if err == nil && leases.Partitions != 0 && leases.Partitions != c.opts.Partitions {
		return fmt.Errorf("the deployment runs with partitions: %d, and this config says %d",
			leases.Partitions, c.opts.Partitions)
	}
	return err
}

// finish waits for the targets, and fails if one is held or is not the one in this process's config.
func (c *command) finish(ctx context.Context, targets []chosen) (Summary, error) {
	all, err := c.waitForTargets(ctx, targets)
	if err != nil {
		return Summary{}, err
	}
	var failures []error
	targets = slices.DeleteFunc(slices.Clone(targets), func(want chosen) bool {
		differs := plan.Disagreement(all.target(want), want.definition.Name, want.definition.Fingerprint())
		if differs != "" {
			failures = append(failures, fmt.Errorf("%s: %s", want.lane.Name, differs))
		}
		return differs != ""
	})
	summary, err := c.summarize(ctx, all, targets)
	return summary, errors.Join(append(failures, err)...)
}

func heldError(want chosen, reason string) error {
	return fmt.Errorf("mapping %s in %s is %w until you act: %s", want.definition.Name, want.lane.Name, ErrHeld, reason)
}

// waitingError is an ErrHeld that names the phase which status shows.
func waitingError(want chosen, awaits *state.Approval) error {
	name := want.definition.Name
	return fmt.Errorf("mapping %s is waiting in %s: %s%.0w", name, want.lane.Name, plan.Advice(name, awaits), ErrHeld)
}

// summarize fails if one of the targets is held, or has shrunk.
func (c *command) summarize(ctx context.Context, all catalogs, targets []chosen) (summary Summary, _ error) {
	var failures []error
	for _, want := range targets {
		name, target := want.definition.Name, cmp.Or(all.target(want), &state.Target{})
		if target.Paused {
			summary.Paused++
			c.opts.Logger.Warn("mapping is paused, and so not in sync", "mapping", name, "sink", want.lane.Name)
		} else if held := target.Held(); held != "" {
			failures = append(failures, heldError(want, held))
		} else if awaits := target.Awaits(); awaits != nil && awaits.Shrunk {
			failures = append(failures, waitingError(want, awaits))
		} else if awaits != nil {
			summary.Waiting++
		}
		var count int64
		err := c.withRetry(ctx, func() (err error) {
			count, _, err = c.countLetters(ctx, want.lane.Name, target)
			return err
		})
		if err != nil {
			return Summary{}, err
		}
		summary.DeadLetters += count
	}
	return summary, errors.Join(failures...)
}

// waitForTargets waits until none of them is being built and the lanes have caught up with the end of that. It returns
// the catalogs that show so. It gives up if a partition has no process and the command does not lead.
func (c *command) waitForTargets(ctx context.Context, targets []chosen) (all catalogs, err error) {
	caughtUp := true
	defer c.waiting.Store(nil)
	err = c.pollUntil(ctx, func() (bool, error) {
		if all, err = c.readCatalogs(ctx); err != nil {
			return false, err
		}
		building := slices.ContainsFunc(targets, func(want chosen) bool {
			catalog := all[want.lane.Name]
			return catalog != nil &&
				(len(catalog.Leases) != c.opts.Partitions || plan.Unfinished(all.target(want), catalog.Layout))
		})
		c.noteWaiting(all, targets)
		if building {
			caughtUp = false
			return c.leaderless(ctx)
		}
		if caughtUp {
			return true, nil
		}
		caughtUp = true
		_, err := c.catchUp(ctx, state.Reach, c.lanes)
		return false, err
	})
	return all, err
}

// noteWaiting has the command give up if the sink puts off the publishing of a target for too long.
func (c *command) noteWaiting(all catalogs, targets []chosen) {
	var waiting *state.Problem
	for _, want := range targets {
		g := cmp.Or(all.target(want), &state.Target{}).Newest()
		if g != nil && g.Stage < state.Sweeping && !g.Waiting.IsZero() && g.Gap == nil {
			text := fmt.Sprintf("mapping %s in %s: %s", want.definition.Name, want.lane.Name, g.Waiting.Text)
			waiting = &state.Problem{Text: text, Since: g.Waiting.Since}
		}
	}
	c.waiting.Store(waiting)
}

// leaderless reports whether some partition will not get anywhere, since neither a service nor this command leads it.
func (c *command) leaderless(ctx context.Context) (bool, error) {
	if len(c.bids) > 0 {
		return false, nil
	}
	leases, err := c.store.Leases(ctx)
	for partition := range c.opts.Partitions {
		if err == nil && !leases.Led(partition) {
			return true, nil
		}
	}
	return false, err
}

// warnOfLeaderless warns of each partition, if there are several, whose share of a report is not being kept current.
func (s *Service) warnOfLeaderless(ctx context.Context) {
	leases, err := s.store.Leases(ctx)
	for partition := range leases.Partitions {
		if err == nil && leases.Partitions > 1 && !leases.Led(partition) {
			s.opts.Logger.Warn("no process runs this partition", "partition", partition)
		}
	}
}
