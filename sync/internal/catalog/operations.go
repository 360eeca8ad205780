package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// TermStart is what a term records before it writes to the sink.
type TermStart struct {
	// LastGeneration is the highest number that the sink holds.
	LastGeneration int64
	Config         plan.Config
	// Adopted says that an earlier term has put the config into the catalog.
	Adopted bool
	// Parts and Gap are those of the checkpoint that the term resumes from.
	Parts []state.Copy
	Gap   *state.Reason
}

// BeginTerm is the first operation of a term.
func (c *Catalog) BeginTerm(ctx context.Context, start TermStart) error {
	return c.update(ctx, func(latest *state.Catalog) {
		latest.LastGeneration = max(latest.LastGeneration, start.LastGeneration)
		// A catalog from before this process started has been dropped or restored since the config was adopted.
		if !start.Adopted || start.Config.All && latest.ConfigFrom.Before(start.Config.StartedAt) {
			start.Config.Adopt(latest)
		}
		plan.MarkGaps(latest, c.Partition.Index, start.Parts, start.Gap)
		if c.Partition.Index == 0 {
			liftHolds(latest)
		}
	})
}

// LiftHolds forgets why targets were held, so that what holds them is tried, and reported, afresh.
func (c *Catalog) LiftHolds(ctx context.Context) error { return c.update(ctx, liftHolds) }

func liftHolds(latest *state.Catalog) {
	for i := range latest.Targets {
		latest.Targets[i].Hold = ""
	}
	for _, g := range latest.Generations() {
		g.Hold = ""
	}
}

// Hold records why a generation cannot reach its next stage.
func (c *Catalog) Hold(ctx context.Context, number int64, reason string) error {
	return c.updateGeneration(ctx, number, func(g *state.Generation) { g.Hold, g.Waiting = reason, state.Problem{} })
}

// Wait records why the sink puts off a generation's next stage.
func (c *Catalog) Wait(ctx context.Context, number int64, reason string) error {
	now := state.Now()
	return c.updateGeneration(ctx, number, func(g *state.Generation) {
		if g.Hold = ""; g.Waiting.Text != reason {
			g.Waiting = state.Problem{Text: reason, Since: now}
		}
	})
}

// MarkGap records that a generation may have missed a change, and with freeze that nothing more is written to it.
func (c *Catalog) MarkGap(ctx context.Context, number int64, gap state.Reason, freeze bool) error {
	if _, g := c.Current().Generation(number); g == nil || g.Gap != nil && (g.Frozen || !freeze) {
		return nil
	}
	return c.updateGeneration(ctx, number, func(g *state.Generation) {
		g.MarkGap(gap)
		g.Frozen = g.Frozen || freeze
	})
}

// MarkWiped gives up generations whose data the sink has lost. One that was swept meanwhile has left the catalog.
func (c *Catalog) MarkWiped(ctx context.Context, numbers []int64) error {
	return c.update(ctx, func(latest *state.Catalog) {
		for _, g := range latest.Generations() {
			if slices.Contains(numbers, g.Number) {
				g.MarkGap(state.Reason{Cause: state.CauseSinkLost, Text: "its data was deleted or restored in the sink"})
				g.Wiped, g.Frozen = true, true
			}
		}
	})
}

// LearnCollections records collections by generation. One whose name a generation knows is left as it is.
func (c *Catalog) LearnCollections(ctx context.Context, found map[int64][]snapshot.Collection) error {
	return c.update(ctx, func(latest *state.Catalog) {
		for _, g := range latest.Generations() {
			g.LearnAll(found[g.Number])
		}
	})
}

// RecordDrops records drops and renames in every generation that they concern.
func (c *Catalog) RecordDrops(ctx context.Context, drops []plan.Drop) error {
	return c.update(ctx, func(latest *state.Catalog) {
		for target, g := range latest.Generations() {
			if m, err := c.Compile(g.Definition); err == nil {
				for _, drop := range drops {
					drop.Record(g, m, target.Definition.KeepOnDrop)
				}
			}
		}
	})
}

// FinishPart records that this partition's share of a copy is complete.
func (c *Catalog) FinishPart(ctx context.Context, number, documents int64) error {
	return c.updateGeneration(ctx, number, func(g *state.Generation) {
		if !g.HasPart(c.Partition.Index) {
			g.Parts = append(g.Parts, state.Part{Partition: c.Partition.Index, Documents: documents})
		}
	})
}

// Advance records a generation's next stage.
func (c *Catalog) Advance(ctx context.Context, number int64, to state.Stage) error {
	return c.update(ctx, func(latest *state.Catalog) { plan.Advance(latest, number, to) })
}

// RecordRebuild notes why a target waits for a generation, or, unless startedAt is zero, starts one.
func (c *Catalog) RecordRebuild(ctx context.Context, rebuild plan.Rebuild, startedAt time.Time) error {
	return c.update(ctx, func(latest *state.Catalog) { rebuild.Record(latest, startedAt) })
}

// RequestRebuild records a resnapshot, or returns why the request does not fit the target.
func (c *Catalog) RequestRebuild(ctx context.Context, request state.Request) (refusal string, err error) {
	err = c.update(ctx, func(latest *state.Catalog) {
		target := latest.Target(request.Mapping)
		if refusal = plan.Disagreement(target, request.Mapping, request.Fingerprint); refusal == "" {
			target.Requested, target.Hold = &request.Permits, ""
		}
	})
	return refusal, err
}

// Retire forgets a mapping whose data is deleted. If another partition has brought it back, it starts from nothing.
func (c *Catalog) Retire(ctx context.Context, name string) error {
	return c.update(ctx, func(latest *state.Catalog) {
		if target := latest.Target(name); target != nil && !target.Left {
			target.Generations = nil
		} else {
			latest.Targets = slices.DeleteFunc(latest.Targets, func(t state.Target) bool { return t.Definition.Name == name })
		}
	})
}
