package sync

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Pause stops the writes to the selected targets, also across restarts, until Resume. It returns once every running
// partition has stopped.
func (s *Service) Pause(ctx context.Context, selection Selection) error {
	_, err := s.forBoth(selection, func(entries []Entry) (Summary, error) {
		return s.askEntries(ctx, entries, state.Asked{Pause: time.Now().UnixMilli()})
	}, func(rest Selection) (Summary, error) { return Summary{}, s.setPaused(ctx, rest, state.Pause, nil) })
	return err
}

// Resume continues the writes to the selected targets. It returns once they have caught up, or have been rebuilt
// because the oplog has moved on. A running service does the work if there is one.
func (s *Service) Resume(ctx context.Context, selection Selection) (summary Summary, err error) {
	return s.forBoth(selection,
		func(entries []Entry) (Summary, error) { return s.resumeEntries(ctx, entries) },
		func(rest Selection) (Summary, error) { return s.resumeMappings(ctx, rest) })
}

func (s *Service) resumeMappings(ctx context.Context, selection Selection) (summary Summary, err error) {
	err = s.setPaused(ctx, selection, state.Resume, func(ctx context.Context, c *command, targets []chosen) error {
		all, err := c.waitForTargets(ctx, targets)
		if err == nil {
			summary, err = c.summarize(ctx, all, targets)
		}
		return err
	})
	return summary, err
}

func (s *Service) setPaused(
	ctx context.Context, selection Selection, kind state.RequestKind, then func(context.Context, *command, []chosen) error,
) error {
	targets, lanes, err := s.choose(selection)
	if err != nil {
		return err
	}
	var requests []state.Request
	for _, target := range targets {
		requests = append(requests, state.Request{Kind: kind, Sink: target.lane.Name, Mapping: target.definition.Name})
	}
	return s.runCommand(ctx, lanes, namesOf(targets), func(ctx context.Context, c *command) error {
		if err := c.checkLayout(ctx); err != nil {
			return err
		}
		// The requests come first, so that a lane which starts here writes nothing that is to be paused.
		if err := c.submit(ctx, requests); err != nil {
			return err
		}
		c.lead(ctx, plan.Config{}, anyPartition)
		if err := c.await(ctx, requests, nil); err != nil {
			return err
		}
		// A partition reads the catalog before it answers.
		if _, err := c.catchUp(ctx, state.Reach, lanes); err != nil || then == nil {
			return err
		}
		return then(ctx, c, targets)
	})
}
