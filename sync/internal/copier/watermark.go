package copier

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

// A range aims at rangeBytes of source documents, and at being written well before its read is too old.
const (
	rangeBytes     = 1 << 20
	rangeDuration  = apply.MaxReadAge / 4
	firstRangeSize = 500
	maxRangeSize   = 5000
	// Each range takes a round trip to cut, one after the other. So with a distant source it has rangeBytes for
	// each cutPerRangeBytes of that time.
	cutPerRangeBytes = 4 * time.Millisecond
	maxRangeBytes    = 4 * rangeBytes
	// rangesPerSecond keeps a copy with a rate limit smooth.
	rangesPerSecond = 4
)

// watermark turns ranges that finish in any order into one place before which everything is copied.
type watermark struct {
	progress *checkpoint.Progress
	maxSize  int

	mu   sync.Mutex
	part state.Copy
	// pending holds the ranges from the first unfinished one on, in order.
	pending []*pendingRange
	// size is that of the range being cut, and fitting the one that the last range to finish suggests.
	size, fitting int
	// cutBegan is for that range. The quickest cut so far tells the distance to the source.
	cutBegan    time.Time
	quickestCut time.Duration
}

type pendingRange struct {
	ns     mapping.Namespace
	span   snapshot.Span
	size   int
	done   bool
	copied apply.Copied
}

func (w *watermark) nextSize() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size, w.cutBegan = min(cmp.Or(w.fitting, firstRangeSize), w.maxSize), time.Now()
	return w.size
}

func (w *watermark) begin(ns mapping.Namespace, span snapshot.Span) *pendingRange {
	w.mu.Lock()
	defer w.mu.Unlock()
	took := time.Since(w.cutBegan)
	w.quickestCut = min(cmp.Or(w.quickestCut, took), took)
	r := &pendingRange{ns: ns, span: span, size: w.size}
	w.pending = append(w.pending, r)
	return r
}

func (w *watermark) finish(r *pendingRange, copied apply.Copied) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r.done, r.copied = true, copied
	if copied.Documents > 0 {
		inTime := int64(r.size) * int64(rangeDuration) / int64(max(copied.Took, time.Millisecond))
		bytes := min(rangeBytes*max(1, int64(w.quickestCut/cutPerRangeBytes)), maxRangeBytes)
		w.fitting = int(max(1, min(bytes*int64(copied.Documents)/int64(max(copied.Bytes, 1)), inTime, maxRangeSize)))
	}
	finished := 0
	for ; finished < len(w.pending) && w.pending[finished].done; finished++ {
		head := w.pending[finished]
		w.part.Documents += int64(head.copied.Documents - head.copied.Refused)
		next, scanned := after(head.ns, head.span), head.size
		if w.part.Namespace, w.part.From = next.Namespace, next.From; head.span.Last {
			scanned = head.copied.Documents
		}
		w.part.Scanned = min(w.part.Scanned+int64(scanned), w.part.Total)
	}
	w.pending = slices.Delete(w.pending, 0, finished)
	w.progress.SetCopy(w.part)
}
