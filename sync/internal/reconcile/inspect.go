package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

const (
	// holdRetry is how often a held mapping is tried again, in case a person has acted.
	holdRetry         = 3 * time.Second
	inspectionsAtOnce = 32
)

// missingCollection is a generation's record of one that is gone or another.
type missingCollection struct {
	generation int64
	state.Collection
}

// Inspect has all of a target's collections inspected, before its next copy or publishing.
func (r *Reconciler) Inspect(owner string) { r.memoryOf(owner).inspectionDue = true }

// Changed has a target's collections inspected in the database of one that an event has named.
func (r *Reconciler) Changed(owner string, ns mapping.Namespace) {
	if ns.Collection != "" {
		r.memoryOf(owner).changed[ns] = true
	}
}

// inspectingAll reports whether an inspection of all the target's collections is due or under way.
func (m *targetMemory) inspectingAll() bool {
	return m.inspectionDue || m.inspection != nil && m.inspection.databases == nil
}

// inspected reports whether nothing about a generation's collections is left to look into. A change that an event has
// named does not count, or collections that come and go would keep a copy from ending.
func (m *targetMemory) inspected(generation int64) bool {
	for missing := range m.missing {
		if missing.generation == generation {
			return false
		}
	}
	return !m.inspectingAll()
}

// dropMayFollow reports whether the tail may yet come to the drop of one of the target's missing collections.
func (r *Reconciler) dropMayFollow(memory *targetMemory) bool {
	for _, noticed := range memory.missing {
		if !r.Lane.Passed(noticed) {
			return true
		}
	}
	return false
}

// reviewMissing forgets the missing collections whose drop has been recorded, and has those inspected again for which
// the tail has found none.
func (r *Reconciler) reviewMissing(memory *targetMemory) {
	for missing, noticed := range memory.missing {
		if _, g := r.Catalog.Current().Generation(missing.generation); !stillKnows(g, missing.Collection) {
			delete(memory.missing, missing)
			memory.inspectionDue = memory.inspectionDue || memory.maybeWrongCluster
		} else if g.Gap == nil && r.Lane.Passed(noticed) && !memory.inspectingAll() {
			memory.inspectionDue = true
		}
	}
}

func stillKnows(g *state.Generation, c state.Collection) bool {
	return g != nil && g.Collection(c.Namespace) != nil && *g.Collection(c.Namespace) == c
}

// whyRebuild returns why a target needs a new generation, if it does and this partition is the one to start it.
func (r *Reconciler) whyRebuild(target *state.Target) *state.Reason {
	if target == nil || target.Paused || !r.plans() || r.dropMayFollow(r.memoryOf(target.Owner)) {
		return nil
	}
	return plan.WhyRebuild(target, r.Catalog.Store.Layout())
}

// inspectTargets judges the inspections that have ended, and starts one for each target for which something has
// happened or has come due.
func (r *Reconciler) inspectTargets(ctx context.Context) error {
	r.Lane.InspectUnknownUUIDs()
	running := 0
	var rebuilds []plan.Rebuild
	for _, memory := range r.targets {
		if i := memory.inspection; i != nil && !i.job.running() && i.done {
			memory.inspection = nil
			wrongClusterReason, err := r.judge(i, memory)
			if err != nil {
				return err
			}
			if rebuild, needed := r.rebuildAfter(i, memory, wrongClusterReason); needed {
				rebuilds = append(rebuilds, r.paceRebuild(rebuild))
			}
		} else if i != nil {
			running++
		}
	}
	if err := r.Catalog.RecordRebuilds(rebuilds); err != nil {
		return err
	}
	current := r.Catalog.Current()
	for n := range current.Targets {
		target := &current.Targets[n]
		memory := r.memoryOf(target.Owner)
		if r.reviewMissing(memory); target.Left || memory.inspection != nil || running >= inspectionsAtOnce {
			continue
		}
		needsRebuild := r.whyRebuild(target) != nil
		all := memory.inspectionDue || needsRebuild && time.Now().After(memory.rebuildAt)
		if !all && len(memory.changed) == 0 {
			continue
		}
		i := &inspection{target: target, forRebuild: needsRebuild}
		if !all && !needsRebuild && !memory.maybeWrongCluster {
			for ns := range memory.changed {
				i.databases = append(i.databases, ns.DB)
			}
		}
		memory.inspection, memory.inspectionDue, running = i, false, running+1
		clear(memory.changed)
		i.job = r.Jobs.start(ctx, func(ctx context.Context) error { return i.run(ctx, r.Source, r.Catalog, r.Log) })
	}
	return nil
}

