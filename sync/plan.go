package sync

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// The causes for which a generation is started. They are the values of a metric's label.
const (
	causeFirst          = "first_snapshot"
	causeRequested      = "requested"
	causeMappingChanged = "mapping_changed"
	causePartitions     = "partitions_changed"
	causeHistoryLost    = "history_lost"
	causeSinkLost       = "sink_lost_data"
	causeCollection     = "collection_replaced"
	causeMissingImage   = "missing_image"
	causeHeld           = "was_held"
)

func (t *term) whyRebuild(target *state.Target) *state.Reason {
	return whyRebuild(target, t.lease.Layout())
}

// whyRebuild returns why the target needs a new generation, or nil. Every reason leads to the same work.
func whyRebuild(target *state.Target, layout int64) *state.Reason {
	switch newest := target.Newest(); {
	case target.Left:
		return nil
	case newest == nil:
		return &state.Reason{Cause: causeFirst, Text: "the mapping is new"}
	case target.Requested != nil:
		return &state.Reason{Cause: causeRequested, Text: "resnapshot was run"}
	case newest.Definition.Name != target.Definition.Name:
		return &state.Reason{Cause: causeMappingChanged, Text: "the mapping was renamed from " + newest.Definition.Name}
	case !equivalent(newest.Definition, target.Definition):
		return &state.Reason{Cause: causeMappingChanged, Text: "the mapping has changed"}
	case newest.Layout != layout:
		return &state.Reason{Cause: causePartitions, Text: "the number of partitions has changed"}
	default:
		return newest.Gap
	}
}

// plan starts the generation that a target needs, or records why it does not.
func (t *term) plan(
	ctx context.Context, target *state.Target, m *mapping.Mapping,
	listed []snapshot.Collection, listedAt bson.Timestamp, stranger string,
) error {
	name, confirmed := target.Definition.Name, target.Requested != nil
	reason := t.whyRebuild(target)
	var hold string
	if stranger != "" && !confirmed {
		hold = fmt.Sprintf("%s: source.uri may point at another cluster, or the source was restored. If it is the right "+
			"one, confirm that with `driftless resnapshot %s`", stranger, name)
	} else {
		if t.service.opts.EnableImages {
			if err := t.enableImages(ctx, listed); err != nil {
				return err
			}
		}
		var err error
		if hold, err = t.service.obstacle(ctx, m, listed); err != nil {
			return err
		}
	}
	kept := hold == "" && !confirmed && keeps(target, listed)

	retryAt := time.Now().Add(holdRetry)
	if hold == "" && !kept {
		retryAt = time.Time{}
		if !confirmed {
			retryAt = t.lane.paceOf(target.Owner).next()
		}
	}
	t.reviewOf(target.Owner).retryAt = retryAt
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		latest := catalog.Target(name)
		// Another partition may have brought another definition meanwhile, which needs a listing of its own.
		if latest == nil || latest.Left || !equivalent(latest.Definition, target.Definition) {
			return
		}
		if latest.Hold, latest.Kept = hold, kept; hold != "" {
			latest.Requested = nil
			if newest := latest.Newest(); newest != nil && confirmed {
				newest.MarkGap(*reason)
			}
		}
		if retryAt.IsZero() {
			catalog.LastGeneration++
			generation := state.Generation{
				Number: catalog.LastGeneration, Definition: latest.Definition, Layout: t.lease.Layout(),
				Reason: *reason, StartedAt: state.Now(), Listed: listedAt,
			}
			learnAll(&generation, listed)
			supersede(latest, generation)
		}
	})
}

// keeps reports whether a rebuild would throw away a last copy that on_drop says to keep, for nothing in return.
func keeps(target *state.Target, listed []snapshot.Collection) bool {
	published := target.Published()
	return target.Definition.KeepOnDrop && published != nil && !published.Wiped && published.HasDropped() &&
		!slices.ContainsFunc(listed, func(c snapshot.Collection) bool { return c.Source })
}

// supersede adds a generation in place of the one being built, whose permits it inherits.
func supersede(target *state.Target, generation state.Generation) {
	if newest := target.Newest(); newest != nil && newest.Stage < state.Publishing {
		generation.Permits = newest.Permits
		target.Generations = target.Generations[:len(target.Generations)-1]
	}
	if target.Requested != nil {
		generation.Permits, target.Requested = *target.Requested, nil
	}
	target.Generations = append(target.Generations, generation)
}

const (
	maxRebuildBackoff = 30 * time.Second
	// rebuildsForgotten is the time without a rebuild after which the next one starts at once.
	rebuildsForgotten = 2 * maxRebuildBackoff
)

// rebuildPace keeps a sink that loses its data again and again from costing the source one copy after another.
type rebuildPace struct {
	backoff          *retry.Backoff
	lastAt, earliest time.Time
}

func (l *lane) paceOf(owner string) *rebuildPace {
	if l.rebuilds[owner] == nil {
		l.rebuilds[owner] = &rebuildPace{backoff: retry.NewBackoff(maxRebuildBackoff)}
	}
	return l.rebuilds[owner]
}

// next returns the time to wait for, or zero if a rebuild may start now, which it then counts.
func (p *rebuildPace) next() time.Time {
	now := time.Now()
	if now.Before(p.earliest) {
		return p.earliest
	}
	if now.Sub(p.lastAt) > rebuildsForgotten {
		p.backoff.Reset()
	}
	p.lastAt, p.earliest = now, now.Add(p.backoff.Next())
	return time.Time{}
}
