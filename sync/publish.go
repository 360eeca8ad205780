package sync

import (
	"context"
	"fmt"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Publish publishes the copies of the selected targets that wait for a person, and returns how many there were. A
// snapshot that is under way is waited for. A running service does the work if there is one.
func (s *Service) Publish(ctx context.Context, selection Selection) (published int, err error) {
	targets, lanes, err := s.choose(selection)
	if err != nil {
		return 0, err
	}
	err = s.runCommand(ctx, lanes, namesOf(targets), func(ctx context.Context, c *command) error {
		all, err := c.prepare(ctx, targets, true)
		if err != nil {
			return err
		}
		var requests []state.Request
		for _, want := range targets {
			target, name := all.target(want), want.definition.Name
			if plan.Disagreement(target, name, want.definition.Fingerprint()) != "" {
				return fmt.Errorf("%s has no copy of mapping %s as this config defines it: reload the service, or run "+
					"`driftless run --once`", want.lane.Name, name)
			}
			if target.Awaits() != nil {
				requests = append(requests, state.Request{
					Kind: state.Publish, Sink: want.lane.Name, Mapping: name, Generation: target.Newest().Number,
				})
			}
		}
		if published, err = len(requests), c.ask(ctx, requests); err == nil {
			_, err = c.finish(ctx, targets)
		}
		return err
	})
	return published, err
}
