package catalog

import (
	"cmp"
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
	for _, target := range after.Targets {
		log := r.monitor.Log.With("mapping", target.Definition.Name)
		was := cmp.Or(before.Target(target.Definition.Name), &state.Target{})
		// Holds are lifted to be tried afresh, and one that comes straight back is no news.
		held, last := target.Held(), r.holds[target.Owner]
		if held != "" && held != was.Held() && (held != last.reason || time.Since(last.at) > health.LogInterval) {
			r.holds[target.Owner] = reportedHold{reason: held, at: time.Now()}
			log.Error("mapping is held", "reason", held)
		}
		if target.Kept && !was.Kept {
			log.Warn("the collection is gone; serving its last copy until it is back")
		}
		for _, generation := range target.Generations {
			log := log.With("generation", generation.Number)
			_, earlier := before.Generation(generation.Number)
			if reason := generation.Waiting.Text; reason != "" && (earlier == nil || earlier.Waiting.IsZero()) {
				log.Info("waiting for the sink", "reason", reason)
			}
			if earlier == nil {
				r.monitor.CountSnapshot(generation.Reason.Cause)
				log.Info("snapshot started", "cause", generation.Reason.Cause, "reason", generation.Reason.Text)
			} else if plan.Serves(&generation) && !plan.Serves(earlier) {
				log.Info("snapshot published", "documents", generation.Documents(),
					"took", time.Since(generation.StartedAt).Round(time.Millisecond))
			}
		}
	}
}
