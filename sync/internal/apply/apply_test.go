package apply

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

// hotPath is a generation between a source that answers from memory and a sink that only counts.
type hotPath struct {
	Source
	sinks.Writer
	generation       *Generation
	rows             []snapshot.Row
	upserts, deletes atomic.Int64
	requests         atomic.Int64
}

const hotPage = documentsPerPart

func newHotPath(tb testing.TB, documents, size int) *hotPath {
	h := &hotPath{}
	for id := range int32(documents) {
		raw := toBSON(bson.M{"_id": id, "price": 1.5, "text": strings.Repeat("x", size)})
		h.rows = append(h.rows, snapshot.Row{ID: raw.Lookup("_id"), Source: raw, Shaped: raw})
	}
	h.generation = &Generation{
		Mapping: compiled(tb, mapping.Definition{Key: "item:{{_id}}"}), Record: new(atomic.Pointer[state.Tracked]), turn: make(chan struct{}, 1),
		Source: h, Writer: h, Monitor: health.NewMonitor(slog.New(slog.DiscardHandler)),
	}
	h.generation.Record.Store(&state.Tracked{Generation: &state.Generation{}, Target: &state.Target{}})
	return h
}

func (h *hotPath) IsState(mapping.Namespace) bool { return false }

func (h *hotPath) Keys(_ context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error) error {
	for asked := range slices.Chunk(ids, hotPage/4) {
		rows := h.rows[asked[0].Int32():][:len(asked)]
		if err := visit(snapshot.Page{At: q.NotBefore, Asked: asked, Rows: rows}); err != nil {
			return err
		}
	}
	return nil
}

func (h *hotPath) Range(_ context.Context, _ snapshot.Query, _ snapshot.Span, visit func(snapshot.Page) error) error {
	return visit(snapshot.Page{At: bson.Timestamp{I: 1}, Rows: h.rows})
}

func (h *hotPath) Write(_ context.Context, _ sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	h.requests.Add(1)
	for _, write := range writes {
		if write.Version.IsDelete() {
			h.deletes.Add(1)
		} else {
			h.upserts.Add(1)
		}
	}
	return make([]sinks.Result, len(writes)), nil
}

// tailing returns work that applies one update to each document.
func (h *hotPath) tailing(tb testing.TB, withImages bool) func() {
	events := make([]changestream.Event, len(h.rows))
	for i, row := range h.rows {
		events[i] = changestream.Event{Kind: changestream.Updated, Time: bson.Timestamp{I: uint32(i + 1)}, Namespace: items, Key: toBSON(bson.M{"_id": row.ID})}
		if withImages {
			events[i].After = row.Source
		}
	}
	return func() {
		c, _ := h.generation.Collect(events)
		if _, err := h.generation.Apply(tb.Context(), c); err != nil {
			tb.Fatal(err)
		}
	}
}

func (h *hotPath) copying(tb testing.TB) func() {
	p := checkpoint.NewProgress(state.Checkpoint{})
	return func() {
		if _, err := h.generation.CopyRange(tb.Context(), p, items, snapshot.Span{}); err != nil {
			tb.Fatal(err)
		}
	}
}

var hotPaths = map[string]struct {
	work func(*hotPath, testing.TB) func()
	// allocations is the most for one document under the race detector, as in make test. That empties pools at random,
	// which adds half an allocation for each location.
	allocations float64
}{
	"copy":   {(*hotPath).copying, 1.8},
	"images": {func(h *hotPath, tb testing.TB) func() { return h.tailing(tb, true) }, 6.5},
	"reads":  {func(h *hotPath, tb testing.TB) func() { return h.tailing(tb, false) }, 7.5},
}

func TestEachDocumentIsWrittenOnceAndNoneThatStayedIsDeleted(t *testing.T) {
	const documents, size = 2*documentsPerPart + 1, 2 * flushBytes / documentsPerPart // several parts, and flushes in each
	for name, path := range hotPaths {
		h := newHotPath(t, documents, size)
		path.work(h, t)()
		if upserts, deletes := h.upserts.Load(), h.deletes.Load(); upserts != documents || deletes != 0 {
			t.Errorf("%s: %d documents took %d upserts and %d deletes", name, documents, upserts, deletes)
		}
	}
}

func TestPartsGrowToKeepALargeBatchToOneRound(t *testing.T) {
	for documents, parts := range map[int64]int64{1000: 1, 1001: 2, 4000: 4, 4001: 4, 8000: 4, 8001: 5} {
		h := newHotPath(t, int(documents), 1)
		h.tailing(t, true)()
		if requests, upserts := h.requests.Load(), h.upserts.Load(); requests != parts || upserts != documents {
			t.Errorf("%d documents took %d upserts in %d requests, not %d", documents, upserts, requests, parts)
		}
	}
}

func TestAllocationsForEachDocumentAreFew(t *testing.T) {
	for name, path := range hotPaths {
		if got := testing.AllocsPerRun(5, path.work(newHotPath(t, hotPage, 900), t)) / hotPage; got > path.allocations {
			t.Errorf("%s makes %.2f allocations for each document, and may make %g", name, got, path.allocations)
		}
	}
}

func BenchmarkDocumentsToWrites(b *testing.B) {
	for name, path := range hotPaths {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			work := path.work(newHotPath(b, hotPage, 900), b)
			for b.Loop() {
				work()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*hotPage), "ns/document")
		})
	}
}

// rejectingFirstPart has a slow sink, and a source that rejects the read of the first part.
type rejectingFirstPart struct {
	*hotPath
	writeFailure error
}

func (r rejectingFirstPart) Keys(
	ctx context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error,
) error {
	if ids[0].Int32() == 0 {
		return snapshot.ErrRejected
	}
	return r.hotPath.Keys(ctx, q, ids, visit)
}

func (r rejectingFirstPart) Write(ctx context.Context, g sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	if err := cmp.Or(retry.Sleep(ctx, time.Second), r.writeFailure); err != nil {
		return nil, err
	}
	return r.hotPath.Write(ctx, g, writes)
}

func TestRejectedPartLeavesNoWriteOfAnotherInDoubt(t *testing.T) {
	for failure, want := range map[error]error{nil: snapshot.ErrRejected, errInjected: errInjected} {
		synctest.Test(t, func(t *testing.T) {
			h := newHotPath(t, documentsPerPart+1, 1)
			faulty := rejectingFirstPart{h, failure}
			h.generation.Source, h.generation.Writer = faulty, faulty
			c := newChanges(h.generation.Mapping)
			for _, row := range h.rows {
				c.reread(state.Document{Namespace: items, ID: row.ID}, bson.Timestamp{I: 1})
			}
			_, err := h.generation.Apply(t.Context(), c)
			if !errors.Is(err, want) || errors.Is(err, snapshot.ErrRejected) != (h.upserts.Load() == 1) {
				t.Errorf("got %v after %d acknowledged writes, want %v", err, h.upserts.Load(), want)
			}
		})
	}
}
