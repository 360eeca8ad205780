package apply

import (
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

const (
	// PageSize is how many documents a job writes in one turn, and so how long the tail may have to wait for it.
	PageSize = 250
	// maxVainRequests is how many an index may turn away whole before its replay is given up for now. One is not enough,
	// as it may hold just one document that never gets through.
	maxVainRequests = 3
)

// Replay applies events again that the tail has passed, a page at a time. Their images may be older than a delete which
// the sink has forgotten, so it reads each document, no earlier than what the tail has applied.
type Replay struct {
	*Generation
	Progress *checkpoint.Progress
	// JoinsOnly says that the tail has written the changed source documents itself.
	JoinsOnly bool
	// Wrote is told the number of documents of each page.
	Wrote func(documents int)
	// Indexes has that of each job. The replay goes on while any of them takes writes.
	Indexes []string
	vain    map[string]int
}

// Apply returns what must be repeated, or ErrDeferred if that is all of it.
func (r *Replay) Apply(ctx context.Context, c *Changes) (*Missed, error) {
	if r.vain == nil {
		r.vain = map[string]int{}
	}
	p := &pass{kind: inReplay, missed: Missed{vain: r.vain}}
	mayTake := func(index string) bool { return r.vain[index] < maxVainRequests }
	if r.JoinsOnly {
		c.documents, c.skipped = nil, nil
	}
	if err := r.addLettered(ctx, c); err != nil {
		return nil, err
	}
	for _, d := range c.documents {
		d.mustRead = d.mustRead || d.image != nil
	}
	write := func(all *Changes) error {
		for documents := range slices.Chunk(all.documents, PageSize) {
			err := r.pageWithVectors(ctx, p, func() error {
				part := *all
				part.documents, part.latest = documents, clustertime.Later(all.latest, r.Progress.Seen())
				return r.applyPart(ctx, p, &part)
			})
			if err != nil {
				return err
			}
			if r.Wrote(len(documents)); !slices.ContainsFunc(r.Indexes, mayTake) {
				return ErrDeferred
			}
		}
		return nil
	}
	err := write(c)
	if err == nil {
		err = r.eachParent(ctx, c, write)
	}
	return &p.missed, err
}

// Page runs one page of a job in its turn, or fails with ErrDeferred if nothing may be written now.
func (g *Generation) Page(ctx context.Context, work func() error) error {
	return g.InTurn(ctx, func() error {
		if !g.Record.Load().Writable() {
			return ErrDeferred
		}
		return work()
	})
}

// FillRange writes the documents of a range, or only those that belong in some indexes. It is in order with the tail,
// so unlike a copy it is safe in a published generation. It can fail with ErrDeferred.
func (g *Generation) FillRange(
	ctx context.Context, progress *checkpoint.Progress, ns mapping.Namespace, span snapshot.Span, only map[string]bool,
) (documents int, err error) {
	p := &pass{kind: inJob, only: only}
	err = g.pageWithVectors(ctx, p, func() error {
		documents = 0
		return g.Source.Range(ctx, g.Query(ns, progress.Seen()), span, func(page snapshot.Page) error {
			documents += len(page.Rows)
			out := g.newWriteBatch(p)
			out.addPage(ns, page)
			return out.flush(ctx)
		})
	})
	return documents, cmp.Or(err, p.missed.err())
}

// AwaitWrites returns once no write of a collection that the tail has seen go can still land. The copy must be over.
func (g *Generation) AwaitWrites(ctx context.Context) error {
	return g.Page(ctx, g.unanswered.checkAll)
}

// Empty deletes what locations held before a time. It can fail with ErrDeferred.
func (g *Generation) Empty(ctx context.Context, locations []mapping.Location, at bson.Timestamp) error {
	return g.Page(ctx, func() error { return g.empty(ctx, &pass{kind: inJob}, locations, at) })
}

// ClearLetters clears those of the collections that were dropped, each as of its time.
func (g *Generation) ClearLetters(ctx context.Context, dropped map[mapping.Namespace]bson.Timestamp) error {
	// Only the partition that recorded a letter knows that there are any.
	for after, more := (state.LetterID{}), g.hasDeadLetters.Load(); more; {
		letters, err := g.Letters.Page(ctx, after, lettersPerRetry)
		if err != nil {
			return err
		}
		var outdated []state.Outcome
		for _, letter := range letters {
			if at, found := dropped[letter.Document.Namespace]; found {
				outdated = append(outdated, state.Outcome{Document: letter.Document, Version: sinks.DeleteAt(at) - 1})
			}
			after = letter.ID
		}
		if err := g.Letters.Clear(ctx, outdated); err != nil {
			return err
		}
		more = len(letters) == lettersPerRetry
	}
	return nil
}
