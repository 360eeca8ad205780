package state

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// maxPurged is how many purged collections a generation remembers, since scratch collections have no end of names.
const maxPurged = 200

// Collection is one that a generation has read, as a source or through a join.
type Collection struct {
	Namespace mapping.Namespace `bson:"namespace"`
	UUID      snapshot.UUID     `bson:"uuid"`
	// Dropped is set once the tail has seen it go. Purged adds that its documents go too, which frees its name for the
	// next collection.
	Dropped bool `bson:"dropped,omitempty"`
	Purged  bool `bson:"purged,omitempty"`
	// At is the time that the record is about. A replay, or a partition that is behind, must not set it back.
	At bson.Timestamp `bson:"at,omitempty"`
}

// Gone reports whether the collection was dropped, and its documents are still in the generation.
func (c Collection) Gone() bool { return c.Dropped && !c.Purged }

// Collection returns what the generation knows of ns, or nil.
func (g *Generation) Collection(ns mapping.Namespace) *Collection {
	if i, found := g.findCollection(ns); found {
		return &g.Collections[i]
	}
	return nil
}

// IsNew reports whether a collection that has the name ns at a time is one that the generation has yet to learn.
func (g *Generation) IsNew(ns mapping.Namespace, at bson.Timestamp) bool {
	known := g.Collection(ns)
	return known == nil || known.Purged && at.After(known.At)
}

// Learn records a collection if it IsNew, and returns the record of its name.
func (g *Generation) Learn(ns mapping.Namespace, uuid snapshot.UUID, at bson.Timestamp) *Collection {
	i, found := g.findCollection(ns)
	learnt := Collection{Namespace: ns, UUID: uuid, At: at}
	switch {
	case !found:
		if !g.Pruned.IsZero() && !at.After(g.Pruned) {
			// It may have been purged since, and its name be another's by now.
			g.MarkGap(Reason{Cause: CauseCollection, Text: "too many collections were dropped to follow " + ns.String()})
		}
		g.Collections = slices.Insert(g.Collections, i, learnt)
	case g.IsNew(ns, at):
		g.Collections[i] = learnt
	}
	return &g.Collections[i]
}

// LearnAll records those of the collections that have a change stream. They were listed after the given time.
func (g *Generation) LearnAll(listed []snapshot.Collection, at bson.Timestamp) {
	for _, c := range listed {
		if c.Watchable() && (g.Pruned.IsZero() || at.After(g.Pruned)) {
			g.Learn(c.Namespace, c.UUID, at)
		}
	}
}

// Prune forgets the oldest purged collections, beyond maxPurged.
func (g *Generation) Prune() {
	var times []bson.Timestamp
	for _, c := range g.Collections {
		if c.Purged {
			times = append(times, c.At)
		}
	}
	if len(times) <= maxPurged {
		return
	}
	slices.SortFunc(times, bson.Timestamp.Compare)
	if last := times[len(times)-maxPurged-1]; last.After(g.Pruned) {
		g.Pruned = last
	}
	g.Collections = slices.DeleteFunc(g.Collections, func(c Collection) bool { return c.Purged && !c.At.After(g.Pruned) })
}

// Sources lists the source collections that the generation knows to exist.
func (g *Generation) Sources(m *mapping.Mapping) (all []mapping.Namespace) {
	for _, known := range g.Collections {
		if !known.Dropped && m.Matches(known.Namespace) {
			all = append(all, known.Namespace)
		}
	}
	return all
}

// JoinsOf returns the lookups that read ns: those that name it, if the generation has a source in its database.
func (g *Generation) JoinsOf(m *mapping.Mapping, ns mapping.Namespace) (joins []*mapping.Join) {
	isSourceBeside := func(c Collection) bool { return c.Namespace.DB == ns.DB && m.Matches(c.Namespace) }
	for _, join := range m.Joins() {
		if join.From == ns.Collection && slices.ContainsFunc(g.Collections, isSourceBeside) {
			joins = append(joins, join)
		}
	}
	return joins
}

func (g *Generation) findCollection(ns mapping.Namespace) (int, bool) {
	return slices.BinarySearchFunc(g.Collections, ns, func(c Collection, ns mapping.Namespace) int {
		return snapshot.Compare(c.Namespace, ns)
	})
}

// HasDropped reports whether the generation still has the documents of a collection that is gone.
func (g *Generation) HasDropped() bool { return slices.ContainsFunc(g.Collections, Collection.Gone) }
