package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
)

// ErrHeld marks the failure of a call that found a mapping which needs a person.
var ErrHeld = errors.New("held")

// Summary is what a sync left behind.
type Summary struct {
	// DeadLetters counts the documents that are absent from the targets concerned.
	DeadLetters int64 `json:"dead_letters"`
}

// RunOnce returns when every target is published and has applied all that was written before the snapshots ended or
// the call began, whichever is later. It leads the given partition, and any other that no process runs; beside a running
// service it only waits.
func (s *Service) RunOnce(ctx context.Context, partition int) (summary Summary, err error) {
	if err := s.checkPartition(partition); err != nil {
		return Summary{}, err
	}
	targets, _, _ := s.choose(Selection{})
	err = s.attend(ctx, s.opts.Lanes, func(ctx context.Context, c *command) error {
		c.lead(ctx, role{adoptAll: true}, partition)
		if _, err := c.catchUp(ctx, state.Review, c.lanes); err != nil {
			return err
		}
		summary, err = c.finish(ctx, targets)
		return err
	})
	return summary, err
}

// ResnapshotOptions choose what to copy again, and which safeguards to waive.
type ResnapshotOptions struct {
	Selection
	// Force publishes a generation even if the sink refused over 1% of it.
	Force bool
	// TakeOver claims names in the sink that are not ours.
	TakeOver bool
}

// Resnapshot builds and publishes a new generation of the selected targets. A running service does the work if there
// is one.
func (s *Service) Resnapshot(ctx context.Context, opts ResnapshotOptions) (summary Summary, err error) {
	targets, lanes, err := s.choose(opts.Selection)
	if err != nil {
		return Summary{}, err
	}
	var requests []state.Request
	var names []string
	for _, target := range targets {
		names = append(names, target.definition.Name)
		requests = append(requests, state.Request{
			Kind: state.Resnapshot, Sink: target.lane.Name,
			Mapping: target.definition.Name, Fingerprint: target.definition.Fingerprint(),
			Permits: state.Permits{Force: opts.Force, TakeOver: opts.TakeOver},
		})
	}
	err = s.attend(ctx, lanes, func(ctx context.Context, c *command) error {
		// The requests come first, so that a lane which starts here does not begin a generation without them.
		if err := c.submit(ctx, requests); err != nil {
			return err
		}
		c.lead(ctx, role{adopt: names}, anyPartition)
		if err := c.await(ctx, requests, nil); err != nil {
			return err
		}
		summary, err = c.finish(ctx, targets)
		return err
	})
	return summary, err
}

// Retire deletes the targets of a mapping that has left the config.
func (s *Service) Retire(ctx context.Context, name string) error {
	lanes, err := s.retirable(ctx, name)
	if err != nil {
		return err
	}
	if len(lanes) == 0 && slices.ContainsFunc(s.opts.Lanes, func(l Lane) bool { return l.configured(name) }) {
		return usagef("mapping %s is still in the config: take it out first", name)
	}
	if len(lanes) == 0 {
		return usagef("there is no former mapping %q; `driftless status` lists them", name)
	}
	return s.attend(ctx, lanes, func(ctx context.Context, c *command) error {
		var requests []state.Request
		for _, l := range lanes {
			requests = append(requests, state.Request{Kind: state.Retire, Sink: l.Name, Mapping: name})
		}
		if err := c.checkLayout(ctx); err != nil {
			return err
		}
		c.lead(ctx, role{release: name}, anyPartition)
		return c.ask(ctx, requests)
	})
}

// retirable returns the lanes that hold targets of a mapping which they no longer have.
func (s *Service) retirable(ctx context.Context, name string) (lanes []Lane, err error) {
	all, err := s.readCatalogs(ctx)
	if err != nil {
		return nil, explain(err)
	}
	for sink, catalog := range all {
		if catalog.Target(name) == nil {
			continue
		}
		i := slices.IndexFunc(s.opts.Lanes, func(l Lane) bool { return l.Name == sink })
		if i < 0 {
			return nil, usagef("mapping %s has targets in %s, which the config lacks: put the sink back to retire them", name, sink)
		}
		if !s.opts.Lanes[i].configured(name) {
			lanes = append(lanes, s.opts.Lanes[i])
		}
	}
	return lanes, nil
}

// checkLayout keeps a command that must not act on a changed config from changing the number of partitions.
func (c *command) checkLayout(ctx context.Context) error {
	var leases state.Leases
	err := c.retry(ctx, func() (err error) {
		leases, err = c.store.Leases(ctx)
		return err
	})
	if err == nil && leases.Partitions != 0 && leases.Partitions != c.opts.Partitions {
		return fmt.Errorf("the deployment runs with partitions: %d, and this config says %d", leases.Partitions, c.opts.Partitions)
	}
	return err
}

// finish waits for the targets, and fails if one is held or is not the one in this process's config.
func (c *command) finish(ctx context.Context, targets []chosen) (summary Summary, err error) {
	all, err := c.settle(ctx, targets)
	if err != nil {
		return Summary{}, err
	}
	var failures []error
	for _, want := range targets {
		name, target := want.definition.Name, all.target(want)
		if differs := disagreement(target, name, want.definition.Fingerprint()); differs != "" {
			failures = append(failures, fmt.Errorf("%s: %s", want.lane.Name, differs))
			continue
		}
		if held := target.Held(); held != "" {
			failures = append(failures, fmt.Errorf("mapping %s is %w in %s: %s", name, ErrHeld, want.lane.Name, held))
		}
		var count int64
		err := c.retry(ctx, func() (err error) {
			count, err = c.countLetters(ctx, want.lane.Name, target)
			return err
		})
		if err != nil {
			return Summary{}, err
		}
		summary.DeadLetters += count
	}
	return summary, errors.Join(failures...)
}

// settle waits until none of the targets is being built and the lanes have caught up with the end of that. It returns
// the catalogs that show so. It gives up waiting if a partition has no process and the command does not lead.
func (c *command) settle(ctx context.Context, targets []chosen) (all catalogs, err error) {
	caughtUp := true
	err = c.until(ctx, func() (bool, error) {
		if all, err = c.readCatalogs(ctx); err != nil {
			return false, err
		}
		building := slices.ContainsFunc(targets, func(want chosen) bool {
			catalog := all[want.lane.Name]
			return catalog != nil && (len(catalog.Leases) != c.opts.Partitions || unfinished(all.target(want), catalog.Layout))
		})
		if building {
			caughtUp = false
			return c.unattended(ctx)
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

// unattended reports whether some partition will not get anywhere, since neither a service nor this command leads it.
func (c *command) unattended(ctx context.Context) (bool, error) {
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

// nameUnattended warns of each partition, if there are several, whose share of a report is not being kept current.
func (s *Service) nameUnattended(ctx context.Context) {
	leases, err := s.store.Leases(ctx)
	for partition := range leases.Partitions {
		if err == nil && leases.Partitions > 1 && !leases.Led(partition) {
			s.opts.Logger.Warn("no process runs this partition", "partition", partition)
		}
	}
}

// unfinished reports whether waiting will change anything about a target.
func unfinished(target *state.Target, layout int64) bool {
	if target == nil || target.Left || target.Kept && target.Requested == nil {
		return false
	}
	if target.Hold != "" {
		return target.Requested != nil
	}
	return whyRebuild(target, layout) != nil || target.Held() == "" && target.Newest().Stage != state.Serving
}
