// Package apply turns changes, and the pages of a copy, into acknowledged writes for one generation. It reads the
// source, and writes documents to the sink and dead letters to the state. It never touches the catalog.
package apply

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

// Source is the part of MongoDB that a generation reads.
type Source interface {
	IsState(ns mapping.Namespace) bool
	Now(ctx context.Context) (bson.Timestamp, error)
	Keys(ctx context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error) error
	Range(ctx context.Context, q snapshot.Query, span snapshot.Span, visit func(snapshot.Page) error) error
	Search(ctx context.Context, q snapshot.Query, search snapshot.Search, visit func([]bson.Raw) error) error
}

// DeadLetters holds those of one generation.
type DeadLetters interface {
	Record(ctx context.Context, letters []state.Letter) error
	Clear(ctx context.Context, outcomes []state.Outcome) error
	Versions(ctx context.Context, documents []state.Document) ([]sinks.Version, error)
	Page(ctx context.Context, after state.LetterID, limit int) ([]state.Letter, error)
}

// Generation is one partition's share of one generation, for one term. The tail and the copy write through it at once.
type Generation struct {
	InSink    sinks.Generation
	Mapping   *mapping.Mapping
	Partition snapshot.Partition
	// Since is the time after which the tail applies events. What came before is the copy's.
	Since bson.Timestamp
	// Record is the generation as the catalog has it now.
	Record  *atomic.Pointer[state.Generation]
	Source  Source
	Writer  sinks.Writer
	Letters DeadLetters
	Monitor *health.Monitor
	// Stuck is called while the sink has long taken none of the tail's writes. If it freezes the generation, they end.
	Stuck func(ctx context.Context, generation int64) error
	// SawUnknownUUID is set when an event or read shows another collection UUID than the recorded one. Its documents are
	// skipped, and the collections are inspected again.
	SawUnknownUUID atomic.Bool

	// hasDeadLetters is set before the first letter is recorded. Until then a good write has none to clear.
	hasDeadLetters atomic.Bool
	retries        letterRetries
	unanswered     unansweredWrites
	// collations holds those of the source collections that have one, by which their lookups compare.
	collations atomic.Pointer[map[mapping.Namespace]bson.Raw]
	// maybeWrongCluster keeps a new collection from being believed. Only the tail's goroutine uses it.
	maybeWrongCluster bool
}

// Open comes before the first write.
func (g *Generation) Open(ctx context.Context) error {
	some, err := g.Letters.Page(ctx, state.LetterID{}, 1)
	g.hasDeadLetters.Store(len(some) > 0)
	g.retries.wanted.Store(len(some) > 0)
	return err
}

// SetCollectionFacts takes the result of an inspection: the collections that exist, and whether none of the known
// sources is among them though no drop explains that.
func (g *Generation) SetCollectionFacts(listed []snapshot.Collection, maybeWrongCluster bool) {
	collations := map[mapping.Namespace]bson.Raw{}
	for _, c := range listed {
		collations[c.Namespace] = c.Collation
	}
	g.collations.Store(&collations)
	g.maybeWrongCluster = maybeWrongCluster
}

// oldLocation is a location that a document may have left.
type oldLocation struct {
	location mapping.Location
	time     bson.Timestamp
	ns       mapping.Namespace
	// oldDocument is that document, as it was while it had the location.
	oldDocument bson.Raw
}

const (
	documentsPerPart = 1000
	partsAtOnce      = 4
)

