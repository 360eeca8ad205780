package sync

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// changes is what a run of events means for one generation: one change for each document, and the joined values whose
// parents must be read again. It does no I/O.
type changes struct {
	mapping   *mapping.Mapping
	documents []*change
	index     map[state.DocumentKey]*change
	joined    map[joinKey]map[string]bson.RawValue
	// latest is no earlier than any of the changes, and no read for them may be older.
	latest bson.Timestamp
}

type joinKey struct {
	join     *mapping.Join
	database string
}

// change is a document's last known change.
type change struct {
	state.Document
	time bson.Timestamp
	// image is the document at that time. Without one it was deleted, or must be read.
	image    bson.Raw
	mustRead bool
	// earlier holds its earlier states, each of whose locations it may have left.
	earlier []bson.Raw
}

func newChanges(m *mapping.Mapping) *changes {
	return &changes{mapping: m, index: map[state.DocumentKey]*change{}, joined: map[joinKey]map[string]bson.RawValue{}}
}

// collect picks out the events that concern the replica. It also returns why they leave it a gap, if they do.
func (r *replica) collect(events []event, isState func(mapping.Namespace) bool) (*changes, *state.Reason) {
	c := newChanges(r.mapping)
	var gap *state.Reason
	note := func(reason *state.Reason) {
		if gap == nil {
			gap = reason
		}
	}
	var route route
	for i := range events {
		e := &events[i]
		if !e.changesDocument() || !e.time.After(r.since) {
			continue
		}
		if e.ns != route.ns {
			route = r.routeOf(e.ns, isState)
		}
		switch {
		case !route.source && len(route.joins) == 0:
		case route.known != nil && route.known.Dropped && (e.uuid != route.known.UUID || e.uuid == snapshot.UUID{}):
			// Another partition may have recorded the drop first, so the old collection's own events still count.
		case route.known == nil && r.estranged:
			note(&state.Reason{Cause: causeCollection, Text: e.ns.String() + " appeared when all known collections were gone"})
		case route.known != nil && e.uuid != (snapshot.UUID{}) && e.uuid != route.known.UUID:
			r.puzzled.Store(true)
		default:
			if route.source && (!e.elsewhere || r.partition.Count <= 1) {
				note(c.addSource(e))
			}
			for _, join := range route.joins {
				note(c.addJoined(e, join))
			}
		}
	}
	return c, gap
}

// route is what a collection is to a replica.
type route struct {
	ns     mapping.Namespace
	source bool
	joins  []*mapping.Join
	known  *state.Collection
}

func (r *replica) routeOf(ns mapping.Namespace, isState func(mapping.Namespace) bool) route {
	if isState(ns) {
		return route{ns: ns}
	}
	m, record := r.mapping, r.record.Load()
	return route{ns: ns, source: m.Matches(ns), joins: joinsOf(m, record, ns), known: record.Collection(ns)}
}

func (c *changes) empty() bool { return len(c.documents) == 0 && len(c.joined) == 0 }

func (c *changes) touch(document state.Document, at bson.Timestamp) *change {
	key := document.Key()
	found := c.index[key]
	if found == nil {
		found = &change{}
		c.index[key], c.documents = found, append(c.documents, found)
	}
	found.Document, found.time, c.latest = document, at, later(c.latest, at)
	return found
}

// reread asks for a document to be written as it stands at the given time or later.
func (c *changes) reread(document state.Document, at bson.Timestamp) {
	c.touch(document, at).mustRead = true
}

// addSource takes in the event of a source document. If the event does not tell enough, it says why.
func (c *changes) addSource(e *event) *state.Reason {
	m := c.mapping
	id := e.key.Lookup("_id")
	if id.IsZero() {
		return &state.Reason{Cause: causeMissingImage, Text: fmt.Sprintf("an event of %s names no document", e.ns)}
	}
	if e.kind == updated && !m.MayChange(e.update) {
		return nil
	}
	found := c.touch(state.Document{Namespace: e.ns, ID: id}, e.time)
	// A missing image is never a delete.
	found.mustRead = e.inTransaction || e.kind != deleted && (e.after == nil || m.NeedsRead())
	found.image = nil
	if e.kind != deleted && !found.mustRead {
		found.image = e.after
	}

	switch {
	case e.kind == inserted:
	case !m.NeedsPreImage():
		if len(found.earlier) == 0 {
			found.earlier = append(found.earlier, e.key)
		}
	case e.before != nil:
		found.earlier = append(found.earlier, e.before)
	case e.kind != updated || m.MayMove(e.update):
		return missingImage(e)
	case e.after != nil:
		found.earlier = append(found.earlier, e.after)
	case m.NeedsRead():
		// It has not moved, but it may have left the filter, and then no read would show where it was.
		return missingImage(e)
	}
	return nil
}

// addJoined takes in the event of a joined document: parents under its old value and under its new one are affected.
func (c *changes) addJoined(e *event, join *mapping.Join) *state.Reason {
	var states []bson.Raw
	switch {
	case !join.NeedsImages():
		states = []bson.Raw{e.key}
	case e.kind == inserted:
		states = []bson.Raw{e.after}
	case e.kind == deleted:
		states = []bson.Raw{e.before}
	case e.kind == updated && !join.MayRelink(e.update):
		states = []bson.Raw{firstDocument(e.after, e.before)}
	default:
		states = []bson.Raw{e.before, e.after}
	}
	key := joinKey{join, e.ns.DB}
	for _, document := range states {
		if document == nil {
			return missingImage(e)
		}
		if c.joined[key] == nil {
			c.joined[key] = map[string]bson.RawValue{}
		}
		for _, value := range join.Values(document) {
			c.joined[key][mapping.Identity(value)] = value
		}
	}
	c.latest = later(c.latest, e.time)
	return nil
}

func missingImage(e *event) *state.Reason {
	return &state.Reason{Cause: causeMissingImage, Text: fmt.Sprintf(
		"a change to %s has no pre-image or post-image, because images were off or have expired", e.ns)}
}
