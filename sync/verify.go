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

// Verification is how one target differs from the source.
type Verification struct {
	Mapping string `json:"mapping"`
	Sink    string `json:"sink"`
	Checked int64  `json:"checked"`
	Missing int64  `json:"missing"`
	Stale   int64  `json:"stale"`
	Extra   int64  `json:"extra"`
	// Duplicates counts the locations that several source documents have.
	Duplicates int64 `json:"duplicates"`
	// Repaired counts the differences that were seen to be gone afterwards, and Remaining those that are still there.
	Repaired  int64    `json:"repaired"`
	Remaining int64    `json:"remaining"`
	Samples   []Sample `json:"samples"`
	// Skipped says why the target cannot be verified by its nature, and Error why it could not be this time.
	Skipped string `json:"skipped,omitempty"`
	Error   string `json:"error,omitempty"`
	// Notes say what a person should know or do.
	Notes []string `json:"notes,omitempty"`
}

// Sample is one difference.
type Sample struct {
	// Kind is missing, stale, extra or duplicate.
	Kind  string `json:"kind"`
	Index string `json:"index,omitempty"`
	Key   string `json:"key"`
	// IDs holds the _id of each source document concerned, and Fields the paths at which a stale one differs.
	IDs    []string `json:"ids,omitempty"`
	Fields []string `json:"fields,omitempty"`
}

// Verify compares the selected targets with the source, also under live writes. It waits for a snapshot that is under
// way. The results come back beside an error too, and the error names each target that could not be verified.
func (s *Service) Verify(ctx context.Context, opts VerifyOptions) (results []Verification, err error) {
	targets, lanes, err := s.choose(opts.Selection)
	if err != nil {
		return nil, err
	}
	var failures []error
	err = s.runCommand(ctx, lanes, func(ctx context.Context, c *command) error {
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

// verifyTarget starts again if the generation is replaced while it is being compared.
func (c *command) verifyTarget(ctx context.Context, want chosen, opts VerifyOptions) (Verification, error) {
	for {
		result := Verification{Mapping: want.definition.Name, Sink: want.lane.Name, Samples: []Sample{}}
		before, err := c.waitForTargets(ctx, []chosen{want})
		if err != nil {
			return result, err
		}
		target := before.target(want)
		if target == nil || target.Published() == nil {
			if target != nil && target.Held() != "" {
				return result, fmt.Errorf("it is %w: %s", ErrHeld, target.Held())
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
		if now := after.target(want); now == nil || verifyErr == nil && slices.Equal(now.Numbers(), target.Numbers()) ||
			reflect.DeepEqual(now.Generations, target.Generations) {
			return result, verifyErr
		}
	}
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
	note := func(format string, args ...any) { result.Notes = append(result.Notes, fmt.Sprintf(format, args...)) }
	if !plan.Equivalent(generation.Definition, want.definition) {
		note("compared with the definition that it was built from, which is not the one in this config")
	}
	if held := target.Held(); held != "" {
		note("the mapping is held: %s", held)
	}

	inSink := target.InSink(generation)
	if plan.Equivalent(generation.Definition, want.definition) {
		inSink.Definition = want.definition // for its verify_ignore, which needs no restart
	}
	lane := &verifiedLane{command: c, lane: want.lane, generation: generation.Number, mapping: m}
	job := verify.Job{
		Generation: inSink, Mapping: m, Lane: lane, Sink: reader,
		Source: c.source.Bulk, Letters: c.store.Letters(want.lane.Name, generation.Number),
		Repair:      opts.Repair && !generation.Frozen && !target.Left,
		Parallelism: c.opts.Snapshot.Parallelism, Rate: cmp.Or(opts.Rate, c.opts.Snapshot.Rate),
	}
	if opts.Progress != nil {
		job.Progress = func(done, total int64) { opts.Progress(result.Mapping, result.Sink, done, total) }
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
			note("extra documents were not looked for, since the last copy of %s is being kept", kept[0])
		}
	}
	job.Sources = slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return !c.Source || !c.Watchable() })

	found, err := job.Run(ctx)
	if err != nil {
		return err
	}
	result.take(found)
	if found.Ahead > 0 {
		note("%d documents have a version ahead of MongoDB's cluster time, so something else writes to this target and "+
			"no repair can replace them: stop that writer, then a re-snapshot is needed (`driftless resnapshot %s`)",
			found.Ahead, result.Mapping)
	}
	if result.Duplicates > 0 {
		note("several source documents share a location, so all but one are missing from it: make the fields of the " +
			"template unique, or add {{_id}} to it")
	}
	if lane.idle && found.Remaining > 0 {
		note("no service is running, so changes since it stopped count as differences")
	}
	return nil
}

func (v *Verification) take(found verify.Result) {
	v.Checked, v.Repaired, v.Remaining = found.Checked, found.Repaired, found.Remaining
	v.Missing, v.Stale = found.Found[verify.Missing], found.Found[verify.Stale]
	v.Extra, v.Duplicates = found.Found[verify.Extra], found.Found[verify.Duplicate]
	for _, sample := range found.Samples {
		v.Samples = append(v.Samples, Sample{
			Kind: string(sample.Kind), Index: sample.Location.Index, Key: sample.Location.Key,
			IDs: sample.IDs, Fields: sample.Fields,
		})
	}
}