// Apply makes the generation agree with the changes. Only the tail calls it, one call at a time, so a write that is
// being retried is never overtaken by the next one to its location.
func (g *Generation) Apply(ctx context.Context, c *Changes) error {
	if len(c.documents) <= documentsPerPart || len(c.joined) > 0 || !g.Mapping.Exclusive() {
		return g.applyPart(ctx, c)
	}
	// These documents share no location, so the sink can work on one part while the next is being read.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsAtOnce)
	var rejection atomic.Pointer[error]
	for documents := range slices.Chunk(c.documents, documentsPerPart) {
		part := *c
		part.documents = documents
		group.Go(func() error {
			err := g.applyPart(ctx, &part)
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
// of a batch of events, so it cannot undo a newer write.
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
	if err := g.Apply(ctx, c); err != nil {
		return err
	}
	out := g.newWriteBatch()
	for _, location := range locations {
		out.addDelete(location, sinks.DeleteAt(at))
	}
	return out.close(ctx)
}

func (g *Generation) applyPart(ctx context.Context, c *Changes) error {
	out := g.newWriteBatch()
	left, err := g.writeDocuments(ctx, c, out)
	if err != nil {
		return err
	}
	left = slices.DeleteFunc(left, func(v oldLocation) bool { return out.overrides(v.location, v.time) })
	if !g.Mapping.Exclusive() && g.InSink.Definition.Format != mapping.FormatNone {
		if err := g.writeCurrentOwners(ctx, left, out); err != nil {
			return err
		}
	}
	if g.InSink.Definition.Routing != "" && len(left) > 0 {
		// Two routings can lead to one shard, where the delete would hide the document until its upsert arrives.
		if err := out.flush(ctx); err != nil {
			return err
		}
	}
	// Whoever holds the location now has been written at a higher version, so the delete takes effect only if nobody does.
	for _, v := range left {
		out.addDelete(v.location, sinks.DeleteAt(v.time))
	}
	if err := out.close(ctx); err != nil {
		return err
	}
	return g.refreshParents(ctx, c)
}

// writeDocuments writes each changed document where it belongs now, and returns the locations that they may have left.
func (g *Generation) writeDocuments(ctx context.Context, c *Changes, out *writeBatch) ([]oldLocation, error) {
	var left []oldLocation
	// Most documents have not moved. That shows only while their write is pending, so before each flush.
	leave := func(ns mapping.Namespace, oldDocument bson.Raw, at bson.Timestamp) {
		if location, err := g.Mapping.Locate(ns, oldDocument); err == nil && !out.overrides(location, at) {
			left = append(left, oldLocation{location: location, time: at, ns: ns, oldDocument: oldDocument})
		}
	}
	leaveEarlier := func(d *change) {
		for _, oldDocument := range d.earlier {
			leave(d.Namespace, oldDocument, d.time)
		}
	}

	unread := map[mapping.Namespace][]bson.RawValue{}
	for _, d := range c.documents {
		switch {
		case d.mustRead:
			unread[d.Namespace] = append(unread[d.Namespace], d.ID)
			continue
		case d.image != nil:
			out.addRow(d.Namespace, snapshot.Row{ID: d.ID, Source: d.image, Shaped: d.image}, d.time)
		default:
			out.markAbsent(d.Document, d.time)
		}
		leaveEarlier(d)
	}
	for ns, ids := range unread {
		err := g.Source.Keys(ctx, g.Query(ns, c.latest), ids, func(page snapshot.Page) error {
			out.addPage(ns, page)
			for _, id := range page.Asked {
				leaveEarlier(c.index[state.Document{Namespace: ns, ID: id}.Key()])
			}
			for _, row := range page.Rows {
				if row.Shaped == nil && row.Source != nil {
					leave(ns, row.Source, page.At)
				}
			}
			return out.flushIfFull(ctx)
		})
		if err := g.unlessReplaced(err); err != nil {
			return nil, err
		}
	}
	return left, nil
}

const locationsPerSearch = 200

// writeCurrentOwners writes the other documents that belong at the locations left, as when two have swapped their sku.
func (g *Generation) writeCurrentOwners(ctx context.Context, left []oldLocation, out *writeBatch) error {
	vacated := map[mapping.Location]bool{}
	oldDocuments := map[mapping.Namespace][]bson.Raw{}
	var latest bson.Timestamp
	for _, v := range left {
		latest = clustertime.Later(latest, v.time)
		if place := v.location.Unrouted(); !vacated[place] {
			vacated[place], oldDocuments[v.ns] = true, append(oldDocuments[v.ns], v.oldDocument)
		}
	}
	for from, all := range oldDocuments {
		for some := range slices.Chunk(all, locationsPerSearch) {
			for _, ns := range g.Sources() {
				selector, possible := g.Mapping.Rivals(ns, from, some)
				if !possible {
					continue
				}
				q := g.Query(ns, latest)
				search := snapshot.Search{Selector: selector, Fields: g.Mapping.LocationFields()}
				err := g.Source.Search(ctx, q, search, func(candidates []bson.Raw) error {
					var ids []bson.RawValue
					for _, candidate := range candidates {
						if location, err := g.Mapping.Locate(ns, candidate); err == nil && vacated[location.Unrouted()] {
							ids = append(ids, candidate.Lookup("_id"))
						}
					}
					return g.Source.Keys(ctx, q, ids, func(page snapshot.Page) error {
						out.addPage(ns, page)
						return out.flushIfFull(ctx)
					})
				})
				if err := g.unlessReplaced(err); err != nil {
					return err
				}
			}
		}
	}
	return nil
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
func (g *Generation) Sources() (all []mapping.Namespace) {
	for _, known := range g.Record.Load().Collections {
		if !known.Dropped && g.Mapping.Matches(known.Namespace) {
			all = append(all, known.Namespace)
		}
	}
	return all
}

func (g *Generation) unlessReplaced(err error) error {
	if errors.Is(err, snapshot.ErrReplaced) {
		g.SawUnknownUUID.Store(true)
		return nil
	}
	return err
}
