package plan

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// Drop is the end of a collection, also by a rename To another name. A zero name is none, or one that is never synced.
type Drop struct {
	Time          bson.Timestamp
	Namespace, To mapping.Namespace
	UUID          snapshot.UUID
	// Replaces says that the rename dropped a collection that had the new name.
	Replaces bool
}

// MayConcern goes by names alone, so it may say yes too often.
func (d Drop) MayConcern(m *mapping.Mapping) bool {
	return slices.ContainsFunc([]mapping.Namespace{d.Namespace, d.To}, func(ns mapping.Namespace) bool {
		looksUp := func(join *mapping.Join) bool { return join.From == ns.Collection }
		return ns.Collection != "" && (m.Matches(ns) || slices.ContainsFunc(m.Joins(), looksUp))
	})
}

// Ends reports whether the drop takes a collection from a generation.
func (d Drop) Ends(g *state.Generation, m *mapping.Mapping) bool { return d.reads(g, m, d.Namespace) }

// Brings reports whether it gives one to it.
func (d Drop) Brings(g *state.Generation, m *mapping.Mapping) bool { return d.reads(g, m, d.To) }

func (d Drop) reads(g *state.Generation, m *mapping.Mapping, ns mapping.Namespace) bool {
	return d.Time.After(g.Listed) && ns.Collection != "" && (m.Matches(ns) || len(g.JoinsOf(m, ns)) > 0)
}

// Record notes what has become of the collections. Unless it leaves the generation a gap or keeps the documents, each
// partition is to purge the collection that Ends, and to fill the one that it Brings, whose documents have no events.
// listable says that the sink can list what it holds.
func (d Drop) Record(g *state.Generation, m *mapping.Mapping, keepOnDrop, listable bool) {
	gap := func(format string, ns mapping.Namespace) {
		g.MarkGap(state.Reason{Cause: state.CauseCollection, Text: fmt.Sprintf(format, ns)})
	}
	inPlace := func(ns mapping.Namespace) bool {
		return listable && !keepOnDrop && g.Gap == nil && m.Definition().Format != mapping.FormatNone &&
			d.UUID != snapshot.UUID{} && d.To != d.Namespace && len(g.JoinsOf(m, ns)) == 0 && standsApart(g, m, ns)
	}
	if d.Brings(g, m) {
		// Readers need the switch to a collection that replaces another to be atomic.
		known := g.Collection(d.To)
		if inPlace(d.To) && !d.Replaces && (g.IsNew(d.To, d.Time) || known.UUID == d.UUID || !d.Time.After(known.At)) {
			g.Learn(d.To, d.UUID, d.Time)
		} else {
			gap("collection %s was replaced", d.To)
			known = g.Learn(d.To, snapshot.UUID{}, d.Time)
			known.Dropped, known.Purged = true, false
		}
	}
	if !d.Ends(g, m) {
		return
	}
	purge, known := inPlace(d.Namespace), g.Learn(d.Namespace, d.UUID, d.Time)
	switch {
	case !purge:
		known.Dropped, known.Purged = true, false
		if len(g.JoinsOf(m, d.Namespace)) > 0 || !keepOnDrop || g.Stage < state.Publishing {
			gap("collection %s was dropped or renamed", d.Namespace)
		}
	case known.UUID == d.UUID && !d.Time.Before(known.At): // or else the record is of a later collection
		known.Dropped, known.Purged, known.At = true, true, d.Time
		g.Prune()
	}
}

// standsApart reports whether a generation has other sources than ns, and no location can be both theirs and that of
// ns. Without others, a rebuild costs no more.
func standsApart(g *state.Generation, m *mapping.Mapping, ns mapping.Namespace) bool {
	others := slices.DeleteFunc(g.Sources(m), func(other mapping.Namespace) bool { return other == ns })
	own := m.LocationsOf(ns)
	return len(others) > 0 && !slices.ContainsFunc(others, func(other mapping.Namespace) bool {
		return own.Overlap(m.LocationsOf(other))
	})
}
