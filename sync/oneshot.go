package sync

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// ErrHeld marks the failure of a call that found a mapping which needs a person.
var ErrHeld = errors.New("held")

// Summary is what a sync left behind.
type Summary struct {
	// DeadLetters counts the documents that are absent from the targets concerned.
	DeadLetters int64 `json:"dead_letters"`
	// Paused counts those of the targets that were left as they are.
	Paused int `json:"paused,omitempty"`
	// Waiting counts those whose new copy waits for Publish, as their mapping asks.
	Waiting int `json:"waiting,omitempty"`
}

// RunOnce returns when every target is published and has applied all that was written before the snapshots ended or
// the call began, whichever is later. It leads the given partition, and any other that no process runs; beside a
// running service it only waits. Paused targets are left as they are.
func (s *Service) RunOnce(ctx context.Context, partition int) (summary Summary, err error) {
	if err := s.checkPartition(partition); err != nil {
		return Summary{}, err
	}
	return s.forBoth(Selection{},
		func(entries []Entry) (Summary, error) { return s.askEntries(ctx, entries, state.Asked{}) },
		func(Selection) (Summary, error) { return s.runMappingsOnce(ctx, partition) })
}

func (s *Service) runMappingsOnce(ctx context.Context, partition int) (summary Summary, err error) {
	targets, _, _ := s.choose(Selection{})
	err = s.runCommand(ctx, s.configured(), namesOf(targets), func(ctx context.Context, c *command) error {
		c.lead(ctx, plan.Config{All: true}, partition)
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
// is one. An entry, if it is named, accepts what it has lost and starts again as its definition says.
func (s *Service) Resnapshot(ctx context.Context, opts ResnapshotOptions) (summary Summary, err error) {
	return s.forBoth(opts.Selection, func(entries []Entry) (Summary, error) {
		if len(opts.Mappings) == 0 {
			s.opts.Logger.Info("entries of events start again only if they are named")
			return Summary{}, nil
		}
		return s.askEntries(ctx, entries, state.Asked{Restart: time.Now().UnixMilli()})
	}, func(rest Selection) (Summary, error) {
		opts.Selection = rest
		return s.resnapshotMappings(ctx, opts)
	})
}

func (s *Service) resnapshotMappings(ctx context.Context, opts ResnapshotOptions) (summary Summary, err error) {
	targets, lanes, err := s.choose(opts.Selection)
	if err != nil {
		return Summary{}, err
	}
	var requests []state.Request
	for _, target := range targets {
		requests = append(requests, state.Request{
			Kind: state.Resnapshot, Sink: target.lane.Name,
			Mapping: target.definition.Name, Fingerprint: target.definition.Fingerprint(),
			Permits: state.Permits{Force: opts.Force, TakeOver: opts.TakeOver},
		})
	}
	err = s.runCommand(ctx, lanes, namesOf(targets), func(ctx context.Context, c *command) error {
		// The requests come first, so that a lane which starts here does not begin a generation without them.
		if err := c.submit(ctx, requests); err != nil {
			return err
		}
		c.lead(ctx, plan.Config{Only: c.mappings}, anyPartition)
		if err := c.await(ctx, requests, nil); err != nil {
			return err
		}
		summary, err = c.finish(ctx, targets)
		return err
	})
	return summary, err
}

// Retire deletes the targets of a mapping that has left the config, or the position of such an entry.
func (s *Service) Retire(ctx context.Context, name string) error { return s.RetireFrom(ctx, name, "") }

// RetireFrom is Retire for one sink, to which the mapping no longer goes. With "" it is for all of those.
func (s *Service) RetireFrom(ctx context.Context, name, sink string) error {
	if found, err := s.retireEntries(ctx, name, sink); found || err != nil {
		return err
	}
	if entries, _ := s.split(Selection{Mappings: []string{name}, Sink: sink}); len(entries) > 0 {
		return usagef("entry %s is still in the config: take it out first", name)
	}
	targets, _, err := s.choose(Selection{Sink: sink})
	if err != nil {
		return err
	}
	lanes, err := s.retirable(ctx, name, sink)
	if err != nil {
		return err
	}
	if len(lanes) == 0 && slices.Contains(namesOf(targets), name) {
		return usagef("mapping %s is still in the config: take it out first", name)
	}
	if len(lanes) == 0 {
		return usagef("there is no former mapping %q; `driftless status` lists them", name)
	}
	return s.runCommand(ctx, lanes, []string{name}, func(ctx context.Context, c *command) error {
		var requests []state.Request
		for _, l := range lanes {
			requests = append(requests, state.Request{Kind: state.Retire, Sink: l.Name, Mapping: name})
		}
		if err := c.checkLayout(ctx); err != nil {
			return err
		}
		c.lead(ctx, plan.Config{Removed: name}, anyPartition)
		return c.ask(ctx, requests)
	})
}

// retirable returns the lanes that hold targets of a mapping which they no longer have.
func (s *Service) retirable(ctx context.Context, name, only string) (lanes []Lane, err error) {
	all, err := s.readCatalogs(ctx)
	if err != nil {
		return nil, failure.WithAdvice(err)
	}
	for sink, catalog := range all {
		if catalog.Target(name) == nil || only != "" && sink != only {
			continue
		}
		i := slices.IndexFunc(s.configured(), func(l Lane) bool { return l.Name == sink })
		if i < 0 {
			return nil, usagef("mapping %s has targets in %s, which the config lacks: put the sink back to retire them",
				name, sink)
		}
		if !plan.Has(s.configured()[i].Mappings, name) {
			lanes = append(lanes, s.configured()[i])
		}
	}
	return lanes, nil
}
