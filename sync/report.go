package sync

import (
	"cmp"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

// reportConfig logs, once in the life of a process, what in the catalog a person should know of.
func (t *term) reportConfig() {
	if !t.candidate.role.adoptAll {
		return
	}
	catalog := t.catalog.Load()
	for _, definition := range t.lane.Mappings {
		differs := disagreement(catalog.Target(definition.Name), definition.Name, definition.Fingerprint())
		if differs != "" {
			t.lane.log.Warn("following the config of a process that started later", "difference", differs)
		}
	}
	for _, target := range catalog.Targets {
		if target.Left {
			t.lane.log.Info("mapping has left the config; its targets stay as they are until `driftless retire`",
				"mapping", target.Definition.Name)
		}
	}
}

type reportedHold struct {
	reason string
	at     time.Time
}

// reportChanges logs the steps since the catalog was last reported on, whichever partition took them.
func (l *lane) reportChanges(after *state.Catalog) {
	before := cmp.Or(l.reported, after)
	l.reported = after
	for _, target := range after.Targets {
		log := l.log.With("mapping", target.Definition.Name)
		var was state.Target
		if found := before.Target(target.Definition.Name); found != nil {
			was = *found
		}
		// Holds are lifted to be tried afresh, and one that comes straight back is no news.
		held, last := target.Held(), l.reportedHolds[target.Owner]
		if held != "" && held != was.Held() && (held != last.reason || time.Since(last.at) > logInterval) {
			l.reportedHolds[target.Owner] = reportedHold{reason: held, at: time.Now()}
			log.Error("mapping is held", "reason", held)
		}
		if target.Kept && !was.Kept {
			log.Warn("the collection is gone; serving its last copy until it is back")
		}
		for _, generation := range target.Generations {
			log := log.With("generation", generation.Number)
			_, earlier := before.Generation(generation.Number)
			if earlier == nil {
				l.monitor.startedSnapshot(generation.Reason.Cause)
				log.Info("snapshot started", "cause", generation.Reason.Cause, "reason", generation.Reason.Text)
			} else if generation.Stage == state.Serving && earlier.Stage != state.Serving {
				log.Info("snapshot published", "documents", generation.Documents(),
					"took", time.Since(generation.StartedAt).Round(time.Millisecond))
			}
		}
	}
}
