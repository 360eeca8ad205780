package lane

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

const itemIDs, brandIDs = 6, 3

var (
	items  = mapping.Namespace{DB: "shop", Collection: "items"}
	brands = mapping.Namespace{DB: "shop", Collection: "brands"}
	uuids  = map[mapping.Namespace]snapshot.UUID{items: {1}, brands: {2}}
	// scratch collections come and go. The last is outside the wildcard shop.item*.
	scratch = []mapping.Namespace{{DB: "shop", Collection: "items_a"}, {DB: "shop", Collection: "items_b"}, {DB: "shop", Collection: "other"}}
)

// document is an item or a brand.
type document struct {
	ID     int32  `bson:"_id" json:"_id"`
	SKU    string `bson:"sku,omitempty"`
	Active bool   `bson:"active"`
	// Bad items are refused by the sink.
	Bad   bool  `bson:"bad"`
	N     int   `bson:"n"`
	Brand int32 `bson:"brand"`
	// Views is left out by the mappings that have an exclude.
	Views int `bson:"views"`
	// Brands is what the join adds.
	Brands []document `bson:"brands,omitempty"`
}

type documentKey struct {
	ns mapping.Namespace
	id int32
}

type collections map[documentKey]document

// shaped returns an item as a mapping's filter and pipeline leave it.
func (c collections) shaped(ns mapping.Namespace, id int32, definition mapping.Definition) (item document, wanted bool) {
	item, exists := c[documentKey{ns, id}]
	if brand, found := c[documentKey{brands, item.Brand}]; found && definition.Pipeline != nil {
		item.Brands = []document{brand}
	}
	return item, exists && (item.Active || definition.Filter == nil)
}

func rawID(id int32) bson.RawValue { return toBSON(bson.M{"_id": id}).Lookup("_id") }

func timeOf(tick int) bson.Timestamp { return bson.Timestamp{T: 1, I: uint32(tick) + 1} }

func tickOf(at bson.Timestamp) int { return int(at.I) - 1 }

type modelSource struct {
	*world
	// history holds the collections after each tick of the cluster time.
	history []collections
	// uuids holds those of the collections that exist after each tick.
	uuids []map[mapping.Namespace]snapshot.UUID
	oplog []changestream.Event
	// written is closed and replaced at each tick.
	written chan struct{}
	// rejection is what reads by key fail with.
	rejection error
	// manyParents gives every brand more than a page of them, and the oplog has lost what lies before oplogStart.
	manyParents  bool
	smallBatches bool
	oplogStart   bson.Timestamp
}

func (s *modelSource) now() int             { return len(s.history) - 1 }
func (s *modelSource) current() collections { return s.history[s.now()] }

// write is one change. A nil document is a delete.
type write struct {
	documentKey
	document *document
}

func put(item document) write { return write{documentKey{items, item.ID}, &item} }
func remove(id int32) write   { return write{documentKey: documentKey{items, id}} }

// commit applies one change, or several as a transaction.
func (s *modelSource) commit(writes ...write) {
	next, existing := maps.Clone(s.current()), maps.Clone(s.uuids[s.now()])
	for _, w := range writes {
		if _, exists := existing[w.ns]; !exists && w.document != nil {
			existing[w.ns] = snapshot.UUID{9, byte(s.now()), byte(s.now() >> 8)}
		}
		e := changestream.Event{
			Kind: changestream.Inserted, Time: timeOf(len(s.history)), Namespace: w.ns, UUID: existing[w.ns],
			Key: toBSON(bson.M{"_id": w.id}), InTransaction: len(writes) > 1,
		}
		before, existed := next[w.documentKey]
		if existed {
			e.Kind, e.Before = changestream.Updated, toBSON(before)
		}
		switch {
		case w.document != nil:
			next[w.documentKey], e.After = *w.document, toBSON(w.document)
			e.Update = describeUpdate(e.Before, e.After)
		case existed:
			e.Kind = changestream.Deleted
			delete(next, w.documentKey)
		default:
			continue
		}
		if e.Kind == changestream.Updated && s.faultPercent > 0 && s.chance(20) {
			e.After = nil
		}
		s.oplog = append(s.oplog, e)
	}
	s.tick(next, existing)
}

func (s *modelSource) tick(next collections, existing map[mapping.Namespace]snapshot.UUID) {
	s.history, s.uuids = append(s.history, next), append(s.uuids, existing)
	close(s.written)
	s.written = make(chan struct{})
}

