package tail

import (
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// untilNameIsFreed returns the first events, up to a document's that follows a drop or a rename. Those are recorded
// after the documents before them, and the next document may be of another collection with the same name.
func untilNameIsFreed(events []changestream.Event) []changestream.Event {
	freed := false
	for i := range events {
		if freed && events[i].ChangesDocument() {
			return events[:i]
		}
		freed = freed || events[i].Kind == changestream.Dropped || events[i].Kind == changestream.Renamed
	}
	return events
}

// learnCollections records the collections that first show up in these events. They need no copy, since the tail has
// seen all their documents.
func (t *Tail) learnCollections(all []*apply.Generation, events []changestream.Event) error {
	found := map[int64][]state.Collection{}
	for _, g := range all {
		for _, collection := range g.NewCollections(events) {
			found[g.InSink.Number] = append(found[g.InSink.Number], collection)
			t.Changed(g.InSink.Owner, collection.Namespace)
		}
	}
	if len(found) == 0 {
		return nil
	}
	return t.Catalog.LearnCollections(found)
}

// noteCollectionEvents records drops and renames, and has the collections inspected that have changed.
func (t *Tail) noteCollectionEvents(events []changestream.Event) error {
	synced := func(ns mapping.Namespace) mapping.Namespace {
		if t.Source.IsState(ns) {
			return mapping.Namespace{}
		}
		return ns
	}
	var drops []plan.Drop
	for i := range events {
		switch e := &events[i]; e.Kind {
		case changestream.Unknown:
			t.Monitor.UnknownEvents.Add(1)
		case changestream.Dropped, changestream.Renamed, changestream.Altered:
			drop := plan.Drop{
				Time: e.Time, Namespace: synced(e.Namespace), To: synced(e.To), UUID: e.UUID,
				Replaces: e.Replaced != snapshot.UUID{},
			}
			if t.inspectConcerned(drop) && e.Kind != changestream.Altered {
				drops = append(drops, drop)
			}
		}
	}
	if len(drops) == 0 {
		return nil
	}
	if err := t.Catalog.RecordDrops(drops); err != nil {
		return err
	}
	for _, g := range t.generations {
		for _, drop := range drops {
			t.addJobs(g, drop)
		}
	}
	return nil
}

// addJobs follows a drop that has been recorded. What came before Since is the copy's.
func (t *Tail) addJobs(g *apply.Generation, drop plan.Drop) {
	record := g.Record.Load()
	if record.Gap != nil || record.Target.Definition.KeepOnDrop || !drop.Time.After(g.Since) {
		return
	}
	add := func(kind state.JobKind, ns mapping.Namespace) {
		t.Checkpoints.Progress.AddJob(state.Job{
			Generation: g.InSink.Number, Kind: kind, Collection: ns, From: drop.Time, Until: drop.Time, Since: t.currentAt(),
		})
	}
	if drop.Ends(record.Generation, g.Mapping) {
		add(state.Purge, drop.Namespace)
	}
	if drop.Brings(record.Generation, g.Mapping) {
		add(state.Fill, drop.To)
	}
}

func (t *Tail) inspectConcerned(drop plan.Drop) (some bool) {
	for _, target := range t.Catalog.Current().Targets {
		for _, definition := range target.Definitions() {
			if m, err := t.Catalog.Compile(definition); err == nil && drop.MayConcern(m) {
				t.Changed(target.Owner, drop.Namespace)
				t.Changed(target.Owner, drop.To)
				some = true
			}
		}
	}
	return some
}
