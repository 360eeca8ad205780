package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// Entry publishes every change of some collections to one sink, once and in order. It runs in partition 0. The calls
// that take a mapping's name take an entry's too, but for those that compare or preview.
type Entry struct {
	// SinkName is one of the options' EventSinks.
	SinkName   string
	Definition events.Definition
}

func (e Entry) lane() string { return state.EntryLane(e.SinkName, e.Definition.Name) }

// split takes the entries out of a selection. rest is nil if only entries are selected.
func (s *Service) split(selection Selection) (entries []Entry, rest *Selection) {
	rest = &Selection{Mappings: slices.Clone(selection.Mappings), Sink: selection.Sink}
	for _, e := range s.opts.Entries {
		named := slices.Contains(selection.Mappings, e.Definition.Name)
		if (named || len(selection.Mappings) == 0) && cmp.Or(selection.Sink, e.SinkName) == e.SinkName {
			entries = append(entries, e)
			rest.Mappings = slices.DeleteFunc(rest.Mappings, func(name string) bool { return name == e.Definition.Name })
		}
	}
	hasMappings := slices.ContainsFunc(s.configured(), func(l Lane) bool {
		return cmp.Or(selection.Sink, l.Name) == l.Name && len(l.Mappings) > 0
	})
	if len(entries) > 0 && len(rest.Mappings) == 0 && (len(selection.Mappings) > 0 || !hasMappings) {
		return entries, nil
	}
	return entries, rest
}

// forBoth runs a call for the selected entries, and then one for the selected mappings.
func (s *Service) forBoth(
	selection Selection, forEntries func([]Entry) (Summary, error), forMappings func(Selection) (Summary, error),
) (Summary, error) {
	var first, second Summary
	var entriesErr, mappingsErr error
	entries, rest := s.split(selection)
	if rest != nil {
		if _, _, err := s.choose(*rest); err != nil {
			return Summary{}, err
		}
	}
	if len(entries) > 0 {
		first, entriesErr = forEntries(entries)
	}
	if rest != nil {
		second, mappingsErr = forMappings(*rest)
	}
	second.DeadLetters, second.Paused = second.DeadLetters+first.DeadLetters, second.Paused+first.Paused
	if entriesErr == nil {
		return second, mappingsErr
	}
	return second, errors.Join(entriesErr, mappingsErr)
}

// askEntries leaves a request for each entry, and leads if no service does. It returns once the leader has acted on
// that, and has published all that was written before, unless the entry is paused or held.
func (s *Service) askEntries(ctx context.Context, entries []Entry, asked state.Asked) (summary Summary, err error) {
	err = s.runCommand(ctx, nil, nil, func(ctx context.Context, c *command) error {
		if err := c.checkLayout(ctx); err != nil {
			return err
		}
		// The request comes first, so that a lane which starts here publishes nothing that is to be paused.
		if err := c.leave(ctx, entries, &asked); err != nil {
			return err
		}
		c.leadEntries(ctx, entries)
		summary, err = c.awaitEntries(ctx, entries, asked)
		return err
	})
	return summary, err
}

// leave fills in the present time, and stores the requests.
func (c *command) leave(ctx context.Context, entries []Entry, asked *state.Asked) error {
	return c.withRetry(ctx, func() (err error) {
		asked.Awaited, err = c.sourceTime(ctx)
		for i := 0; i < len(entries) && err == nil; i++ {
			err = c.store.Ask(ctx, entries[i].SinkName, entries[i].Definition.Name, *asked)
		}
		return err
	})
}

func (c *command) awaitEntries(ctx context.Context, entries []Entry, asked state.Asked) (summary Summary, _ error) {
	var failures []error
	for _, e := range entries {
		var stored state.Entry
		var letters int64
		err := c.pollUntil(ctx, func() (_ bool, err error) {
			if stored, err = c.store.Entry(ctx, e.SinkName, e.Definition.Name); err != nil || !answers(stored, asked) {
				return false, err
			}
			letters, _, err = c.store.CountLetters(ctx, e.lane(), 0)
			return true, err
		})
		switch summary.DeadLetters += letters; {
		case err != nil:
			return Summary{}, err
		case stored.Asked.Pause != 0:
			summary.Paused++
		case stored.Held() != "":
			failures = append(failures, heldEntryError(stored))
		}
	}
	return summary, errors.Join(failures...)
}

// answers reports whether a leader has done what was asked, or has said since why it does not.
func answers(e state.Entry, asked state.Asked) bool {
	seen := e.Report.Seen
	if e.Asked.Pause != 0 || e.Held() != "" {
		return seen.Pause == e.Asked.Pause && !seen.Awaited.Before(asked.Awaited)
	}
	return seen.Restart >= asked.Restart && seen.Retry >= asked.Retry && len(e.Report.Checkpoint.Copies) == 0 &&
		!e.Report.Checkpoint.Position.Through.Before(asked.Awaited)
}

func heldEntryError(e state.Entry) error {
	return fmt.Errorf("entry %s in %s is %w until you act: %s", e.Name, e.Sink, ErrHeld, e.Held())
}

// waitForEntries is Wait for them.
func (s *Service) waitForEntries(ctx context.Context, entries []Entry) (summary Summary, err error) {
	if s.isServing() {
		c, asked := s.newCommand(nil, nil), state.Asked{}
		if err = c.leave(ctx, entries, &asked); err == nil {
			summary, err = c.awaitEntries(ctx, entries, asked)
		}
	} else {
		summary, err = s.askEntries(ctx, entries, state.Asked{})
	}
	if err == nil && summary.Paused > 0 {
		err = fmt.Errorf("an entry is %w: `driftless status` names it", ErrPaused)
	}
	return summary, err
}

func (s *Service) resumeEntries(ctx context.Context, entries []Entry) (Summary, error) {
	for _, e := range entries {
		if err := s.store.ResumeEntry(ctx, e.SinkName, e.Definition.Name); err != nil {
			return Summary{}, failure.WithAdvice(err)
		}
	}
	return s.askEntries(ctx, entries, state.Asked{})
}

// retireEntries forgets a former entry's position in each sink that the options still have.
func (s *Service) retireEntries(ctx context.Context, name, only string) (found bool, err error) {
	defer addAdvice(&err)
	stored, err := s.store.Entries(ctx)
	if err != nil {
		return false, err
	}
	for _, e := range stored {
		lane := state.EntryLane(e.Sink, name)
		if e.Name != name || cmp.Or(only, e.Sink) != e.Sink ||
			slices.ContainsFunc(s.opts.Entries, func(ours Entry) bool { return ours.lane() == lane }) {
			continue
		}
		leases, err := s.store.Leases(ctx)
		switch sink := s.opts.EventSinks[e.Sink]; {
		case err != nil:
		case slices.Contains(leases.Leader(0).Sinks, lane):
			err = errors.New("the running service still has the entry in its config: restart it first")
		case sink == nil:
			err = usagef("entry %s has a position in %s, which the config lacks: put the sink back to retire it", name, e.Sink)
		default:
			if err = sink.ForgetEvents(ctx, name); err == nil {
				err = s.store.DropEntry(ctx, e.Sink, name)
			}
		}
		if found = true; err != nil {
			return true, err
		}
	}
	return found, nil
}