func describeUpdate(before, after bson.Raw) bson.Raw {
	updated, removed := bson.M{}, bson.A{}
	for _, name := range []string{"sku", "active", "bad", "n", "brand", "views"} {
		if value := after.Lookup(name); before == nil || value.Equal(before.Lookup(name)) {
			continue
		} else if value.IsZero() {
			removed = append(removed, name)
		} else {
			updated[name] = value
		}
	}
	return toBSON(bson.M{"updatedFields": updated, "removedFields": removed})
}

// rename drops a collection if the new name is zero. It does nothing unless the old name is taken and the new one free.
func (s *modelSource) rename(from, to mapping.Namespace) {
	next, existing := collections{}, maps.Clone(s.uuids[s.now()])
	e := changestream.Event{Kind: changestream.Dropped, Time: timeOf(len(s.history)), Namespace: from, To: to, UUID: existing[from]}
	if e.UUID == (snapshot.UUID{}) || existing[to] != (snapshot.UUID{}) {
		return
	}
	if delete(existing, from); to != (mapping.Namespace{}) {
		e.Kind, existing[to] = changestream.Renamed, e.UUID
	}
	for key, d := range s.current() {
		if key.ns != from {
			next[key] = d
		} else if e.Kind == changestream.Renamed {
			next[documentKey{to, key.id}] = d
		}
	}
	s.oplog = append(s.oplog, e)
	s.tick(next, existing)
}

func (s *modelSource) IsState(mapping.Namespace) bool { return false }

func (s *modelSource) Now(ctx context.Context) (now bson.Timestamp, err error) {
	s.locked("now", func() { now = timeOf(s.now()) })
	return now, s.wait(ctx, "reply to now")
}

func (s *modelSource) Collections(ctx context.Context, m *mapping.Mapping) (listed []snapshot.Collection, _ error) {
	s.locked("list", func() {
		for _, ns := range slices.SortedFunc(maps.Keys(s.uuids[s.now()]), snapshot.Compare) {
			c := snapshot.Collection{Namespace: ns, Kind: "collection", UUID: s.uuids[s.now()][ns], Source: m.Matches(ns)}
			if c.Joined = ns == brands && len(m.Joins()) > 0; c.Source || c.Joined {
				listed = append(listed, c)
			}
		}
	})
	return listed, s.wait(ctx, "reply to list")
}

func (s *modelSource) CollectionsIn(ctx context.Context, m *mapping.Mapping, _ []string) ([]snapshot.Collection, error) {
	return s.Collections(ctx, m)
}

func (s *modelSource) Collation(context.Context, snapshot.Query) (bson.Raw, error) {
	return nil, nil
}

func (s *modelSource) Prepare(context.Context, *mapping.Mapping, []snapshot.Collection, *slog.Logger) (string, error) {
	return "", nil
}

func (s *modelSource) Count(context.Context, mapping.Namespace) (int64, error) { return itemIDs, nil }

func (s *modelSource) Walk(_ context.Context, _ snapshot.Query, from bson.RawValue, size func() int, visit func(snapshot.Span) error) error {
	first, _ := from.Int32OK()
	for id := first; id < itemIDs; id += 2 {
		size()
		if err := visit(snapshot.Span{From: rawID(id), To: rawID(id + 2), Last: id+2 == itemIDs}); err != nil {
			return err
		}
	}
	return nil
}

// read answers like a secondary: at any time from NotBefore on.
func (s *modelSource) read(
	ctx context.Context, name string, q snapshot.Query, definition mapping.Definition, chosen func(document) bool,
) (page snapshot.Page, err error) {
	err = s.call(ctx, name, func() error {
		tick := s.now()
		if s.faultPercent > 0 && s.chance(50) {
			tick -= s.random.IntN(tick - tickOf(q.NotBefore) + 1)
		}
		if page.At = timeOf(tick); q.UUID != (snapshot.UUID{}) && q.UUID != s.uuids[tick][q.Namespace] {
			return snapshot.ErrReplaced
		}
		for id := range int32(itemIDs) {
			if item, wanted := s.history[tick].shaped(q.Namespace, id, definition); wanted && chosen(item) {
				page.Rows = append(page.Rows, snapshot.Row{ID: rawID(id), Source: toBSON(s.history[tick][documentKey{q.Namespace, id}]), Shaped: toBSON(item)})
			}
		}
		return nil
	}, nil)
	return page, err
}

