package plan

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// MarkGaps records which generations a partition leaves incomplete by resuming with these parts. gap, if set, says why
// all of them may have missed changes.
func MarkGaps(catalog *state.Catalog, partition int, parts []state.Copy, gap *state.Reason) {
	// A checkpoint that was lost or restored may lack a part that was begun. Taken for new, it would miss deletes.
	for _, g := range catalog.Generations() {
		if gap != nil && gap.Cause == state.CauseSinkLost && g.Stage <= state.Copying {
			g.MarkGap(*gap)
		}
	}
	for _, part := range parts {
		switch _, g := catalog.Generation(part.Generation); {
		case g == nil:
		case gap != nil:
			g.MarkGap(*gap)
		case !part.Done && g.HasPart(partition):
			g.MarkGap(state.Reason{Cause: state.CauseSinkLost, Text: "the sink has lost the end of the snapshot"})
		}
	}
}

// Drop is the end of a collection, also by a rename To another name. A zero name is none, or one that is never synced.
type Drop struct {
	Time          bson.Timestamp
	Namespace, To mapping.Namespace
	UUID          snapshot.UUID
}

// MayConcern goes by names alone, so it may say yes too often.
func (d Drop) MayConcern(m *mapping.Mapping) bool {
	return slices.ContainsFunc([]mapping.Namespace{d.Namespace, d.To}, func(ns mapping.Namespace) bool {
		looksUp := func(join *mapping.Join) bool { return join.From == ns.Collection }
		return ns.Collection != "" && (m.Matches(ns) || slices.ContainsFunc(m.Joins(), looksUp))
	})
}

// Record marks the collection as gone, and decides whether that is a gap.
// A rename onto a collection brings documents that have no events.
func (d Drop) Record(g *state.Generation, m *mapping.Mapping, keepOnDrop bool) {
	gap := func(format string, ns mapping.Namespace) {
		g.MarkGap(state.Reason{Cause: state.CauseCollection, Text: fmt.Sprintf(format, ns)})
	}
	joined := func(ns mapping.Namespace) bool { return len(g.JoinsOf(m, ns)) > 0 }
	reads := func(ns mapping.Namespace) bool {
		return d.Time.After(g.Listed) && ns.Collection != "" && (m.Matches(ns) || joined(ns))
	}
	if reads(d.To) {
		gap("collection %s was replaced", d.To)
		g.Learn(d.To, snapshot.UUID{}).Dropped = true
	}
	if reads(d.Namespace) {
		g.Learn(d.Namespace, d.UUID).Dropped = true
		if joined(d.Namespace) || !keepOnDrop || g.Stage < state.Publishing {
			gap("collection %s was dropped or renamed", d.Namespace)
		}
	}
}

// Comparison is how the source's collections differ from those that a generation knows.
type Comparison struct {
	// Missing holds the known collections that are gone or have another UUID, though no drop was seen.
	Missing []mapping.Namespace
	// Back is a dropped collection that exists again.
	Back *mapping.Namespace
	// SameCluster is set if a known source collection is still there.
	SameCluster bool
}

// MaybeWrongCluster reports whether collections are missing, and none is left to prove that the cluster is the same.
func (c Comparison) MaybeWrongCluster() bool { return len(c.Missing) > 0 && !c.SameCluster }

// Compare takes a listing in the order of snapshot.Compare.
func Compare(g *state.Generation, m *mapping.Mapping, listed []snapshot.Collection) (c Comparison) {
	for _, known := range g.Collections {
		i, exists := slices.BinarySearchFunc(listed, known.Namespace, func(c snapshot.Collection, ns mapping.Namespace) int {
			return snapshot.Compare(c.Namespace, ns)
		})
		switch {
		case known.Dropped && exists:
			c.Back = &known.Namespace
		case known.Dropped:
		case exists && listed[i].UUID == known.UUID:
			c.SameCluster = c.SameCluster || listed[i].Source
		case m.Matches(known.Namespace) || slices.ContainsFunc(listed, func(c snapshot.Collection) bool {
			// A joined collection is listed, and matters, only beside a source.
			return c.Namespace.DB == known.Namespace.DB
		}):
			c.Missing = append(c.Missing, known.Namespace)
		}
	}
	return c
}

// DecideGap says what a comparison means for its generation, and whether to stop writing to that. confirmed holds the
// missing collections for which the tail has found no drop, and obstacle is what source.Prepare says.
func (c Comparison) DecideGap(confirmed []mapping.Namespace, obstacle string) (gap *state.Reason, freeze bool) {
	switch {
	case obstacle != "":
		return &state.Reason{Cause: state.CauseHeld, Text: "it was held, because " + obstacle}, true
	case c.Back != nil && !c.MaybeWrongCluster():
		return &state.Reason{Cause: state.CauseCollection, Text: fmt.Sprintf("collection %s is back", c.Back)}, false
	case len(confirmed) > 0:
		const format = "collection %s is missing or has another UUID, and the oplog shows no drop or rename"
		return &state.Reason{Cause: state.CauseCollection, Text: fmt.Sprintf(format, confirmed[0])}, c.MaybeWrongCluster()
	}
	return nil, false
}
