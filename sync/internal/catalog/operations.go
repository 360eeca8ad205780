package catalog

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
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
func (c *Catalog) BeginTerm(start TermStart) error {
	return c.update(func(latest *state.Catalog) {
		latest.LastGeneration = max(latest.LastGeneration, start.LastGeneration)
		// A catalog from before this process started has been dropped or restored since the config was adopted.
		if !start.Adopted || start.Config.All && latest.ConfigFrom.Before(start.Config.StartedAt) {
			start.Config.Staged = c.Staged
			start.Config.Adopt(latest)
		}
		plan.MarkGaps(latest, c.Partition.Index, start.Parts, start.Gap)
		if c.Partition.Index == 0 {
			liftHolds(latest)
		}
	})
}

// LiftHolds forgets why targets were held, so that what holds them is tried, and reported, afresh.
func (c *Catalog) LiftHolds() error { return c.update(liftHolds) }

func liftHolds(latest *state.Catalog) {
	for i := range latest.Targets {
		latest.Targets[i].Hold = ""
	}
	for _, g := range latest.Generations() {
		g.Hold = ""
	}
}

// Hold records why a generation cannot reach its next stage.
func (c *Catalog) Hold(number int64, reason string) error {
	return c.updateGeneration(number, func(g *state.Generation) { g.Hold, g.Waiting = reason, state.Problem{} })
}

// Wait records why the sink puts off a generation's next stage.
func (c *Catalog) Wait(number int64, reason string) error {
	now := state.Now()
	return c.updateGeneration(number, func(g *state.Generation) {
		if g.Hold = ""; g.Waiting.Text != reason {
			g.Waiting = state.Problem{Text: reason, Since: now}
		}
	})
}

// MarkGap records that a generation may have missed a change, and with freeze that nothing more is written to it.
func (c *Catalog) MarkGap(number int64, gap state.Reason, freeze bool) error {
	if _, g := c.Current().Generation(number); g == nil || g.Gap != nil && (g.Frozen || !freeze) {
		return nil
	}
	return c.updateGeneration(number, func(g *state.Generation) {
		g.MarkGap(gap)
		g.Frozen = g.Frozen || freeze
	})
}

// RecordLosses records what the sink has lost. A generation that was swept meanwhile has left the catalog.
func (c *Catalog) RecordLosses(found sinks.Findings) error {
	return c.update(func(latest *state.Catalog) {
		for _, g := range latest.Generations() {
			if slices.Contains(found.Wiped, g.Number) {
				plan.MarkWiped(g)
			}
		}
		for _, deleted := range found.Deleted {
			plan.RecordDeleted(latest, deleted)
		}
	})
}

// FinishRefill records that this partition, of so many that write to the generation, has done its share of a refill.
func (c *Catalog) FinishRefill(number int64, id string, partitions int) error {
	return c.updateGeneration(number, func(g *state.Generation) {
		plan.FinishRefill(g, id, c.Partition.Index, partitions)
	})
}

// LearnCollections records collections by generation. One whose name a generation knows is left as it is.
func (c *Catalog) LearnCollections(found map[int64][]state.Collection) error {
	return c.update(func(latest *state.Catalog) {
		for _, g := range latest.Generations() {
			for _, collection := range found[g.Number] {
				g.Learn(collection.Namespace, collection.UUID, collection.At)
			}
		}
	})
}

// LearnListed is LearnCollections for those that were listed after a time.
func (c *Catalog) LearnListed(number int64, listed []snapshot.Collection, at bson.Timestamp) error {
	return c.updateGeneration(number, func(g *state.Generation) { g.LearnAll(listed, at) })
}

// RecordDrops records drops and renames in every generation that they concern.
func (c *Catalog) RecordDrops(drops []plan.Drop) error {
	return c.update(func(latest *state.Catalog) {
		for target, g := range latest.Generations() {
			if m, err := c.Compile(g.Definition); err == nil {
				for _, drop := range drops {
					drop.Record(g, m, target.Definition.KeepOnDrop, c.Listable)
				}
			}
		}
	})
}

