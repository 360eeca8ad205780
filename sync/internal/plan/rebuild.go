// Package plan holds the rules for what to rebuild, hold or do next. Facts go in and a decision comes out: it has no
// context, clock or I/O. A function that takes a catalog or a part of one may change it, and may run several times.
package plan

import (
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
)

// MappingChanged is the text of the reason for a rebuild by another definition.
const MappingChanged = "the mapping has changed"

// WhyRebuild returns why the target needs a new generation, or nil. Every reason leads to the same work.
func WhyRebuild(target *state.Target, layout int64) *state.Reason {
	switch newest := target.Newest(); {
	case target.Left:
		return nil
	case newest == nil:
		return &state.Reason{Cause: state.CauseFirst, Text: "the mapping is new"}
	case target.Requested != nil:
		return &state.Reason{Cause: state.CauseRequested, Text: "resnapshot was run"}
	case newest.Definition.Name != target.Definition.Name:
		return &state.Reason{Cause: state.CauseMappingChanged, Text: "the mapping was renamed from " + newest.Definition.Name}
	case !Equivalent(newest.Definition, target.Definition):
		return &state.Reason{Cause: state.CauseMappingChanged, Text: MappingChanged}
	case newest.Layout != layout:
		return &state.Reason{Cause: state.CausePartitions, Text: "the number of partitions has changed"}
	default:
		return newest.Gap
	}
}

// Unfinished reports whether waiting will change anything about a target, which may be nil.
func Unfinished(target *state.Target, layout int64) bool {
	if target == nil || target.Left || target.Paused || target.Kept && target.Requested == nil {
		return false
	}
	if target.Hold != "" {
		return target.Requested != nil
	}
	return WhyRebuild(target, layout) != nil ||
		target.Held() == "" && target.Awaits() == nil && !Serves(target.Newest())
}

// Serves reports whether nothing is left to do for a generation, but for a sweep that the sink puts off.
func Serves(g *state.Generation) bool {
	return g.Stage == state.Serving || g.Stage == state.Sweeping && !g.Waiting.IsZero()
}

// WrongClusterHold returns the hold for a target whose source may be another cluster, unless a person has confirmed it.
func WrongClusterHold(target *state.Target, reason string) string {
	if reason == "" || target.Requested != nil {
		return ""
	}
	return fmt.Sprintf("%s: source.uri may point at another cluster, or the source was restored. If it is the right "+
		"one, confirm that with `driftless resnapshot %s`", reason, target.Definition.Name)
}

// Rebuild is what is known about a target that needs a new generation.
type Rebuild struct {
	Target *state.Target
	Reason state.Reason
	// Listed holds the collections that the target's definition reads, as they were after ListedAt.
	Listed   []snapshot.Collection
	ListedAt bson.Timestamp
	// Hold says why no generation can be built.
	Hold string
	// StartedAt is zero if it may not start yet.
	StartedAt time.Time
}

// Keeps reports whether a rebuild would throw away a last copy that on_drop says to keep, for nothing in return.
func (r Rebuild) Keeps() bool {
	published := r.Target.Published()
	return r.Hold == "" && r.Target.Requested == nil && r.Target.Definition.KeepOnDrop &&
		published != nil && !published.Wiped && published.HasDropped() &&
		!slices.ContainsFunc(r.Listed, func(c snapshot.Collection) bool { return c.Source })
}

// Record notes why the target waits, or adds its generation. staged is as in Config.
func (r Rebuild) Record(catalog *state.Catalog, staged bool) {
	target := catalog.Target(r.Target.Definition.Name)
	// Another partition may have brought another definition meanwhile, which needs a listing of its own.
	if target == nil || target.Left || target.Paused || !Equivalent(target.Definition, r.Target.Definition) {
		return
	}
	if target.Hold, target.Kept = r.Hold, r.Keeps(); r.Hold != "" {
		target.Requested = nil
		if newest := target.Newest(); newest != nil && r.Target.Requested != nil {
			newest.MarkGap(r.Reason)
		}
	}
	if r.StartedAt.IsZero() {
		return
	}
	catalog.LastGeneration++
	generation := state.Generation{
		Number: catalog.LastGeneration, Definition: target.Definition, Layout: catalog.Layout,
		Reason: r.Reason, StartedAt: r.StartedAt, Listed: r.ListedAt,
	}
	generation.LearnAll(r.Listed, r.ListedAt)
	// It takes the place, and the permits, of one that is still being built.
	if newest := target.Newest(); newest != nil && newest.Stage < state.Publishing {
		generation.Permits = newest.Permits
		generation.Permits.Publish = newest.Permits.Publish && Equivalent(newest.Definition, target.Definition)
		if serving := Replaced(target, newest); !staged && serving != nil && newest.Stage == state.Copying {
			// Its own writes lose to what the changed mapping has left, which nothing updates any more.
			serving.MarkGap(state.Reason{Cause: r.Reason.Cause, Text: "a copy that was given up has overwritten keys"})
		}
		target.Generations = target.Generations[:len(target.Generations)-1]
	}
	if target.Requested != nil {
		generation.Permits, target.Requested = *target.Requested, nil
	}
	target.Generations = append(target.Generations, generation)
}
