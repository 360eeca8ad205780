package apply

import (
	"cmp"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

// Changes is what a run of events means for one generation: one change for each document, and the joined values whose
// parents must be read again. It does no I/O.
type Changes struct {
	mapping   *mapping.Mapping
	documents []*change
	index     map[state.DocumentKey]*change
	joined    map[joinKey]map[string]bson.RawValue
	// skipped holds the documents whose updates change nothing, if the generation has dead letters.
	skipped []state.Document
	// Skipped counts the events that call for no write, as they change only fields that the mapping does not use.
	Skipped int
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

func newChanges(m *mapping.Mapping) *Changes {
	return &Changes{mapping: m, index: map[state.DocumentKey]*change{}, joined: map[joinKey]map[string]bson.RawValue{}}
}

// Collect picks out the events that concern the generation. It also returns why they leave it a gap, if they do.
func (g *Generation) Collect(events []changestream.Event) (*Changes, *state.Reason) {
	c := newChanges(g.Mapping)
	var gap *state.Reason
	var role collectionRole
	for i := range events {
		e := &events[i]
		if !e.ChangesDocument() || !e.Time.After(g.Since) {
			continue
		}
		if e.Namespace != role.ns {
			role = g.roleOf(e.Namespace)
		}
		switch {
		case !role.source && len(role.joins) == 0:
		case role.known != nil && role.known.Purged && !e.Time.After(role.known.At):
		case role.known != nil && role.known.Gone() && (e.UUID != role.known.UUID || e.UUID == snapshot.UUID{}):
			// Another partition may have recorded the drop first, so the old collection's own events still count.
			g.IgnoredEvents.Store(true)
		case role.known == nil && g.MaybeWrongCluster.Load(), role.known != nil && role.known.Purged:
			text := e.Namespace.String() + " appeared when all known collections were gone"
			gap = cmp.Or(gap, &state.Reason{Cause: state.CauseCollection, Text: text})
		case role.known != nil && e.UUID != (snapshot.UUID{}) && e.UUID != role.known.UUID:
			g.SawUnknownUUID.Store(true)
			g.IgnoredEvents.Store(true)
		default:
			gap = cmp.Or(gap, g.collect(c, e, role))
		}
	}
	return c, gap
}

func (g *Generation) collect(c *Changes, e *changestream.Event, role collectionRole) (gap *state.Reason) {
	if role.source && (!e.OtherPartition || g.Partition.Count <= 1) {
		if id := e.Key.Lookup("_id"); id.IsZero() {
			text := fmt.Sprintf("an event of %s names no document", e.Namespace)
			gap = &state.Reason{Cause: state.CauseMissingImage, Text: text}
		} else if document := (state.Document{Namespace: e.Namespace, ID: id}); !SkipsSource(g.Mapping, g.Expires, e) {
			gap = c.addSource(e, document)
		} else if c.Skipped++; g.hasDeadLetters.Load() {
			c.skipped, c.latest = append(c.skipped, document), clustertime.Later(c.latest, e.Time)
		}
	}
	if len(role.joins) > 0 && SkipsJoined(g.Mapping, g.Expires, e) {
		c.Skipped++
		return gap
	}
	for _, join := range role.joins {
		gap = cmp.Or(gap, c.addJoined(e, join))
	}
	return gap
}

// SkipsSource reports whether the event of a source document calls for no write. Only the event itself may decide that:
// what the sink holds is no guide after a replay or a repair. Where documents expire, fewer are skipped.
func SkipsSource(m *mapping.Mapping, expires bool, e *changestream.Event) bool {
	if e.Kind != changestream.Updated {
		return false
	}
	if expires {
		return !m.MayChange(e.Update)
	}
	return !m.Uses(e.Update)
}

// SkipsJoined is SkipsSource for the event of a joined document.
func SkipsJoined(m *mapping.Mapping, expires bool, e *changestream.Event) bool {
	return e.Kind == changestream.Updated && !expires && !m.UsesJoined(e.Namespace.Collection, e.Update)
}

// NewCollections returns the collections that first show up in the events.
func (g *Generation) NewCollections(events []changestream.Event) (found []state.Collection) {
	var role collectionRole
	for i := range events {
		e := &events[i]
		if !e.ChangesDocument() || !e.Time.After(g.Since) || e.UUID == (snapshot.UUID{}) || g.MaybeWrongCluster.Load() {
			continue
		}
		if e.Namespace != role.ns {
			role = g.roleOf(e.Namespace)
		}
		if (role.source || len(role.joins) > 0) && (role.known == nil || role.known.Purged && e.Time.After(role.known.At)) {
			role.known = &state.Collection{Namespace: e.Namespace, UUID: e.UUID, At: e.Time}
			found = append(found, *role.known)
		}
	}
	return found
}

// collectionRole is what a collection is to a generation.
type collectionRole struct {
	ns     mapping.Namespace
	source bool
	joins  []*mapping.Join
	known  *state.Collection
}

func (g *Generation) roleOf(ns mapping.Namespace) collectionRole {
	if g.Source.IsState(ns) {
		return collectionRole{ns: ns}
	}
	m, record := g.Mapping, g.Record.Load()
	return collectionRole{ns: ns, source: m.Matches(ns), joins: record.JoinsOf(m, ns), known: record.Collection(ns)}
}

// Empty reports whether there is nothing to apply.
func (c *Changes) Empty() bool { return len(c.documents)+len(c.joined)+len(c.skipped) == 0 }

func (c *Changes) touch(document state.Document, at bson.Timestamp) *change {
	key := document.Key()
	found := c.index[key]
	if found == nil {
		found = &change{}
		c.index[key], c.documents = found, append(c.documents, found)
	}
	found.Document, found.time, c.latest = document, at, clustertime.Later(c.latest, at)
	return found
}

// reread asks for a document to be written as it stands at the given time or later.
func (c *Changes) reread(document state.Document, at bson.Timestamp) {
	c.touch(document, at).mustRead = true
}

// addSource takes in the event of a source document. If the event does not tell enough, it says why.
func (c *Changes) addSource(e *changestream.Event, document state.Document) *state.Reason {
	m, found := c.mapping, c.touch(document, e.Time)
	// A missing image is never a delete.
	found.mustRead = e.InTransaction || e.Kind != changestream.Deleted && (e.After == nil || m.NeedsRead())
	found.image = nil
	if e.Kind != changestream.Deleted && !found.mustRead {
		found.image = e.After
	}

	switch {
	case e.Kind == changestream.Inserted:
	case !m.NeedsPreImage():
		if len(found.earlier) == 0 {
			found.earlier = append(found.earlier, e.Key)
		}
	case e.Before != nil:
		found.earlier = append(found.earlier, e.Before)
	case e.Kind != changestream.Updated || m.MayMove(e.Update):
		return missingImage(e)
	case e.After != nil:
		found.earlier = append(found.earlier, e.After)
	case m.NeedsRead():
		// It has not moved, but it may have left the filter, and then no read would show where it was.
		return missingImage(e)
	}
	return nil
}

// addJoined takes in the event of a joined document: parents under its old value and under its new one are affected.
func (c *Changes) addJoined(e *changestream.Event, join *mapping.Join) *state.Reason {
	var states []bson.Raw
	switch {
	case !join.NeedsImages():
		states = []bson.Raw{e.Key}
	case e.Kind == changestream.Inserted:
		states = []bson.Raw{e.After}
	case e.Kind == changestream.Deleted:
		states = []bson.Raw{e.Before}
	case e.Kind == changestream.Updated && !join.MayRelink(e.Update):
		states = []bson.Raw{e.Image()}
	default:
		states = []bson.Raw{e.Before, e.After}
	}
	key := joinKey{join, e.Namespace.DB}
	for _, document := range states {
		if document == nil {
			return missingImage(e)
		}
		if c.joined[key] == nil {
			c.joined[key] = map[string]bson.RawValue{}
		}
		for _, value := range join.Links(document) {
			c.joined[key][mapping.Identity(value)] = value
		}
	}
	c.latest = clustertime.Later(c.latest, e.Time)
	return nil
}

func missingImage(e *changestream.Event) *state.Reason {
	return &state.Reason{Cause: state.CauseMissingImage, Text: fmt.Sprintf(
		"a change to %s has no pre-image or post-image, because they were turned off or have expired", e.Namespace)}
}