// FinishPart records that this partition's share of a copy is complete.
func (c *Catalog) FinishPart(number, documents int64) error {
	return c.updateGeneration(number, func(g *state.Generation) {
		if !g.HasPart(c.Partition.Index) {
			g.Parts = append(g.Parts, state.Part{Partition: c.Partition.Index, Documents: documents})
		}
	})
}

// Advance records a generation's next stage.
func (c *Catalog) Advance(number int64, to state.Stage) error {
	now := state.Now()
	return c.update(func(latest *state.Catalog) { plan.Advance(latest, number, to, c.Staged, now) })
}

// RecordBefore records how many documents readers saw before a generation overwrote any.
func (c *Catalog) RecordBefore(number, documents int64) error {
	return c.updateGeneration(number, func(g *state.Generation) { g.Before = documents })
}

// Await records that a generation waits for a person, unless the definition by which it was judged has changed.
func (c *Catalog) Await(number int64, judgedBy mapping.Definition, why *state.Approval) error {
	return c.update(func(latest *state.Catalog) {
		if target, g := latest.Generation(number); g != nil && target.Definition.Equal(judgedBy) && !g.Permits.Publish {
			g.Awaits, g.Hold, g.Waiting = why, "", state.Problem{}
		}
	})
}

// Approve lets a generation that waits be published, or returns why it cannot.
func (c *Catalog) Approve(number int64) (refusal string, err error) {
	err = c.update(func(latest *state.Catalog) {
		switch target, g := latest.Generation(number); {
		case g == nil || !plan.Equivalent(g.Definition, target.Definition):
			refusal = "the copy that waited has been given up: see `driftless status`"
		case target.Paused:
			refusal = whyPaused(target.Definition.Name)
		default:
			refusal, g.Awaits, g.Permits.Publish = "", nil, true
		}
	})
	return refusal, err
}

func whyPaused(name string) string {
	return "mapping " + name + " is paused: run `driftless resume " + name + "` first"
}

// DropExpired lets go of the previous generations that are not to be kept any longer.
func (c *Catalog) DropExpired() error {
	now, current := state.Now(), c.Current()
	for target, g := range current.Generations() {
		if plan.HasExpired(target, g, current.Layout, now) {
			return c.update(func(latest *state.Catalog) {
				for i := range latest.Targets {
					plan.DropExpired(&latest.Targets[i], latest.Layout, now)
				}
			})
		}
	}
	return nil
}

// RecordRebuilds starts generations, or notes why their targets wait.
func (c *Catalog) RecordRebuilds(rebuilds []plan.Rebuild) error {
	if len(rebuilds) == 0 {
		return nil
	}
	return c.update(func(latest *state.Catalog) {
		for _, rebuild := range rebuilds {
			rebuild.Record(latest, c.Staged)
		}
	})
}

// RequestRebuild records a resnapshot, or returns why the request does not fit the target.
func (c *Catalog) RequestRebuild(request state.Request) (refusal string, err error) {
	err = c.update(func(latest *state.Catalog) {
		target := latest.Target(request.Mapping)
		switch refusal = plan.Disagreement(target, request.Mapping, request.Fingerprint); {
		case refusal != "":
		case target.Paused:
			refusal = whyPaused(request.Mapping)
		default:
			target.Requested, target.Hold = &request.Permits, ""
		}
	})
	return refusal, err
}

// SetPaused pauses or resumes a mapping, or returns why it cannot.
func (c *Catalog) SetPaused(name string, paused bool) (refusal string, err error) {
	err = c.update(func(latest *state.Catalog) {
		if target := latest.Target(name); target == nil || target.Left {
			refusal = "mapping " + name + " is not being synced: start `driftless run` with it first"
		} else {
			refusal, target.Paused = "", paused
		}
	})
	return refusal, err
}

// Retire forgets a mapping whose data is deleted. If another partition has brought it back, it starts from nothing.
func (c *Catalog) Retire(name string) error {
	return c.update(func(latest *state.Catalog) {
		if target := latest.Target(name); target != nil && !target.Left {
			target.Generations = nil
		} else {
			latest.Targets = slices.DeleteFunc(latest.Targets, func(t state.Target) bool { return t.Definition.Name == name })
		}
	})
}