func (s *modelSource) Keys(ctx context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error) error {
	var rejection error
	if s.locked("", func() { rejection = s.rejection }); rejection != nil {
		return rejection
	}
	page, err := s.read(ctx, fmt.Sprint("read keys ", len(ids)), q, q.Mapping.Definition(), func(item document) bool {
		return slices.ContainsFunc(ids, rawID(item.ID).Equal)
	})
	if page.Asked = ids; err != nil {
		return err
	}
	return visit(page)
}

func (s *modelSource) Range(ctx context.Context, q snapshot.Query, span snapshot.Span, visit func(snapshot.Page) error) error {
	from := span.From.Int32()
	page, err := s.read(ctx, fmt.Sprint("read range ", from), q, q.Mapping.Definition(), func(item document) bool {
		return item.ID >= from && item.ID < span.To.Int32()
	})
	if err != nil {
		return err
	}
	return visit(page)
}

// Search finds exactly the parents of the brands in its selector. A search for the owners of a location finds every
// item, since it may find more than it was asked for.
func (s *modelSource) Search(ctx context.Context, q snapshot.Query, search snapshot.Search, visit func([]bson.Raw) error) error {
	selector := toBSON(search.Selector).String()
	page, err := s.read(ctx, "search", q, mapping.Definition{}, func(item document) bool {
		return len(search.Fields) > 0 || strings.Contains(selector, rawID(item.Brand).String())
	})
	if err != nil {
		return err
	}
	documents := make([]bson.Raw, len(page.Rows))
	for i, row := range page.Rows {
		documents[i] = row.Source
	}
	// A parent that has been deleted since is found all the same, so these stand in for having many.
	if len(search.Fields) == 0 && s.manyParents {
		for id := range int32(apply.PageSize) {
			documents = append(documents, toBSON(document{ID: itemIDs + id}))
		}
	}
	return visit(documents)
}

// modelStream resumes by time, which repeats events, and its batches may end in the middle of a transaction.
type modelStream struct {
	*modelSource
	scope    changestream.Scope
	next     int
	position state.Position
}

func (s *modelSource) open(ctx context.Context, scope changestream.Scope, from state.Position) (changestream.Stream, error) {
	stream := &modelStream{modelSource: s, scope: scope, position: from}
	return stream, s.call(ctx, "open stream", func() error {
		if !from.Time.IsZero() && from.Time.Before(s.oplogStart) {
			return mongo.CommandError{Code: 286, Name: "ChangeStreamHistoryLost"}
		}
		if from.Time.IsZero() {
			stream.position = state.Position{Time: timeOf(s.now()), Through: timeOf(s.now()), CurrentAt: time.Now()}
		}
		for stream.next < len(s.oplog) && s.oplog[stream.next].Time.Before(stream.position.Time) {
			stream.next++
		}
		return nil
	}, nil)
}

func (s *modelStream) Position() state.Position { return s.position }

func (s *modelStream) Close(context.Context) { s.locked("close stream", func() {}) }

func (s *modelStream) Next(ctx context.Context) (b changestream.Batch, err error) {
	var written chan struct{}
	var current bool
	s.locked("", func() { written, current = s.written, s.position.Through == timeOf(s.now()) })
	if current {
		select {
		case <-written:
		case <-time.After(changestream.Await):
		case <-ctx.Done():
		}
	}
	if err := s.wait(ctx, "next batch"); err != nil {
		return b, err
	}
	s.locked("", func() {
		end := len(s.oplog)
		if s.faultPercent > 0 || s.smallBatches {
			end = min(end, s.next+1+s.random.IntN(4))
		}
		for _, e := range s.oplog[s.next:end] {
			if !s.scope.PreImages {
				e.Before = nil
			}
			if !s.scope.PostImages && e.Kind == changestream.Updated {
				e.After = nil
			}
			if !s.scope.UpdateDescriptions {
				e.Update = nil
			}
			b.Events = append(b.Events, e)
		}
		s.position.Time, s.position.CurrentAt = timeOf(s.now()), time.Now()
		through := s.position.Time
		if s.next = end; end < len(s.oplog) {
			s.position.Time, through = s.oplog[end-1].Time, clustertime.JustBefore(s.oplog[end].Time)
		}
		s.position.Through = clustertime.Later(s.position.Through, through)
		b.Position = s.position
	})
	return b, nil
}
