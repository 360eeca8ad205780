package sync

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// holdRetry is how often a held mapping is tried again, in case a person has acted.
const holdRetry = 3 * time.Second

// review is what a term remembers of comparing one target with the source's collections.
type review struct {
	due bool
	// retryAt is when to try again to start a generation that could not be started.
	retryAt time.Time
	// doubts has, for each known collection that is missing or another, the time at which that was noticed. If the
	// tail gets that far without a drop or rename, the source is not what it was.
	doubts map[doubt]bson.Timestamp
}

type doubt struct {
	generation int64
	ns         mapping.Namespace
}

func (t *term) reviewOf(owner string) *review {
	if t.reviews[owner] == nil {
		t.reviews[owner] = &review{due: true}
	}
	return t.reviews[owner]
}

// suspects reports whether something about a generation's collections is yet to be looked into.
func (r *review) suspects(generation int64) bool {
	for d := range r.doubts {
		if d.generation == generation {
			return true
		}
	}
	return r.due
}

// doubting reports whether the tail has yet to reach the time of one of the review's doubts.
func (t *term) doubting(r *review) bool {
	for _, noticed := range r.doubts {
		if !t.caughtUpTo(noticed) {
			return true
		}
	}
	return false
}

// reviewTargets reviews each target for which something has happened or has come due.
func (t *term) reviewTargets(ctx context.Context) error {
	for _, r := range *t.replicas.Load() {
		if r.puzzled.Swap(false) {
			t.reviewOf(r.generation.Owner).due = true
		}
	}
	for _, target := range t.catalog.Load().Targets {
		r := t.reviewOf(target.Owner)
		wanted := t.partition == 0 && t.whyRebuild(&target) != nil && time.Now().After(r.retryAt)
		if target.Left || !r.due && (!wanted || t.doubting(r)) && !t.doubtRipe(&target, r) {
			continue
		}
		if err := t.review(ctx, &target, r); err != nil {
			return fmt.Errorf("reviewing mapping %s: %w", target.Definition.Name, err)
		}
	}
	return nil
}

// doubtRipe reports whether the tail has passed a doubt that has not been acted on.
func (t *term) doubtRipe(target *state.Target, r *review) bool {
	for d, noticed := range r.doubts {
		i := slices.Index(target.Numbers(), d.generation)
		if t.caughtUpTo(noticed) && (i < 0 || target.Generations[i].Gap == nil) {
			return true
		}
	}
	return false
}

// review compares the target's generations with the collections that exist now, and then, in partition 0, starts a new
// generation if one is needed and can be built.
func (t *term) review(ctx context.Context, target *state.Target, r *review) error {
	r.due = false
	listedAt, err := t.service.primary.Now(ctx)
	if err != nil {
		return err
	}
	listings := map[*mapping.Mapping][]snapshot.Collection{}
	list := func(definition mapping.Definition) (m *mapping.Mapping, listed []snapshot.Collection, err error) {
		if m, err = t.compile(definition); err != nil {
			return nil, nil, err
		}
		listed, found := listings[m]
		if !found {
			listed, err = t.service.collections(ctx, m)
			listings[m] = listed
		}
		return m, listed, err
	}

	doubts := map[doubt]bson.Timestamp{}
	var stranger string
	for i := range target.Generations {
		generation := &target.Generations[i]
		m, listed, err := list(generation.Definition)
		if err != nil {
			return err
		}
		if !t.hasShare(m) {
			continue
		}
		found := compare(generation, m, listed)
		if len(found.unexplained) > 0 {
			// The listing may have shown a drop that came after listedAt.
			now, err := t.service.primary.Now(ctx)
			if err != nil {
				return err
			}
			for _, ns := range found.unexplained {
				key := doubt{generation.Number, ns}
				if doubts[key] = r.doubts[key]; doubts[key].IsZero() {
					doubts[key] = now
				}
			}
		}
		if stranger, err = t.judge(ctx, generation, m, listed, found, doubts); err != nil {
			return err
		}
	}
	r.doubts = doubts

	target = t.catalog.Load().Target(target.Definition.Name)
	if t.partition != 0 || target == nil || t.whyRebuild(target) == nil || t.doubting(r) {
		return nil
	}
	m, listed, err := list(target.Definition)
	if err != nil {
		return err
	}
	return t.plan(ctx, target, m, listed, listedAt, stranger)
}

