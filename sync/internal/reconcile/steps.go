package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

const (
	// minWaitRetry is the least time between two tries of a step that the sink puts off.
	minWaitRetry = 200 * time.Millisecond
	// stepsAtOnce lets the first of many mappings be published before the last is created, and those between share
	// their requests.
	stepsAtOnce = 32
)

// startSteps starts the next step of each target that has one. A stage is recorded before its step starts, and the tail
// has followed that record, so it has let go of the older generations before they are swept.
func (r *Reconciler) startSteps(ctx context.Context) {
	room := stepsAtOnce
	for _, memory := range r.targets {
		if memory.step.running() {
			room--
		}
	}
	for n := 0; n < len(r.followed.Targets) && room > 0; n++ {
		target := &r.followed.Targets[n]
		memory := r.memoryOf(target.Owner)
		// A step that has just ended may have changed the catalog, and the tail must follow that first.
		if !r.plans() || memory.step.running() || r.followed != r.Catalog.Current() {
			continue
		}
		step, g := plan.NextStep(target, r.Catalog.Store.Layout(), func(g *state.Generation) plan.StepFacts {
			parts := r.Lane.Parts(g.Number)
			var pause time.Duration
			if g.Hold != "" {
				pause = holdRetry
			} else if !g.Waiting.IsZero() {
				pause = min(max(time.Since(g.Waiting.Since)/4, minWaitRetry), holdRetry)
			}
			return plan.StepFacts{
				Copied:    parts > 0 && len(g.Parts) >= parts && memory.inspected(g.Number),
				Published: memory.published == g.Number,
				TooSoon:   time.Since(memory.stepAt[g.Number]) < pause,
			}
		})
		if step == plan.NoStep {
			continue
		}
		if memory.stepAt[g.Number] = time.Now(); step >= plan.Sweep {
			memory.published = g.Number
		}
		stepper := r.stepper(target)
		room--
		memory.step = r.Jobs.start(ctx, func(ctx context.Context) error { return stepper.run(ctx, step, g) })
	}
}

// stepper takes the steps of one target, beside the tail.
type stepper struct {
	sink    sinks.Sink
	writer  sinks.Writer
	store   Store
	catalog *catalog.Catalog
	target  *state.Target
	// last is the highest number that any generation had when the step began.
	last int64
}

func (r *Reconciler) stepper(target *state.Target) stepper {
	return stepper{r.Sink, r.Writer, r.Store, r.Catalog, target, r.followed.LastGeneration}
}

// heldError is a step's finding that it needs a person.
type heldError string

func (e heldError) Error() string { return string(e) }

// run does a step's work, and records the stage that follows or why that has to wait.
func (s stepper) run(ctx context.Context, step plan.Step, g *state.Generation) error {
	next, err := s.work(ctx, step, g)
	switch awaits, waits := errors.AsType[awaitsError](err); {
	case waits:
		err = s.catalog.Await(g.Number, s.target.Definition, awaits.Approval)
	case err == nil:
		err = s.catalog.Advance(g.Number, next)
	case errors.Is(err, sinks.ErrBusy):
		err = s.catalog.Wait(g.Number, err.Error())
	case errors.As(err, new(heldError)), errors.Is(err, sinks.ErrNotOurs), errors.Is(err, sinks.ErrInvalid):
		err = s.catalog.Hold(g.Number, err.Error())
	}
	if err != nil {
		return fmt.Errorf("mapping %s, generation %d: %w", s.target.Definition.Name, g.Number, err)
	}
	return nil
}

func (s stepper) work(ctx context.Context, step plan.Step, g *state.Generation) (next state.Stage, err error) {
	switch step {
	case plan.Create:
		if err = s.writer.Create(ctx, s.target.InSink(g), s.target.Numbers()); err == nil {
			err = s.store.DropLetters(ctx, s.catalog.Sink, s.target.Owner, g.Number, s.target.Numbers())
		}
		if err == nil {
			err = s.countBefore(ctx, g)
		}
		return state.Copying, err
	case plan.Approve:
		return state.Publishing, s.approve(ctx, g)
	case plan.Publish:
		return state.Sweeping, s.writer.Publish(ctx, s.target.InSink(g))
	case plan.Republish:
		if err := s.writer.Publish(ctx, s.target.InSink(g)); err != nil {
			return 0, err
		}
	}
	if staging, ok := s.writer.(sinks.StagingWriter); ok {
		if err := staging.SweepExcept(ctx, s.target.InSink(g), s.target.Numbers()); err != nil {
			return 0, err
		}
		return state.Serving, s.store.DropLetters(ctx, s.catalog.Sink, s.target.Owner, s.last+1, s.target.Numbers())
	}
	return state.Serving, s.sweep(ctx, g.Number)
}

// sweep deletes the data and the dead letters of the generations below a number. The sink ignores what other
// partitions still write to them.
func (s stepper) sweep(ctx context.Context, below int64) error {
	if err := s.writer.Sweep(ctx, s.target.Owner, below); err != nil {
		return err
	}
	return s.store.DropLetters(ctx, s.catalog.Sink, s.target.Owner, below, nil)
}

func (s stepper) retire(ctx context.Context, request state.Request) error {
	switch err := s.sweep(ctx, math.MaxInt64); {
	case errors.Is(err, sinks.ErrBusy):
		return s.store.Answer(ctx, request.ID, state.Answer{Error: err.Error() + "; try again later"})
	case err != nil:
		return err
	}
	return s.catalog.Retire(s.target.Definition.Name)
}
