package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// holdRetry is how often a held mapping is tried again, in case a person has acted.
const holdRetry = 3 * time.Second

type missingCollection struct {
	generation int64
	ns         mapping.Namespace
}

// Inspect has a target's collections inspected at the next Reconcile.
func (r *Reconciler) Inspect(owner string) { r.memoryOf(owner).inspectionDue = true }

// inspected reports whether nothing about a generation's collections is left to look into.
func (m *targetMemory) inspected(generation int64) bool {
	for missing := range m.missing {
		if missing.generation == generation {
			return false
		}
	}
	return !m.inspectionDue
}

// dropMayFollow reports whether the tail may yet come to the drop of one of the target's missing collections.
func (r *Reconciler) dropMayFollow(memory *targetMemory) bool {
	for missing, noticed := range memory.missing {
		if !r.Lane.Reached(missing.generation, noticed) {
			return true
		}
	}
	return false
}

// missingConfirmed reports whether the tail has found no drop for a missing collection, and that is not yet recorded.
func (r *Reconciler) missingConfirmed(memory *targetMemory) bool {
	for missing, noticed := range memory.missing {
		_, g := r.Catalog.Current().Generation(missing.generation)
		if r.Lane.Reached(missing.generation, noticed) && (g == nil || g.Gap == nil) {
			return true
		}
	}
	return false
}

// whyRebuild returns why a target needs a new generation, if it does and this partition is the one to start it.
func (r *Reconciler) whyRebuild(target *state.Target) *state.Reason {
	if target == nil || !r.plans() || r.dropMayFollow(r.memoryOf(target.Owner)) {
		return nil
	}
	return plan.WhyRebuild(target, r.Catalog.Store.Layout())
}

// inspectTargets inspects each target for which something has happened or has come due.
func (r *Reconciler) inspectTargets(ctx context.Context) error {
	r.Lane.InspectUnknownUUIDs()
	for _, target := range r.Catalog.Current().Targets {
		memory := r.memoryOf(target.Owner)
		rebuildDue := r.whyRebuild(&target) != nil && time.Now().After(memory.rebuildAt)
		if target.Left || !memory.inspectionDue && !rebuildDue && !r.missingConfirmed(memory) {
			continue
		}
		if err := r.inspect(ctx, &target, memory); err != nil {
			return fmt.Errorf("reviewing mapping %s: %w", target.Definition.Name, err)
		}
	}
	return nil
}

// inspect compares the target's generations with the collections that exist now, and then starts a new generation if
// one is needed and can be built.
func (r *Reconciler) inspect(ctx context.Context, target *state.Target, memory *targetMemory) error {
	listedAt, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}
	listings := map[*mapping.Mapping][]snapshot.Collection{}
	list := func(definition mapping.Definition) (m *mapping.Mapping, listed []snapshot.Collection, err error) {
		if m, err = r.Catalog.Compile(definition); err != nil {
			return nil, nil, err
		}
		listed, found := listings[m]
		if !found {
			listed, err = r.Source.Collections(ctx, m)
			listings[m] = listed
		}
		return m, listed, err
	}

	earlier := memory.missing
	memory.inspectionDue, memory.missing = false, map[missingCollection]bson.Timestamp{}
	var wrongClusterReason string
	for _, g := range target.Generations {
		m, listed, err := list(g.Definition)
		if err == nil && r.Catalog.HasShare(m) {
			wrongClusterReason, err = r.inspectGeneration(ctx, &g, m, listed, earlier, memory.missing)
		}
		if err != nil {
			return err
		}
	}

	target = r.Catalog.Current().Target(target.Definition.Name)
	reason := r.whyRebuild(target)
	if reason == nil {
		return nil
	}
	m, listed, err := list(target.Definition)
	hold := plan.WrongClusterHold(target, wrongClusterReason)
	if err == nil && hold == "" {
		hold, err = r.Source.Prepare(ctx, m, listed, r.Log)
	}
	if err != nil {
		return err
	}
	return r.rebuild(ctx, plan.Rebuild{Target: target, Reason: *reason, Listed: listed, ListedAt: listedAt, Hold: hold})
}

// inspectGeneration records what a listing means for a generation, and adds its missing collections to missing, with
// their times from earlier if they were missing then. If the source looks like another cluster, it says why.
func (r *Reconciler) inspectGeneration(
	ctx context.Context, g *state.Generation, m *mapping.Mapping, listed []snapshot.Collection,
	earlier, missing map[missingCollection]bson.Timestamp,
) (wrongClusterReason string, err error) {
	found := plan.Compare(g, m, listed)
	r.Lane.SetCollectionFacts(g.Number, listed, found.MaybeWrongCluster())
	var now bson.Timestamp
	if len(found.Missing) > 0 {
		// The listing may have shown a drop that came after the inspection began.
		now, err = r.Source.Now(ctx)
	}
	var obstacle string
	if err == nil && !found.MaybeWrongCluster() {
		obstacle, err = r.Source.Prepare(ctx, m, listed, r.Log)
	}
	if err != nil {
		return "", err
	}
	var confirmed []mapping.Namespace
	for _, ns := range found.Missing {
		key := missingCollection{g.Number, ns}
		if missing[key] = cmp.Or(earlier[key], now); r.Lane.Reached(g.Number, missing[key]) {
			confirmed = append(confirmed, ns)
		}
	}
	gap, freeze := found.DecideGap(confirmed, obstacle)
	if gap == nil {
		return "", nil
	}
	if found.MaybeWrongCluster() {
		wrongClusterReason = gap.Text
	}
	return wrongClusterReason, r.Catalog.MarkGap(ctx, g.Number, *gap, freeze)
}
