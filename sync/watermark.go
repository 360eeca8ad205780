package sync

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// A span aims at spanBytes of source documents, and at being written well within its shelf life.
const (
	spanBytes     = 1 << 20
	spanDuration  = shelfLife / 4
	firstSpanSize = 500
	maxSpanSize   = 5000
	// spansPerSecond keeps a copy with a rate limit smooth.
	spansPerSecond = 4
)

// watermark turns spans that finish in any order into one place before which everything is copied.
type watermark struct {
	progress *progress
	rate     int

	mu   sync.Mutex
	part state.Copy
	// pending holds the spans from the first unfinished one on, in order.
	pending []*pendingSpan
	// size is that of the span being cut, and fitting the one that the last span to finish suggests.
	size, fitting int
}

type pendingSpan struct {
	mark  *watermark
	ns    mapping.Namespace
	span  snapshot.Span
	size  int
	done  bool
	yield copied
}

func (w *watermark) spanSize() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size = cmp.Or(w.fitting, firstSpanSize)
	if w.rate > 0 {
		w.size = min(w.size, w.rate/spansPerSecond)
	}
	w.size = max(w.size, 1)
	return w.size
}

func (w *watermark) begin(ns mapping.Namespace, span snapshot.Span) *pendingSpan {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &pendingSpan{mark: w, ns: ns, span: span, size: w.size}
	w.pending = append(w.pending, s)
	return s
}

func (w *watermark) finish(s *pendingSpan, yield copied) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s.done, s.yield = true, yield
	if yield.documents > 0 {
		inTime := int64(s.size) * int64(spanDuration) / int64(max(yield.took, time.Millisecond))
		w.fitting = max(1, min(spanBytes*yield.documents/max(yield.bytes, 1), int(min(inTime, maxSpanSize))))
	}
	finished := 0
	for ; finished < len(w.pending) && w.pending[finished].done; finished++ {
		head := w.pending[finished]
		w.part.Documents += int64(head.yield.documents)
		w.part.Namespace, w.part.From = head.ns, head.span.To
		scanned := head.size
		if head.span.Last {
			// The least name that sorts after this one.
			w.part.Namespace.Collection += "\x00"
			w.part.From, scanned = bson.RawValue{}, head.yield.documents
		}
		w.part.Scanned = min(w.part.Scanned+int64(scanned), w.part.Total)
	}
	w.pending = slices.Delete(w.pending, 0, finished)
	w.progress.setCopy(w.part)
}
