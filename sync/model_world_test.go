package sync

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// This file models MongoDB, a sink that forgets deletes, and the dead letters. Every call on them lets the scheduler
// run something else first, and again before the reply arrives.

var (
	modelNamespace = mapping.Namespace{DB: "shop", Collection: "items"}
	errModelFault  = errors.New("injected fault")
)

const modelIDs = 6

type modelDocument struct {
	ID     int32  `bson:"_id" json:"_id"`
	SKU    string `bson:"sku,omitempty"`
	Active bool   `bson:"active"`
	// Bad documents are refused by the sink.
	Bad bool `bson:"bad"`
	N   int  `bson:"n"`
}

func toBSON(value any) bson.Raw {
	raw, err := bson.Marshal(value)
	if err != nil {
		panic(err)
	}
	return raw
}

func modelID(id int32) bson.RawValue { return toBSON(bson.M{"_id": id}).Lookup("_id") }

func modelTime(tick int) bson.Timestamp { return bson.Timestamp{T: 1, I: uint32(tick)} }

type modelEntry struct {
	version   sinks.Version
	body      []byte
	deletedAt time.Time
}

type lostRequest struct {
	term   int
	writes []sinks.Write
}

type world struct {
	random *rand.Rand
	// history holds the collection after each tick of the cluster time.
	history  []map[int32]modelDocument
	oplog    []event
	filtered bool
	images   bool

	term    int
	entries map[mapping.Location]modelEntry
	// lost holds the requests whose sender has given up, and which may still arrive.
	lost    []lostRequest
	letters map[int32]sinks.Version
	faulty  bool
}

func (w *world) now() int                         { return len(w.history) - 1 }
func (w *world) current() map[int32]modelDocument { return w.history[w.now()] }
func (w *world) chance(percent int) bool          { return w.random.IntN(100) < percent }

// commit applies one change, or several as a transaction. A nil document is a delete.
func (w *world) commit(ids []int32, documents []*modelDocument) {
	next := maps.Clone(w.current())
	for i, id := range ids {
		e := event{time: modelTime(len(w.history)), ns: modelNamespace, key: toBSON(bson.M{"_id": id}), inTransaction: len(ids) > 1}
		before, existed := next[id]
		switch document := documents[i]; {
		case document == nil && !existed:
			continue
		case document == nil:
			e.kind = deleted
			delete(next, id)
		default:
			if e.kind = inserted; existed {
				e.kind = updated
			}
			next[id], e.after = *document, toBSON(document)
		}
		if existed && w.images {
			e.before = toBSON(before)
		}
		if e.kind == updated && (!w.images || w.chance(20)) {
			e.after = nil
		}
		w.oplog = append(w.oplog, e)
	}
	w.history = append(w.history, next)
}

func (w *world) land(term int, writes []sinks.Write, mayDefer bool) ([]sinks.Result, error) {
	if term != w.term {
		return nil, sinks.ErrFenced
	}
	results := make([]sinks.Result, len(writes))
	for i, write := range writes {
		held, found := w.entries[write.Location]
		forgotten := held.version.IsDelete() && time.Since(held.deletedAt) > sinks.DeleteMemory
		switch {
		case mayDefer && w.faulty && w.chance(10):
			results[i].Outcome = sinks.Deferred
		case bytes.Contains(write.Body, []byte(`"bad":true`)):
			results[i].Outcome = sinks.Refused
		case found && !forgotten && held.version > write.Version:
			results[i].Outcome = sinks.Superseded
		default:
			w.entries[write.Location] = modelEntry{version: write.Version, body: write.Body, deletedAt: time.Now()}
		}
	}
	return results, nil
}

// actor is one goroutine's way into the world. It is a source, a sinks.Writer and a letterbox.
type actor struct {
	sinks.Writer
	*world
	ownTerm int
}

type yieldKey struct{}

// pause hands over to the scheduler, and fails if the process was killed meanwhile.
func pause(ctx context.Context) error {
	if yield, _ := ctx.Value(yieldKey{}).(func(struct{}) bool); !yield(struct{}{}) {
		return context.Canceled
	}
	return nil
}

func (a actor) Write(ctx context.Context, _ sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	writes = slices.Clone(writes)
	for i := range writes {
		writes[i].Body = bytes.Clone(writes[i].Body)
	}
	if pause(ctx) != nil || a.faulty && a.chance(3) {
		a.lost = append(a.lost, lostRequest{term: a.ownTerm, writes: writes})
		return nil, errModelFault
	}
	results, err := a.land(a.ownTerm, writes, true)
	return results, errors.Join(err, pause(ctx))
}

func (a actor) Now(ctx context.Context) (bson.Timestamp, error) {
	return modelTime(a.now()), pause(ctx)
}

// read answers like a secondary: at any time from NotBefore on.
func (a actor) read(ctx context.Context, q snapshot.Query, filtered bool, chosen func(int32) bool) (snapshot.Page, error) {
	if err := pause(ctx); err != nil {
		return snapshot.Page{}, err
	}
	tick := a.now()
	if a.chance(50) {
		tick -= a.random.IntN(tick - int(q.NotBefore.I) + 1)
	}
	page := snapshot.Page{At: modelTime(tick)}
	for id := range int32(modelIDs) {
		if document, exists := a.history[tick][id]; exists && chosen(id) && (document.Active || !filtered) {
			raw := toBSON(document)
			page.Rows = append(page.Rows, snapshot.Row{ID: modelID(id), Source: raw, Shaped: raw})
		}
	}
	return page, pause(ctx)
}

func (a actor) Keys(ctx context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error) error {
	page, err := a.read(ctx, q, a.filtered, func(id int32) bool { return slices.ContainsFunc(ids, modelID(id).Equal) })
	if err != nil {
		return err
	}
	page.Asked = ids
	return visit(page)
}

func (a actor) Range(ctx context.Context, q snapshot.Query, span snapshot.Span, visit func(snapshot.Page) error) error {
	page, err := a.read(ctx, q, a.filtered, func(id int32) bool { return id >= span.From.Int32() && id < span.To.Int32() })
	if err != nil {
		return err
	}
	return visit(page)
}

// Search ignores its selector, since a search may find more than it was asked for.
func (a actor) Search(ctx context.Context, q snapshot.Query, _ snapshot.Search, visit func([]bson.Raw) error) error {
	page, err := a.read(ctx, q, false, func(int32) bool { return true })
	if err != nil {
		return err
	}
	documents := make([]bson.Raw, len(page.Rows))
	for i, row := range page.Rows {
		documents[i] = row.Source
	}
	return visit(documents)
}

func (a actor) Record(ctx context.Context, letters []state.Letter) error {
	if err := pause(ctx); err != nil {
		return err
	}
	for _, letter := range letters {
		id := letter.Document.ID.Int32()
		a.letters[id] = max(a.letters[id], letter.Version)
	}
	return pause(ctx)
}

func (a actor) Clear(ctx context.Context, outcomes []state.Outcome) error {
	if err := pause(ctx); err != nil {
		return err
	}
	for _, outcome := range outcomes {
		if id := outcome.Document.ID.Int32(); a.letters[id] <= outcome.Version {
			delete(a.letters, id)
		}
	}
	return pause(ctx)
}

func (a actor) Versions(ctx context.Context, documents []state.Document) ([]sinks.Version, error) {
	err := pause(ctx)
	versions := make([]sinks.Version, len(documents))
	for i, document := range documents {
		versions[i] = a.letters[document.ID.Int32()]
	}
	return versions, errors.Join(err, pause(ctx))
}
