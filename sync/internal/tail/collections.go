package tail

import (
	"context"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// learnCollections records the collections that first show up in these events. They need no copy, since the tail has
// seen all their documents.
func (t *Tail) learnCollections(ctx context.Context, all []*apply.Generation, events []changestream.Event) error {
	found := map[int64][]snapshot.Collection{}
	for _, g := range all {
		if collections := g.NewCollections(events); len(collections) > 0 {
			found[g.InSink.Number] = collections
			t.Inspect(g.InSink.Owner)
		}
	}
	if len(found) == 0 {
		return nil
	}
	return t.Catalog.LearnCollections(ctx, found)
}

// noteCollectionEvents records drops and renames, and has the targets inspected whose collections have changed.
func (t *Tail) noteCollectionEvents(ctx context.Context, events []changestream.Event) error {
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
			drop := plan.Drop{Time: e.Time, Namespace: synced(e.Namespace), To: synced(e.To), UUID: e.UUID}
			if t.inspectConcerned(drop) && e.Kind != changestream.Altered {
				drops = append(drops, drop)
			}
		}
	}
	if len(drops) == 0 {
		return nil
	}
	return t.Catalog.RecordDrops(ctx, drops)
}

func (t *Tail) inspectConcerned(drop plan.Drop) (some bool) {
	for _, target := range t.Catalog.Current().Targets {
		for _, definition := range target.Definitions() {
			if m, err := t.Catalog.Compile(definition); err == nil && drop.MayConcern(m) {
				t.Inspect(target.Owner)
				some = true
			}
		}
	}
	return some
}
