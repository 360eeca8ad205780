package reconcile

import (
	"context"
	"fmt"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// awaitsError is a step's finding that a generation waits for a person to publish it.
type awaitsError struct{ *state.Approval }

func (e awaitsError) Error() string { return e.Text }

// approve fails unless a complete generation may be published.
func (s stepper) approve(ctx context.Context, g *state.Generation) error {
	if err := s.checkRefused(ctx, g); err != nil {
		return err
	}
	before, after, err := s.count(ctx, g)
	awaits := plan.WhyAwait(s.target, g, before, after)
	if err != nil || awaits == nil {
		return err
	}
	if staging, ok := s.writer.(sinks.StagingWriter); ok {
		if err := staging.Stage(ctx, s.target.InSink(g)); err != nil {
			return err
		}
	}
	if stager, ok := s.sink.(sinks.Stager); ok {
		awaits.Name = stager.StagedName(s.target.InSink(g))
	}
	return awaitsError{awaits}
}

// checkRefused fails with a heldError if a complete generation is much worse than the one being served.
func (s stepper) checkRefused(ctx context.Context, g *state.Generation) error {
	serving := s.target.Published()
	if serving == nil || serving.Wiped || g.Permits.Force || g.Restores > 0 {
		return nil
	}
	refused, examples, err := s.store.CountLetters(ctx, s.catalog.Sink, g.Number)
	if err != nil {
		return err
	}
	before, _, err := s.store.CountLetters(ctx, s.catalog.Sink, serving.Number)
	if err != nil || !plan.TooManyRefused(g.Documents()+refused, refused, before) {
		return err
	}
	return heldError(fmt.Sprintf("the new snapshot is not published, because %d of its %d documents were refused, "+
		"which is over %d%% and more than the %d before (for example %s: %s). Mend the mapping or the documents, or "+
		"publish it anyway with `driftless resnapshot %s --force`", refused, g.Documents()+refused,
		plan.MaxRefusedPercent, before, examples[0].Key, examples[0].Reason, s.target.Definition.Name))
}

// count returns the documents of the serving generation and of the one that is to replace it, or zeros if their sizes
// do not matter or the sink cannot tell.
func (s stepper) count(ctx context.Context, g *state.Generation) (before, after int64, err error) {
	counter, counts := s.sink.(sinks.Counter)
	if !counts || !plan.GuardsSize(s.target, g) || g.Permits.Publish || g.Restores > 0 {
		return 0, 0, nil
	}
	switch serving := s.target.Published(); {
	case !s.catalog.Staged:
		before = g.Before
	case serving.Wiped: // a part of it may be left, which the sink cannot count
		before = serving.Documents()
	default:
		if before, err = counter.Count(ctx, s.target.InSink(serving)); err != nil {
			return 0, 0, err
		}
	}
	after, err = counter.Count(ctx, s.target.InSink(g))
	return before, after, err
}

// countBefore is for a sink in which a new generation overwrites the serving one, so that it cannot be counted later.
func (s stepper) countBefore(ctx context.Context, g *state.Generation) error {
	reader, reads := s.sink.(sinks.Reader)
	if _, counts := s.sink.(sinks.Counter); !reads || !counts || s.catalog.Staged || plan.Replaced(s.target, g) == nil {
		return nil
	}
	var count int64
	err := reader.Scan(ctx, s.target.InSink(g), func(entries []sinks.Entry) error {
		count += int64(len(entries))
		return nil
	})
	if err != nil {
		return err
	}
	return s.catalog.RecordBefore(g.Number, count)
}
