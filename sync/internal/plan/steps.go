package plan

import (
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

// Step is the work that takes a generation to its next stage.
type Step int

// The steps, in order.
const (
	NoStep Step = iota
	Create
	Approve
	Publish
	Sweep
	// Republish repeats Publish and Sweep, which applies changed settings and makes up for a failover.
	Republish
)

// StepFacts is what a term knows about a generation beyond the catalog.
type StepFacts struct {
	// Copied says that every partition has finished its part, and that no collection is waiting for an inspection.
	Copied bool
	// Published says that this term has swept or republished it.
	Published bool
	// TooSoon says that its last step did not get through, and that it is too early to try again.
	TooSoon bool
}

// NextStep chooses the work on a target's newest generation that has any.
func NextStep(target *state.Target, layout int64, facts func(*state.Generation) StepFacts) (Step, *state.Generation) {
	for i := len(target.Generations) - 1; i >= 0 && !target.Left && !target.Paused; i-- {
		g := &target.Generations[i]
		switch known := facts(g); {
		case known.TooSoon, g.Wiped, g.Stage < state.Publishing && WhyRebuild(target, layout) != nil:
		case g.Stage == state.Planned:
			return Create, g
		case g.Stage == state.Copying && known.Copied && (g.Awaits == nil || onlyMends(target, g)):
			return Approve, g
		case g.Stage == state.Publishing:
			return Publish, g
		case g.Stage == state.Sweeping:
			return Sweep, g
		case g.Stage == state.Serving && !g.Frozen && (!known.Published || g.Hold != "" || !g.Waiting.IsZero()):
			return Republish, g
		}
		// From here on the sink may be showing this generation, so no older one may be published again.
		if g.Stage >= state.Publishing {
			break
		}
	}
	return NoStep, nil
}

// Advance records a generation's next stage, unless it needs a rebuild before it is published. staged is as in Config.
func Advance(catalog *state.Catalog, number int64, to state.Stage, staged bool, now time.Time) {
	target, g := catalog.Generation(number)
	if g == nil || to == state.Publishing && WhyRebuild(target, catalog.Layout) != nil {
		return
	}
	g.Stage, g.Hold, g.Waiting, g.Awaits = to, "", state.Problem{}, nil
	if to == state.Sweeping {
		// A permit to take a name is for one publishing, and not for its repeats.
		g.Permits.TakeOver = false
		replace(target, *g, catalog.Layout, staged, now)
	}
}

// MaxRefusedPercent is how much of a generation may be dead letters before TooManyRefused looks further.
const MaxRefusedPercent = 1

// TooManyRefused reports whether a new generation is much worse than the serving one, by their dead letters. documents
// counts the refused ones too.
func TooManyRefused(documents, refused, refusedBefore int64) bool {
	return refused*100 > documents*MaxRefusedPercent && refused > refusedBefore
}