// AwaitInspections comes before a term's first batch, which must not be written if the source is another cluster.
func (r *Reconciler) AwaitInspections(ctx context.Context, wakeup <-chan struct{}) error {
	for {
		if err := r.Reconcile(ctx); err != nil {
			return err
		}
		if !slices.ContainsFunc(r.Catalog.Current().Targets, func(target state.Target) bool {
			return !target.Left && len(target.Generations) > 0 && !r.memoryOf(target.Owner).wasInspected
		}) {
			return nil
		}
		select {
		case <-wakeup:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// judge records what an inspection means for the generations.
func (r *Reconciler) judge(i *inspection, memory *targetMemory) (wrongClusterReason string, _ error) {
	earlier := memory.missing
	if i.databases == nil {
		memory.missing, memory.maybeWrongCluster, memory.wasInspected = map[missingCollection]bson.Timestamp{}, false, true
	}
	for _, found := range i.generations {
		_, latest := r.Catalog.Current().Generation(found.Number)
		var confirmed []mapping.Namespace
		found.Missing = slices.DeleteFunc(found.Missing, func(ns mapping.Namespace) bool {
			return !stillKnows(latest, *found.Collection(ns))
		})
		for _, ns := range found.Missing {
			key := missingCollection{found.Number, *found.Collection(ns)}
			// Only a listing of all can tell whether the cluster is the same.
			if memory.missing[key] = cmp.Or(earlier[key], i.after); i.databases == nil && r.Lane.Passed(memory.missing[key]) {
				confirmed = append(confirmed, ns)
			}
		}
		if i.databases == nil {
			r.Lane.SetMaybeWrongCluster(found.Number, found.MaybeWrongCluster())
			memory.maybeWrongCluster = memory.maybeWrongCluster || found.MaybeWrongCluster()
		}
		gap, freeze := found.DecideGap(confirmed, found.obstacle)
		if wrongClusterReason = ""; gap == nil {
			continue
		}
		if found.MaybeWrongCluster() {
			wrongClusterReason = gap.Text
		}
		if err := r.Catalog.MarkGap(found.Number, *gap, freeze); err != nil {
			return "", err
		}
	}
	return wrongClusterReason, nil
}

func (r *Reconciler) rebuildAfter(i *inspection, memory *targetMemory, wrongClusterReason string) (plan.Rebuild, bool) {
	target := r.Catalog.Current().Target(i.target.Definition.Name)
	rebuild, reason := i.rebuild, r.whyRebuild(target)
	if reason == nil {
		return rebuild, false
	}
	if hold := plan.WrongClusterHold(target, wrongClusterReason); hold != "" {
		rebuild.Hold = hold
	} else if !i.forRebuild || !plan.Equivalent(i.target.Definition, target.Definition) {
		memory.inspectionDue = true
		return rebuild, false
	}
	// The tail has passed what has happened to these since, and the new generation would never hear of it. Its copy lists
	// them again.
	changed := func(c snapshot.Collection) bool { return memory.changed[c.Namespace] }
	rebuild.Listed = slices.DeleteFunc(rebuild.Listed, changed)
	rebuild.Target, rebuild.Reason, rebuild.ListedAt = target, *reason, i.before
	return rebuild, true
}
