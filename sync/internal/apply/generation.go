// Package apply turns changes, and the pages of a copy, into acknowledged writes for one generation. It reads the
// source, and writes documents to the sink and dead letters to the state. It never touches the catalog.
package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/embed"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

// Source is the part of MongoDB that a generation reads.
type Source interface {
	IsState(ns mapping.Namespace) bool
	Now(ctx context.Context) (bson.Timestamp, error)
	Keys(ctx context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error) error
	Range(ctx context.Context, q snapshot.Query, span snapshot.Span, visit func(snapshot.Page) error) error
	Search(ctx context.Context, q snapshot.Query, search snapshot.Search, visit func([]bson.Raw) error) error
	Collation(ctx context.Context, q snapshot.Query) (bson.Raw, error)
}

// DeadLetters holds those of one generation.
type DeadLetters interface {
	Record(ctx context.Context, letters []state.Letter) error
	Clear(ctx context.Context, outcomes []state.Outcome) error
	Versions(ctx context.Context, documents []state.Document) ([]sinks.Version, error)
	Page(ctx context.Context, after state.LetterID, limit int) ([]state.Letter, error)
}

// Generation is one partition's share of one generation, for one term. The tail and the jobs write through it in turn,
// and the copy beside them.
type Generation struct {
	InSink    sinks.Generation
	Mapping   *mapping.Mapping
	Partition snapshot.Partition
	// Since is the time after which the tail applies events. What came before is the copy's.
	Since bson.Timestamp
	// Record is the generation as the catalog has it now.
	Record  *atomic.Pointer[state.Tracked]
	Source  Source
	Writer  sinks.Writer
	Letters DeadLetters
	Models  *embed.Models
	Monitor *health.Monitor
	// Expires says that a write renews the life of its document.
	Expires bool
	// MaybeWrongCluster keeps a new collection from being believed. It is set while none of the known sources exists,
	// though no drop explains that.
	MaybeWrongCluster atomic.Bool
	// SawUnknownUUID is set when an event or read shows another collection UUID than the recorded one. Its documents are
	// skipped, and the collections are inspected again.
	SawUnknownUUID atomic.Bool
	// IgnoredEvents is set for good once events were skipped whose gap only that inspection will record.
	IgnoredEvents atomic.Bool

	// hasDeadLetters is set before the first letter is recorded. Until then a good write has none to clear.
	hasDeadLetters atomic.Bool
	retries        letterRetries
	unanswered     unansweredWrites
	refusals       refusals
	// turn is held by a batch of the tail or a page of a job.
	turn chan struct{}
	// collations holds, by UUID, those of the source collections, by which their lookups compare.
	collations sync.Map
}

// Open comes before the first write.
func (g *Generation) Open(ctx context.Context) error {
	g.turn = make(chan struct{}, 1)
	some, err := g.Letters.Page(ctx, state.LetterID{}, 1)
	g.hasDeadLetters.Store(len(some) > 0)
	g.retries.wanted.Store(len(some) > 0)
	return err
}

// InTurn runs work while no batch or page of a job is being written, so that a write that is being retried is never
// overtaken by the next one to its location. After a failure that ends the term nothing gets another turn, since a
// write may still be on its way.
func (g *Generation) InTurn(ctx context.Context, work func() error) error {
	select {
	case g.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := work()
	if err == nil || errors.Is(err, ErrDeferred) || errors.Is(err, snapshot.ErrRejected) ||
		errors.Is(err, snapshot.ErrReplaced) {
		<-g.turn
	}
	return err
}

const (
	documentsPerPart = 1000
	partsAtOnce      = 4
)

// Apply is the tail's way to make the generation agree with the changes. It returns what it has left for a job.
func (g *Generation) Apply(ctx context.Context, c *Changes) (*Missed, error) {
	p := &pass{kind: inTail}
	if g.Record.Load().Target.Paused {
		p.missed.add(state.AllIndexes, false)
		return &p.missed, nil
	}
	return &p.missed, g.InTurn(ctx, func() error {
		if err := g.addLettered(ctx, c); err != nil {
			return err
		}
		if err := g.applyParts(ctx, p, c); err != nil {
			return err
		}
		return g.refreshFewParents(ctx, p, c)
	})
}

// addLettered has the skipped documents written after all if they have a dead letter, as people touch those to retry.
func (g *Generation) addLettered(ctx context.Context, c *Changes) error {
	if len(c.skipped) == 0 {
		return nil
	}
	letters, err := g.Letters.Versions(ctx, c.skipped)
	for i, version := range letters {
		if version != 0 && c.index[c.skipped[i].Key()] == nil {
			c.reread(c.skipped[i], c.latest)
		}
	}
	return err
}

func (g *Generation) applyParts(ctx context.Context, p *pass, c *Changes) error {
	if len(c.documents) <= documentsPerPart || !g.Mapping.Exclusive() {
		return g.applyPart(ctx, p, c)
	}
	// These documents share no location, so the sink can work on one part while the next is being read.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsAtOnce)
	var rejection atomic.Pointer[error]
	// Each round of parts takes two round trips, so a large batch has larger parts.
	inOneRound := (len(c.documents) + partsAtOnce - 1) / partsAtOnce
	perPart := min(max(inOneRound, documentsPerPart), 2*documentsPerPart)
	for documents := range slices.Chunk(c.documents, perPart) {
		part := *c
		part.documents = documents
		group.Go(func() error {
			err := g.applyPart(ctx, p, &part)
			// The term outlives a rejection, so that must neither cut another part's write short nor hide its failure.
			if errors.Is(err, snapshot.ErrRejected) {
				rejection.Store(&err)
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || rejection.Load() == nil {
		return err
	}
	return *rejection.Load()
}

// Rewrite reads documents again and writes them as they are now, and empties locations as of a time. It takes the place
// of a batch of events, so it cannot undo a newer write. It can fail with ErrDeferred.
func (g *Generation) Rewrite(
	ctx context.Context, documents []state.Document, locations []mapping.Location, at bson.Timestamp,
) error {
	now, err := g.Source.Now(ctx)
	if err != nil {
		return err
	}
	c := newChanges(g.Mapping)
	for _, document := range documents {
		if known := g.Record.Load().Collection(document.Namespace); known != nil && !known.Dropped {
			c.reread(document, now)
		}
	}
	p := &pass{kind: inJob}
	return g.InTurn(ctx, func() error {
		if err := g.applyParts(ctx, p, c); err != nil {
			return err
		}
		return g.empty(ctx, p, locations, at)
	})
}

func (g *Generation) empty(ctx context.Context, p *pass, locations []mapping.Location, at bson.Timestamp) error {
	out := g.newWriteBatch(p)
	for _, location := range locations {
		out.addDelete(location, sinks.DeleteAt(at))
	}
	return cmp.Or(out.close(ctx), p.missed.err())
}

// Query reads a collection of the generation, if it still has the recorded UUID.
func (g *Generation) Query(ns mapping.Namespace, notBefore bson.Timestamp) snapshot.Query {
	q := snapshot.Query{Namespace: ns, Mapping: g.Mapping, Partition: g.Partition, NotBefore: notBefore}
	if known := g.Record.Load().Collection(ns); known != nil {
		q.UUID = known.UUID
	}
	return q
}

// Sources lists the source collections that the generation knows to exist.
func (g *Generation) Sources() []mapping.Namespace { return g.Record.Load().Sources(g.Mapping) }

func (g *Generation) unlessReplaced(err error) error {
	if errors.Is(err, snapshot.ErrReplaced) {
		g.SawUnknownUUID.Store(true)
		return nil
	}
	return err
}
