package catalog

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/health"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Reporter logs what happens in a catalog. It outlives terms, so that nothing is logged twice.
type Reporter struct {
	monitor *health.Monitor
	// reported is the catalog whose changes have been logged, and holds is by owner.
	reported *state.Catalog
	holds    map[string]reportedHold
}

type reportedHold struct {
	reason string
	at     time.Time
}

// NewReporter logs and counts through a lane's monitor.
func NewReporter(monitor *health.Monitor) *Reporter {
	return &Reporter{monitor: monitor, holds: map[string]reportedHold{}}
}

// Config logs how the catalog differs from a config that has just been adopted.
func (r *Reporter) Config(current *state.Catalog, mappings []mapping.Definition) {
	for _, definition := range mappings {
		differs := plan.Disagreement(current.Target(definition.Name), definition.Name, definition.Fingerprint())
		if differs != "" {
			r.monitor.Log.Warn("following the config of a process that started later", "difference", differs)
		}
	}
	for _, target := range current.Targets {
		if target.Left {
			r.monitor.Log.Info("mapping has left the config; its targets stay as they are until `driftless retire`",
				"mapping", target.Definition.Name)
		}
	}
}

// Changes logs the steps since the catalog was last reported on, whichever partition took them.
func (r *Reporter) Changes(after *state.Catalog) {
	before := cmp.Or(r.reported, after)
	r.reported = after
	targets, generations := map[string]*state.Target{}, map[int64]*state.Generation{}
	for i, target := range before.Targets {
		targets[target.Owner] = &before.Targets[i]
	}
	for _, g := range before.Generations() {
		generations[g.Number] = g
	}
	for i := range after.Targets {
		r.target(cmp.Or(targets[after.Targets[i].Owner], &state.Target{}), &after.Targets[i])
	}
	for _, g := range after.Generations() {
		r.generation(generations[g.Number], g)
	}
}

func (r *Reporter) target(was, target *state.Target) {
	log, name := r.monitor.Log, target.Definition.Name
	// Holds are lifted to be tried afresh, and one that comes straight back is no news.
	held, last := target.Held(), r.holds[target.Owner]
	if held != "" && held != was.Held() && (held != last.reason || time.Since(last.at) > health.LogInterval) {
		r.holds[target.Owner] = reportedHold{reason: held, at: time.Now()}
		log.Error("mapping is held", "mapping", name, "reason", held)
	}
	if awaits := target.Awaits(); awaits != nil && was.Awaits() == nil {
		log.Warn("snapshot waits to be published", "mapping", name, "reason", plan.Advice(name, awaits))
	}
	if before, g := was.Newest(), target.Newest(); before != nil && g != nil && before.Stage < state.Publishing &&
		before.Number != g.Number && g.Stage >= state.Sweeping {
		log.Info("snapshot cancelled, as the mapping is back at the definition that serves", "mapping", name)
	}
	if target.Kept && !was.Kept {
		log.Warn("the collection is gone; serving its last copy until it is back", "mapping", name)
	}
	if target.Paused && !was.Paused {
		log.Info("mapping is paused", "mapping", name)
	} else if was.Paused && !target.Paused {
		log.Info("mapping is resumed", "mapping", name)
	}
	for _, index := range target.Forgotten {
		if !was.Forgets(index) {
			log.Info("an index was deleted, and stays so", "mapping", name, "index", index)
		}
	}
}

// generation takes nil for one that is new.
func (r *Reporter) generation(was, g *state.Generation) {
	log := func() *slog.Logger { return r.monitor.Log.With("mapping", g.Definition.Name, "generation", g.Number) }
	if reason := g.Waiting.Text; reason != "" && (was == nil || was.Waiting.IsZero()) {
		log().Info("waiting for the sink", "reason", reason)
	}
	if was == nil {
		r.monitor.CountSnapshot(g.Reason.Cause)
		log().Info("snapshot started", "cause", g.Reason.Cause, "reason", g.Reason.Text)
		return
	}
	if published := plan.Serves(g) && !plan.Serves(was); published && g.Restores > 0 {
		log().Info("the previous copy serves again")
	} else if published {
		log().Info("snapshot published", "documents", g.Documents(), "took", time.Since(g.StartedAt).Round(time.Millisecond))
	}
	for _, refill := range g.Refills {
		if !slices.ContainsFunc(was.Refills, func(other state.DeletedIndex) bool { return other.ID == refill.ID }) {
			log().Warn("an index was deleted; filling it again", "index", refill.Index)
		}
	}
}
