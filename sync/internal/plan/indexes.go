package plan

import (
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

// MarkWiped gives up a generation whose data the sink has lost.
func MarkWiped(g *state.Generation) {
	g.MarkGap(state.Reason{Cause: state.CauseSinkLost, Text: "its data was deleted or restored in the sink"})
	g.Wiped, g.Frozen = true, true
}

// RecordDeleted notes that an index is to be filled again or to stay deleted.
func RecordDeleted(catalog *state.Catalog, deleted sinks.IndexFinding) {
	target, g := catalog.Generation(deleted.Generation)
	switch {
	case g == nil || target.Forgets(deleted.Name):
	case g.Gap != nil, g.IsPrevious():
		// After a restore of the sink, an index can be absent though nobody deleted it.
		MarkWiped(g)
	case target.Definition.ForgetDeletedIndexes:
		at, _ := slices.BinarySearch(target.Forgotten, deleted.Name)
		target.Forgotten = slices.Insert(target.Forgotten, at, deleted.Name)
		for i := range target.Generations {
			if other := &target.Generations[i]; other != g {
				other.MarkGap(state.Reason{Cause: state.CauseMappingChanged, Text: "the index " + deleted.Name + " was deleted"})
			}
		}
	case !slices.ContainsFunc(g.Refills, func(r state.DeletedIndex) bool { return r.ID == deleted.ID }):
		g.Refills = append(g.Refills, state.DeletedIndex{Index: deleted.Name, ID: deleted.ID})
	}
}

// FinishRefill records that a partition, of so many that write to the generation, has done its share of a refill.
func FinishRefill(g *state.Generation, id string, partition, partitions int) {
	for i, r := range g.Refills {
		if r.ID == id && !slices.Contains(r.Done, partition) {
			g.Refills[i].Done = append(slices.Clip(r.Done), partition)
		}
	}
	g.Refills = slices.DeleteFunc(g.Refills, func(r state.DeletedIndex) bool { return len(r.Done) >= partitions })
}
