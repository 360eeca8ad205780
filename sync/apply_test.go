package sync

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
)

// hotPath is a replica between a source that answers from memory and a sink that only counts.
type hotPath struct {
	source
	sinks.Writer
	replica          *replica
	rows             []snapshot.Row
	upserts, deletes atomic.Int64
}

const hotPage = documentsPerPart

func newHotPath(tb testing.TB, documents, size int) *hotPath {
	h := &hotPath{}
	for id := range int32(documents) {
		raw := toBSON(bson.M{"_id": id, "price": 1.5, "text": strings.Repeat("x", size)})
		h.rows = append(h.rows, snapshot.Row{ID: modelID(id), Source: raw, Shaped: raw})
	}
	h.replica = &replica{
		mapping: compiled(tb, mapping.Definition{Key: "item:{{_id}}"}),
		source:  h, writer: h, monitor: newMonitor(slog.New(slog.DiscardHandler)),
	}
	h.replica.record.Store(&state.Generation{})
	return h
}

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
	return visit(snapshot.Page{At: modelTime(1), Rows: h.rows})
}

func (h *hotPath) Write(_ context.Context, _ sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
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
	events := make([]event, len(h.rows))
	for i, row := range h.rows {
		events[i] = event{kind: updated, time: modelTime(i + 1), ns: modelNamespace, key: toBSON(bson.M{"_id": row.ID})}
		if withImages {
			events[i].after = row.Source
		}
	}
	return func() {
		c, _ := h.replica.collect(events, func(mapping.Namespace) bool { return false })
		if err := h.replica.apply(tb.Context(), c); err != nil {
			tb.Fatal(err)
		}
	}
}

func (h *hotPath) copying(tb testing.TB) func() {
	p := newProgress(state.Checkpoint{})
	return func() {
		if _, err := h.replica.copySpan(tb.Context(), h, p, modelNamespace, snapshot.Span{}); err != nil {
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
	for failure, want := range map[error]error{nil: snapshot.ErrRejected, errModelFault: errModelFault} {
		synctest.Test(t, func(t *testing.T) {
			h := newHotPath(t, documentsPerPart+1, 1)
			faulty := rejectingFirstPart{h, failure}
			h.replica.source, h.replica.writer = faulty, faulty
			c := newChanges(h.replica.mapping)
			for _, row := range h.rows {
				c.reread(state.Document{Namespace: modelNamespace, ID: row.ID}, modelTime(1))
			}
			err := h.replica.apply(t.Context(), c)
			if !errors.Is(err, want) || isRejected(err) != (h.upserts.Load() == 1) {
				t.Errorf("got %v after %d acknowledged writes, want %v", err, h.upserts.Load(), want)
			}
		})
	}
}
