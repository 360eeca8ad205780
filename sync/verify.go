package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/plan"
	"github.com/driftless-sync/driftless/sync/internal/verify"
)

// VerifyOptions choose what to verify, and how.
type VerifyOptions struct {
	Selection
	// Repair rewrites or deletes what differs.
	Repair bool
	// Rate limits the source documents compared per second. The default is the snapshot's rate.
	Rate int
	// Progress, if set, is told how many of a target's source documents have been compared.
	Progress func(mapping, sink string, done, total int64)
}

// Verify compares the selected targets with the source, also under live writes. It waits for a snapshot that is under
// way. The results come back beside an error too, and the error names each target that could not be verified.
func (s *Service) Verify(ctx context.Context, opts VerifyOptions) (results []Verification, err error) {
	targets, lanes, err := s.choose(opts.Selection)
	if err != nil {
		return nil, err
	}
	var failures []error
	err = s.runCommand(ctx, lanes, namesOf(targets), func(ctx context.Context, c *command) error {
		if _, err := c.prepare(ctx, targets, opts.Repair); err != nil {
			return err
		}
		for _, want := range targets {
			result, err := c.verifyTarget(ctx, want, opts)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				err = failure.WithAdvice(err)
				result.Error = err.Error()
				failures = append(failures, fmt.Errorf("mapping %s in %s: %w", result.Mapping, result.Sink, err))
			}
			results = append(results, result)
		}
		return nil
	})
	return results, errors.Join(append(failures, err)...)
}

// verifyTarget starts again if the generation is replaced or paused while it is being compared.
func (c *command) verifyTarget(ctx context.Context, want chosen, opts VerifyOptions) (Verification, error) {
	for {
		result := Verification{Mapping: want.definition.Name, Sink: want.lane.Name, Samples: []Sample{}}
		before, err := c.waitForTargets(ctx, []chosen{want})
		if err != nil {
			return result, err
		}
		target := before.target(want)
		if target != nil && target.Paused {
			result.Skipped = "the mapping is paused"
			err := c.addLetters(ctx, target, &result)
			return result, err
		}
		if target == nil || target.Published() == nil {
			if target != nil && target.Held() != "" {
				held := fmt.Errorf("it is %w until you act: %s", ErrHeld, target.Held())
				err := errors.Join(held, c.addLetters(ctx, target, &result))
				return result, err
			}
			if target != nil && target.Awaits() != nil {
				return result, errors.New(plan.Advice(result.Mapping, target.Awaits()))
			}
			return result, errors.New("it has not been published yet: run `driftless run --once` first")
		}
		verifyErr := c.verifyGeneration(ctx, want, target, opts, &result)
		if verifyErr != nil {
			// A drop may be the cause, and then the catalog is about to show it.
			if _, err := c.catchUp(ctx, state.Review, []Lane{want.lane}); err != nil {
				return result, verifyErr
			}
		}
		after, err := c.readCatalogs(ctx)
		if err != nil {
			return result, cmp.Or(verifyErr, err)
		}
		now := after.target(want)
		if now != nil && (now.Paused || !slices.Equal(now.Forgotten, target.Forgotten)) {
			continue
		}
		if now == nil || verifyErr == nil && slices.Equal(now.Numbers(), target.Numbers()) ||
			reflect.DeepEqual(now.Generations, target.Generations) {
			err := c.addLetters(ctx, target, &result)
			return result, cmp.Or(verifyErr, err)
		}
	}
}

func (c *command) addLetters(ctx context.Context, target *state.Target, result *Verification) (err error) {
	result.DeadLetters, result.RecentDeadLetters, err = c.countLetters(ctx, result.Sink, target)
	return err
}

func (c *command) verifyGeneration(
	ctx context.Context, want chosen, target *state.Target, opts VerifyOptions, result *Verification,
) error {
	generation := target.Published()
	m, err := mapping.Compile(generation.Definition)
	if err != nil {
		return err
	}
	reader, readable := want.lane.Sink.(sinks.Reader)
	switch {
	case generation.Definition.Format == mapping.FormatNone:
		result.Skipped = "the application fills these keys (mode: invalidate)"
		return nil
	case !readable:
		result.Skipped = "the sink cannot be read"
		return nil
	}
	inSink := target.InSink(generation)
	if plan.Equivalent(generation.Definition, want.definition) {
		inSink.Definition = want.definition // for its verify_ignore, which needs no restart
	} else {
		result.note("compared with the definition that it was built from, which is not the one in this config")
	}
	if held := target.Held(); held != "" {
		result.note("the mapping is held until you act: %s", held)
	}

	lane := &verifiedLane{command: c, lane: want.lane, generation: generation.Number, mapping: m}
	if expirer, ok := want.lane.Sink.(sinks.Expirer); ok {
		lane.expires = expirer.Expires(inSink)
	}
	if len(target.Forgotten) > 0 {
		result.note("%d deleted indexes are left out (on_index_deleted: forget)", len(target.Forgotten))
	}
	job := verify.Job{
		Generation: inSink, Mapping: m, Lane: lane, Sink: reader, Forgotten: target.Forgets,
		WithVectors: c.models.WithStored,
		Source:      c.source.Bulk, Letters: c.store.Letters(want.lane.Name, generation.Number),
		Repair:      opts.Repair && !generation.Frozen && !target.Left,
		Parallelism: c.opts.Snapshot.Parallelism, Rate: cmp.Or(opts.Rate, c.opts.Snapshot.Rate),
	}
	if opts.Progress != nil {
		job.Progress = func(done, total int64) { opts.Progress(result.Mapping, result.Sink, done, total) }
	}
	if job.Hidden, err = lane.checkNames(ctx, inSink, want.definition, result); err != nil {
		return err
	}
	if job.Start, err = c.source.Now(ctx); err != nil {
		return err
	}
	listed, err := c.source.Collections(ctx, m)
	if err != nil {
		return err
	}
	if target.Definition.KeepOnDrop {
		kept, err := lane.keptCollections(ctx, listed)
		if err != nil {
			return err
		}
		if job.Partial = len(kept) > 0; job.Partial {
			result.note("extra documents were not looked for, since %s is gone and on_drop is keep", kept[0])
		}
	}
	job.Sources = slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return !c.Source || !c.Watchable() })

	found, err := job.Run(ctx)
	if err != nil {
		return err
	}
	if result.take(found, generation.Definition); generation.Frozen || target.Left {
		result.Repairable = 0
	}
	if lane.idle && found.Remaining > found.Hidden+result.Duplicates {
		result.note("no service is running, so changes since it stopped count as differences")
	}
	return nil
}
