package plan

import (
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

// goBack makes a generation that was built from the target's definition the newest again: the serving one, which
// cancels a rebuild, or a previous one. That is only for a sink which keeps generations apart.
func goBack(target *state.Target, layout int64) {
	serving, newest := target.Published(), target.Newest()
	if serving == nil ||
		slices.ContainsFunc(target.Generations, func(g state.Generation) bool { return g.Stage == state.Publishing }) {
		return
	}
	// One that fits is given up only if a revert began it, at a time when there was no going back.
	fits := Equivalent(newest.Definition, target.Definition)
	if fits && (newest.Stage >= state.Publishing || newest.Reason.Cause != state.CauseMappingChanged) {
		return
	}
	at := slices.IndexFunc(target.Generations, func(g state.Generation) bool {
		return Equivalent(g.Definition, target.Definition) &&
			(g.Number == serving.Number && !fits || isRestorable(&g, layout))
	})
	if at < 0 {
		return
	}
	if newest.Stage < state.Publishing {
		target.Generations = target.Generations[:len(target.Generations)-1]
	}
	if g := target.Generations[at]; g.IsPrevious() {
		// It has nothing to copy, but each partition must show again that its tail has caught up with it.
		g.Stage, g.Parts, g.ReplacedAt, g.Restores = state.Copying, nil, time.Time{}, g.Restores+1
		g.Permits = state.Permits{}
		g.Reason = state.Reason{Cause: state.CauseMappingChanged, Text: "the mapping is back at an earlier definition"}
		target.Generations = append(slices.Delete(target.Generations, at, at+1), g)
	}
}

func isRestorable(g *state.Generation, layout int64) bool {
	return g.IsPrevious() && g.Gap == nil && g.Layout == layout
}

// replace follows the publishing of a generation. Those before it leave the target, unless they are to be kept.
func replace(target *state.Target, published state.Generation, layout int64, staged bool, now time.Time) {
	for i := 0; target.Generations[i].Number != published.Number; i++ {
		if g := &target.Generations[i]; !g.IsPrevious() {
			g.ReplacedAt, g.Hold, g.Waiting = now, "", state.Problem{}
		}
	}
	target.Generations = slices.DeleteFunc(target.Generations, func(g state.Generation) bool {
		return g.IsPrevious() && (!staged || g.Stage < state.Sweeping || Equivalent(g.Definition, published.Definition))
	})
	if staged {
		goBack(target, layout) // the config may have been reverted meanwhile
	}
	DropExpired(target, layout, now)
}

// HasExpired reports whether a generation was kept for going back to, and is not to be any longer.
func HasExpired(target *state.Target, g *state.Generation, layout int64, now time.Time) bool {
	return g.IsPrevious() && (!isRestorable(g, layout) || !now.Before(g.ReplacedAt.Add(target.Definition.KeepPrevious)))
}

// DropExpired takes the generations that HasExpired out of a target.
func DropExpired(target *state.Target, layout int64, now time.Time) {
	target.Generations = slices.DeleteFunc(target.Generations, func(g state.Generation) bool {
		return HasExpired(target, &g, layout, now)
	})
}
