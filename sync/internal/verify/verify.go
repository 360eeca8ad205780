// Package verify compares one generation with the source, by content, while both are being written to.
//
// It goes through the source and fetches each document from the sink, which finds the missing and the stale. Then it
// lists the sink, and what the first pass did not meet is extra. A difference counts only if it is still there after
// the lane has passed it, with no change to the document in between, so lag raises no alarm.
package verify

import (
	"cmp"
	"context"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// Lane is what verification needs of whoever writes to the generation. It is called by one goroutine at a time.
type Lane interface {
	// CatchUp returns once all that was written before the call is applied. It reports false if nothing is running.
	CatchUp(ctx context.Context) (live bool, err error)
	// Changes calls visit with each document, joined ones too, that has changed after the given time.
	Changes(ctx context.Context, after bson.Timestamp, visit func(state.Document)) error
	// Rewrite writes the documents as they are now, and empties the locations as of the given time.
	Rewrite(ctx context.Context, documents []state.Document, locations []mapping.Location, at bson.Timestamp) error
}

// Job is the verification of one generation.
type Job struct {
	Generation sinks.Generation
	Mapping    *mapping.Mapping
	// Start is a time from before the sources were listed: a collection that is not among them has only later writes.
	Start bson.Timestamp
	// Sources are the collections to compare with. If Partial, the sink may hold the documents of others too.
	Sources []snapshot.Collection
	Partial bool
	// Hidden reports whether readers cannot reach an index. Its documents are missing to them, and no repair helps.
	Hidden func(index string) bool
	// Forgotten reports whether an index is meant to be absent, with all its documents.
	Forgotten func(index string) bool

	Source  *snapshot.Reader
	Sink    sinks.Reader
	Letters state.Letters
	Lane    Lane
	// WithVectors completes the bodies of a mapping that embeds, and calls no model.
	WithVectors func(ctx context.Context, m *mapping.Mapping, bodies [][]byte) ([][]byte, error)

	Repair      bool
	Parallelism int
	// Rate is in source documents per second, and 0 is unlimited.
	Rate int
	// Progress is told now and then how far the first pass has come, by one goroutine at a time.
	Progress func(done, total int64)
}

// Kind is a way in which a sink can differ.
type Kind string

// The kinds of difference. A duplicate is a location that several source documents have.
const (
	Missing   Kind = "missing"
	Stale     Kind = "stale"
	Extra     Kind = "extra"
	Duplicate Kind = "duplicate"
)

// Result is what a job found.
type Result struct {
	Checked int64
	Found   map[Kind]int64
	// Repaired counts the differences seen to be gone after a repair, and Remaining those still there. The rest became
	// dead letters.
	Repaired, Remaining int64
	// Ahead counts those whose stored version is ahead of cluster time, which no write of ours can replace.
	Ahead int64
	// Hidden counts those that are missing because their index is hidden.
	Hidden  int64
	Samples []Sample
	Unseen  sinks.Unseen
}

// Sample is one difference.
type Sample struct {
	Kind      Kind
	Location  mapping.Location
	Documents []state.Document
	// Fields holds the paths at which a stale document differs.
	Fields []string
}

const (
	samplesPerKind = 10
	maxUnseen      = 100
	spanSize       = 1000
	// suspectsAtOnce bounds the differences that wait to be confirmed together.
	suspectsAtOnce = 5000
)

type run struct {
	Job
	// mu guards what follows, and the calls of Progress.
	mu        sync.Mutex
	result    Result
	locations *locationSet
	scanned   int64
}

// Run does the job. Memory is flat: the locations that it must remember go to a temporary file when they are many.
func (j Job) Run(ctx context.Context) (Result, error) {
	r := &run{Job: j, result: Result{Found: map[Kind]int64{}, Unseen: sinks.Unseen{}}}
	var total int64
	for _, source := range j.Sources {
		count, err := j.Source.Count(ctx, source.Namespace)
		if err != nil {
			return Result{}, err
		}
		total += count
	}
	r.locations = newLocationSet(total)
	defer r.locations.close()

	if err := r.compareSource(ctx, total); err != nil {
		return Result{}, err
	}
	err := r.compareSink(ctx)
	return r.result, err
}

// compareSource is the first pass.
func (r *run) compareSource(ctx context.Context, total int64) error {
	size, limiter := spanSize, rate.NewLimiter(rate.Inf, 0)
	if r.Rate > 0 {
		size = min(size, max(1, r.Rate/4))
		limiter = rate.NewLimiter(rate.Limit(r.Rate), size)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Parallelism + 1)
	group.Go(func() error {
		for source, c := range r.Sources {
			q := snapshot.Query{Namespace: c.Namespace, UUID: c.UUID, Mapping: r.Mapping, NotBefore: r.Start}
			err := r.Source.Walk(ctx, q, bson.RawValue{}, func() int { return size }, func(span snapshot.Span) error {
				if err := limiter.WaitN(ctx, size); err != nil {
					return err
				}
				group.Go(func() error {
					defer r.report(int64(size), total)
					return r.Source.Range(ctx, q, span, func(page snapshot.Page) error { return r.comparePage(ctx, source, page) })
				})
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (r *run) report(scanned, total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.scanned = min(r.scanned+scanned, total); r.Progress != nil {
		r.Progress(r.scanned, total)
	}
}

func (r *run) comparePage(ctx context.Context, source int, page snapshot.Page) error {
	expected, err := r.expect(ctx, r.Sources[source].Namespace, page)
	if err := cmp.Or(err, r.compare(ctx, expected)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Checked += int64(len(expected))
	for _, e := range expected {
		if r.Hidden(e.Location.Index) {
			r.count(Sample{Kind: Missing, Location: e.Location, Documents: []state.Document{cloneID(e.document)}})
			r.result.Hidden++
			r.result.Remaining++
			continue
		}
		met := entry{Location: e.Location, Source: source, ID: e.document.ID, Suspect: e.differs()}
		if err := r.locations.add(met); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) count(sample Sample) {
	if r.result.Found[sample.Kind]++; r.result.Found[sample.Kind] <= samplesPerKind {
		r.result.Samples = append(r.result.Samples, sample)
	}
}
