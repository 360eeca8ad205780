package sync

import (
	"context"
	"fmt"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// collections lists what a mapping reads now. The state is never part of that.
func (s *Service) collections(ctx context.Context, m *mapping.Mapping) ([]snapshot.Collection, error) {
	listed, err := s.primary.Collections(ctx, m)
	return slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return s.store.Owns(c.Namespace) }), err
}

func learnAll(g *state.Generation, listed []snapshot.Collection) {
	for _, c := range listed {
		if c.Watchable() {
			g.Learn(c.Namespace, c.UUID)
		}
	}
}

// learnCollections records the collections that first show up in these events. They need no copy, since the tail has
// seen all their documents.
func (t *term) learnCollections(ctx context.Context, replicas []*replica, events []event) error {
	type sighting struct {
		generation int64
		ns         mapping.Namespace
	}
	sightings := map[sighting]snapshot.UUID{}
	for _, r := range replicas {
		var last mapping.Namespace
		for i := range events {
			e := &events[i]
			if r.estranged || e.ns == last || !e.changesDocument() || !e.time.After(r.since) || e.uuid == (snapshot.UUID{}) {
				continue
			}
			last = e.ns
			key := sighting{r.generation.Number, e.ns}
			route := r.routeOf(e.ns, t.service.store.Owns)
			if _, seen := sightings[key]; !seen && route.known == nil && (route.source || len(route.joins) > 0) {
				sightings[key] = e.uuid
				t.reviewOf(r.generation.Owner).due = true
			}
		}
	}
	if len(sightings) == 0 {
		return nil
	}
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		for key, uuid := range sightings {
			if _, generation := catalog.Generation(key.generation); generation != nil {
				generation.Learn(key.ns, uuid)
			}
		}
	})
}

// noteCollectionEvents records what drops and renames mean for each generation, and has the targets reviewed whose
// collections came, went or changed.
func (t *term) noteCollectionEvents(ctx context.Context, events []event) error {
	var endings []*event
	for i := range events {
		e := &events[i]
		if e.kind == unknown {
			t.lane.monitor.unknownEvents.Add(1)
		}
		if e.kind != dropped && e.kind != renamed && e.kind != altered {
			continue
		}
		concerned := false
		for _, target := range t.catalog.Load().Targets {
			if !target.Left && t.concerns(&target, e) {
				t.reviewOf(target.Owner).due, concerned = true, true
				t.wake()
			}
		}
		if concerned && e.kind != altered {
			endings = append(endings, e)
		}
	}
	if len(endings) == 0 {
		return nil
	}
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		for i := range catalog.Targets {
			target := &catalog.Targets[i]
			for j := range target.Generations {
				generation := &target.Generations[j]
				m, err := t.compile(generation.Definition)
				for _, e := range endings {
					if err == nil && e.time.After(generation.Listed) {
						t.noteEnding(target, generation, m, e)
					}
				}
			}
		}
	})
}

// concerns goes by names alone, so it may say yes too often.
func (t *term) concerns(target *state.Target, e *event) bool {
	reads := func(definition mapping.Definition) bool {
		m, err := t.compile(definition)
		return err == nil && slices.ContainsFunc([]mapping.Namespace{e.ns, e.to}, func(ns mapping.Namespace) bool {
			return ns.Collection != "" && !t.service.store.Owns(ns) && (m.Matches(ns) || looksUp(m, ns))
		})
	}
	return reads(target.Definition) ||
		slices.ContainsFunc(target.Generations, func(g state.Generation) bool { return reads(g.Definition) })
}

func looksUp(m *mapping.Mapping, ns mapping.Namespace) bool {
	return slices.ContainsFunc(m.Joins(), func(join *mapping.Join) bool { return join.From == ns.Collection })
}

// noteEnding applies a drop or a rename. A rename onto a collection brings documents that have no events.
func (t *term) noteEnding(target *state.Target, g *state.Generation, m *mapping.Mapping, e *event) {
	gap := func(format string, ns mapping.Namespace) {
		g.MarkGap(state.Reason{Cause: causeCollection, Text: fmt.Sprintf(format, ns)})
	}
	joined := func(ns mapping.Namespace) bool { return len(joinsOf(m, g, ns)) > 0 }
	if e.kind == renamed && !t.service.store.Owns(e.to) && (m.Matches(e.to) || joined(e.to)) {
		gap("collection %s was replaced", e.to)
		g.Learn(e.to, snapshot.UUID{}).Dropped = true
	}
	if !t.service.store.Owns(e.ns) && (m.Matches(e.ns) || joined(e.ns)) {
		g.Learn(e.ns, e.uuid).Dropped = true
		if joined(e.ns) || !target.Definition.KeepOnDrop || g.Stage < state.Publishing {
			gap("collection %s was dropped or renamed", e.ns)
		}
	}
}
