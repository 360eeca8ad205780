package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

// maxRefusedPercent is how much of a generation may be dead letters before it is suspected of being worse than the
// one that it would replace.
const maxRefusedPercent = 1

// step takes a generation to its next stage.
type step func(ctx context.Context, target *state.Target, g *state.Generation) error

// nextStep chooses the work on a target's newest generation that has any, or returns nil.
func (t *term) nextStep(target *state.Target) func(context.Context) error {
	for i := len(target.Generations) - 1; i >= 0; i-- {
		g := &target.Generations[i]
		next := t.stepFor(target, g)
		if next != nil && (g.Hold == "" || time.Now().After(t.jobs.heldUntil[g.Number])) {
			t.jobs.heldUntil[g.Number] = time.Now().Add(holdRetry)
			t.jobs.confirmed[g.Number] = g.Stage >= state.Sweeping
			return func(ctx context.Context) error { return t.takeStep(ctx, next, target, g) }
		}
		// From here on the sink may be showing this generation, so no older one may be published again.
		if g.Stage >= state.Publishing {
			break
		}
	}
	return nil
}

func (t *term) stepFor(target *state.Target, g *state.Generation) step {
	switch {
	case g.Wiped, g.Stage < state.Publishing && t.whyRebuild(target) != nil:
		return nil
	case g.Stage == state.Planned:
		return t.create
	case g.Stage == state.Copying:
		if r := t.replica(g.Number); r != nil && len(g.Parts) >= max(r.partition.Count, 1) &&
			!t.reviewOf(target.Owner).suspects(g.Number) {
			return t.approve
		}
	case g.Stage == state.Publishing:
		return t.publish
	case g.Stage == state.Sweeping:
		return t.sweep
	case !g.Frozen && (!t.jobs.confirmed[g.Number] || g.Hold != ""):
		return t.confirm
	}
	return nil
}

// heldError is a step's finding that it needs a person.
type heldError string

func (e heldError) Error() string { return string(e) }

func (t *term) takeStep(ctx context.Context, next step, target *state.Target, g *state.Generation) error {
	err := next(ctx, target, g)
	var held heldError
	if errors.As(err, &held) || errors.Is(err, sinks.ErrNotOurs) || errors.Is(err, sinks.ErrInvalid) {
		return t.updateGeneration(ctx, g.Number, func(g *state.Generation) { g.Hold = err.Error() })
	}
	if err != nil {
		return fmt.Errorf("mapping %s, generation %d: %w", target.Definition.Name, g.Number, err)
	}
	return nil
}

// advance records a generation's next stage.
func (t *term) advance(ctx context.Context, number int64, to state.Stage) error {
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		target, g := catalog.Generation(number)
		if g == nil || to == state.Publishing && t.whyRebuild(target) != nil {
			return
		}
		g.Stage, g.Hold = to, ""
		if to == state.Sweeping {
			// A permit to take a name is for one publishing, and not for its repeats.
			g.Permits.TakeOver = false
			target.Generations = slices.DeleteFunc(target.Generations, func(older state.Generation) bool {
				return older.Number < number
			})
		}
	})
}

func (t *term) create(ctx context.Context, target *state.Target, g *state.Generation) error {
	if err := t.writer.Create(ctx, target.InSink(g), target.Numbers()); err != nil {
		return err
	}
	if err := t.service.store.DropLetters(ctx, t.lane.Name, target.Owner, g.Number, target.Numbers()); err != nil {
		return err
	}
	return t.advance(ctx, g.Number, state.Copying)
}

// approve lets a complete generation be published, unless it is much worse than the one being served.
func (t *term) approve(ctx context.Context, target *state.Target, g *state.Generation) error {
	if serving := target.Published(); serving != nil && !serving.Wiped && !g.Permits.Force {
		letters := t.service.store.Letters(t.lane.Name, g.Number)
		refused, err := letters.Count(ctx)
		if err != nil {
			return err
		}
		before, err := t.service.store.Letters(t.lane.Name, serving.Number).Count(ctx)
		if err != nil {
			return err
		}
		if refused*100 > g.Documents()*maxRefusedPercent && refused > before {
			example, err := letters.Page(ctx, state.LetterID{}, 1)
			if err != nil || len(example) == 0 {
				return err
			}
			return heldError(fmt.Sprintf("the new snapshot is not published, because %d of its %d documents were refused, "+
				"which is over %d%% and more than the %d before (for example %s: %s). Mend the mapping or the documents, or "+
				"publish it anyway with `driftless resnapshot %s --force`", refused, max(g.Documents(), refused),
				maxRefusedPercent, before, example[0].Key, example[0].Reason, target.Definition.Name))
		}
	}
	return t.advance(ctx, g.Number, state.Publishing)
}

func (t *term) publish(ctx context.Context, target *state.Target, g *state.Generation) error {
	if err := t.writer.Publish(ctx, target.InSink(g)); err != nil {
		return err
	}
	return t.advance(ctx, g.Number, state.Sweeping)
}

// sweep starts only once this partition's tail has let go of the older generations. The sink ignores the others.
func (t *term) sweep(ctx context.Context, target *state.Target, g *state.Generation) error {
	if err := t.removeBelow(ctx, target.Owner, g.Number); err != nil {
		return err
	}
	return t.advance(ctx, g.Number, state.Serving)
}

// confirm repeats the last two steps, which applies changed settings and makes up for what a failover may have undone.
func (t *term) confirm(ctx context.Context, target *state.Target, g *state.Generation) error {
	if err := t.writer.Publish(ctx, target.InSink(g)); err != nil {
		return err
	}
	return t.sweep(ctx, target, g)
}

func (t *term) removeBelow(ctx context.Context, owner string, number int64) error {
	if err := t.writer.Sweep(ctx, owner, number); err != nil {
		return err
	}
	return t.service.store.DropLetters(ctx, t.lane.Name, owner, number, nil)
}
