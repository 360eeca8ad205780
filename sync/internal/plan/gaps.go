package plan

import (
	"fmt"
	"slices"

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

// Compare takes a listing in the order of snapshot.Compare. If that is of some databases only, because the oplog has
// named them, it says nothing against the cluster.
func Compare(g *state.Generation, m *mapping.Mapping, listed []snapshot.Collection, databases []string) (c Comparison) {
	c.SameCluster = databases != nil
	for _, known := range g.Collections {
		if databases != nil && !slices.Contains(databases, known.Namespace.DB) {
			continue
		}
		i, exists := slices.BinarySearchFunc(listed, known.Namespace, func(c snapshot.Collection, ns mapping.Namespace) int {
			return snapshot.Compare(c.Namespace, ns)
		})
		switch {
		case known.Gone() && exists:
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
		return &state.Reason{Cause: state.CauseHeld, Text: "syncing had stopped, because " + obstacle}, true
	case c.Back != nil && !c.MaybeWrongCluster():
		return &state.Reason{Cause: state.CauseCollection, Text: fmt.Sprintf("collection %s is back", c.Back)}, false
	case len(confirmed) > 0:
		const format = "collection %s is missing or has another UUID, and the oplog shows no drop or rename"
		return &state.Reason{Cause: state.CauseCollection, Text: fmt.Sprintf(format, confirmed[0])}, c.MaybeWrongCluster()
	}
	return nil, false
}