// comparison is how the source's collections differ from those that a generation knows.
type comparison struct {
	// unexplained holds the known collections that are missing or have another UUID, though no drop was seen.
	unexplained []mapping.Namespace
	// back is a dropped collection that exists again.
	back *mapping.Namespace
	// familiar is set if a known source collection is still there, which proves that the cluster is the same.
	familiar bool
}

func (c comparison) estranged() bool { return len(c.unexplained) > 0 && !c.familiar }

func compare(g *state.Generation, m *mapping.Mapping, listed []snapshot.Collection) (c comparison) {
	for _, known := range g.Collections {
		i, exists := slices.BinarySearchFunc(listed, known.Namespace, func(c snapshot.Collection, ns mapping.Namespace) int {
			return snapshot.Compare(c.Namespace, ns)
		})
		switch {
		case known.Dropped && exists:
			c.back = &known.Namespace
		case known.Dropped:
		case exists && listed[i].UUID == known.UUID:
			c.familiar = c.familiar || listed[i].Source
		case m.Matches(known.Namespace) || slices.ContainsFunc(listed, func(c snapshot.Collection) bool {
			// A joined collection is listed, and matters, only beside a source.
			return c.Namespace.DB == known.Namespace.DB
		}):
			c.unexplained = append(c.unexplained, known.Namespace)
		}
	}
	return c
}

// judge records what a comparison means for a generation. If the source looks like another cluster, it says so.
func (t *term) judge(
	ctx context.Context, g *state.Generation, m *mapping.Mapping, listed []snapshot.Collection,
	found comparison, doubts map[doubt]bson.Timestamp,
) (stranger string, err error) {
	if r := t.replica(g.Number); r != nil {
		r.estranged = found.estranged()
		r.collations.Store(collationsOf(listed))
	}
	var gap *state.Reason
	freeze := false
	for _, ns := range found.unexplained {
		if t.caughtUpTo(doubts[doubt{g.Number, ns}]) {
			gap = &state.Reason{Cause: causeCollection, Text: fmt.Sprintf(
				"collection %s is missing or has another UUID, and the oplog shows no drop or rename", ns)}
			if freeze = found.estranged(); freeze {
				stranger = gap.Text
			}
			break
		}
	}
	if !found.estranged() {
		if t.service.opts.EnableImages {
			if err := t.enableImages(ctx, listed); err != nil {
				return "", err
			}
		}
		obstacle, err := t.service.obstacle(ctx, m, listed)
		if err != nil {
			return "", err
		}
		if obstacle != "" {
			gap, freeze = &state.Reason{Cause: causeHeld, Text: "it was held, because " + obstacle}, true
		} else if found.back != nil {
			gap = &state.Reason{Cause: causeCollection, Text: fmt.Sprintf("collection %s is back", found.back)}
		}
	}
	if gap == nil || g.Gap != nil && (g.Frozen || !freeze) {
		return stranger, nil
	}
	return stranger, t.updateGeneration(ctx, g.Number, func(g *state.Generation) {
		g.MarkGap(*gap)
		g.Frozen = g.Frozen || freeze
	})
}

func collationsOf(listed []snapshot.Collection) *map[mapping.Namespace]bson.Raw {
	collations := map[mapping.Namespace]bson.Raw{}
	for _, c := range listed {
		if c.Collation != nil {
			collations[c.Namespace] = c.Collation
		}
	}
	return &collations
}
