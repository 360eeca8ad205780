package sync

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// source is the part of snapshot.Reader that a replica uses.
type source interface {
	Now(ctx context.Context) (bson.Timestamp, error)
	Keys(ctx context.Context, q snapshot.Query, ids []bson.RawValue, visit func(snapshot.Page) error) error
	Range(ctx context.Context, q snapshot.Query, span snapshot.Span, visit func(snapshot.Page) error) error
	Search(ctx context.Context, q snapshot.Query, search snapshot.Search, visit func([]bson.Raw) error) error
}

// replica is one partition's share of one generation, for one term. The tail and the copy write through it at once.
type replica struct {
	generation sinks.Generation
	mapping    *mapping.Mapping
	partition  snapshot.Partition
	// since is the time after which the tail applies events. What came before is the copy's.
	since bson.Timestamp
	// record is the generation as the catalog has it now.
	record atomic.Pointer[state.Generation]
	// collations holds those of the source collections that have one, by which their lookups compare.
	collations atomic.Pointer[map[mapping.Namespace]bson.Raw]

	source  source
	writer  sinks.Writer
	letters letterbox
	// lettered is set before the first letter is recorded. Until then a good write has none to clear.
	lettered atomic.Bool
	// puzzled is set when a collection turned out not to be the known one. Nothing is written for it then: the tail will
	// come to its drop or rename, or else the review finds that there was none.
	puzzled atomic.Bool
	// estranged is set while none of the known source collections exists and no drop explains that. The source may then
	// be another cluster, so a collection that is new is not believed. Only the tail's goroutine uses it.
	estranged bool
	monitor   *monitor
}

// vacancy is a location that a document may have left.
type vacancy struct {
	location mapping.Location
	time     bson.Timestamp
	ns       mapping.Namespace
	// tenant is that document, as it was while it had the location.
	tenant bson.Raw
}

const (
	documentsPerPart = 1000
	partsAtOnce      = 4
)

// apply makes the generation agree with the changes. Only the tail calls it, one call at a time, so a write that is
// being retried is never overtaken by the next one to its location.
func (r *replica) apply(ctx context.Context, c *changes) error {
	if len(c.documents) <= documentsPerPart || len(c.joined) > 0 || !r.mapping.Exclusive() {
		return r.applyPart(ctx, c)
	}
	// These documents share no location, so the sink can work on one part while the next is being read.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsAtOnce)
	var rejection atomic.Pointer[error]
	for documents := range slices.Chunk(c.documents, documentsPerPart) {
		part := *c
		part.documents = documents
		group.Go(func() error {
			err := r.applyPart(ctx, &part)
			// The term outlives a rejection, so that must neither cut another part's write short nor hide its failure.
			if isRejected(err) {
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

func (r *replica) applyPart(ctx context.Context, c *changes) error {
	out := r.newOutbox()
	vacancies, err := r.place(ctx, c, out)
	if err != nil {
		return err
	}
	vacancies = slices.DeleteFunc(vacancies, func(v vacancy) bool { return out.overrides(v.location, v.time) })
	if !r.mapping.Exclusive() && r.generation.Definition.Format != mapping.FormatNone {
		if err := r.placeRivals(ctx, vacancies, out); err != nil {
			return err
		}
	}
	if r.generation.Definition.Routing != "" && len(vacancies) > 0 {
		// Two routings can lead to one shard, where the delete would hide the document until its upsert arrives.
		if err := out.flush(ctx); err != nil {
			return err
		}
	}
	// Whoever holds the location now has been written at a higher version, so the delete takes effect only if nobody does.
	for _, v := range vacancies {
		out.add(parcel{Write: sinks.Write{Location: v.location, Version: sinks.DeleteAt(v.time)}})
	}
	if err := out.close(ctx); err != nil {
		return err
	}
	return r.refreshParents(ctx, c)
}

// place writes each changed document where it belongs now, and returns the locations that they may have left.
func (r *replica) place(ctx context.Context, c *changes, out *outbox) ([]vacancy, error) {
	var vacancies []vacancy
	// Most documents have not moved. That shows only while their write is in the outbox, so before each flush.
	vacate := func(ns mapping.Namespace, tenant bson.Raw, at bson.Timestamp) {
		if location, err := r.mapping.Locate(ns, tenant); err == nil && !out.overrides(location, at) {
			vacancies = append(vacancies, vacancy{location: location, time: at, ns: ns, tenant: tenant})
		}
	}
	vacateEarlier := func(d *change) {
		for _, tenant := range d.earlier {
			vacate(d.Namespace, tenant, d.time)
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
			out.settle(d.Document, d.time)
		}
		vacateEarlier(d)
	}
	for ns, ids := range unread {
		err := r.source.Keys(ctx, r.query(ns, c.latest), ids, func(page snapshot.Page) error {
			out.addPage(ns, page)
			for _, id := range page.Asked {
				vacateEarlier(c.index[state.Document{Namespace: ns, ID: id}.Key()])
			}
			for _, row := range page.Rows {
				if row.Shaped == nil && row.Source != nil {
					vacate(ns, row.Source, page.At)
				}
			}
			return out.flushIfFull(ctx)
		})
		if err := r.unlessReplaced(err); err != nil {
			return nil, err
		}
	}
	return vacancies, nil
}

const rivalsPerSearch = 200

// placeRivals writes the other documents that belong at the vacated locations, as when two have swapped their sku.
func (r *replica) placeRivals(ctx context.Context, vacancies []vacancy, out *outbox) error {
	vacated := map[mapping.Location]bool{}
	tenants := map[mapping.Namespace][]bson.Raw{}
	var latest bson.Timestamp
	for _, v := range vacancies {
		latest = later(latest, v.time)
		if place := v.location.Unrouted(); !vacated[place] {
			vacated[place], tenants[v.ns] = true, append(tenants[v.ns], v.tenant)
		}
	}
	for from, all := range tenants {
		for some := range slices.Chunk(all, rivalsPerSearch) {
			for _, ns := range r.sources() {
				selector, possible := r.mapping.Rivals(ns, from, some)
				if !possible {
					continue
				}
				q := r.query(ns, latest)
				search := snapshot.Search{Selector: selector, Fields: r.mapping.LocationFields()}
				err := r.source.Search(ctx, q, search, func(candidates []bson.Raw) error {
					var ids []bson.RawValue
					for _, candidate := range candidates {
						if location, err := r.mapping.Locate(ns, candidate); err == nil && vacated[location.Unrouted()] {
							ids = append(ids, candidate.Lookup("_id"))
						}
					}
					return r.source.Keys(ctx, q, ids, func(page snapshot.Page) error {
						out.addPage(ns, page)
						return out.flushIfFull(ctx)
					})
				})
				if err := r.unlessReplaced(err); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *replica) query(ns mapping.Namespace, notBefore bson.Timestamp) snapshot.Query {
	q := snapshot.Query{Namespace: ns, Mapping: r.mapping, Partition: r.partition, NotBefore: notBefore}
	if known := r.record.Load().Collection(ns); known != nil {
		q.UUID = known.UUID
	}
	return q
}

// sources lists the source collections that the generation knows to exist.
func (r *replica) sources() (all []mapping.Namespace) {
	for _, known := range r.record.Load().Collections {
		if !known.Dropped && r.mapping.Matches(known.Namespace) {
			all = append(all, known.Namespace)
		}
	}
	return all
}

func (r *replica) unlessReplaced(err error) error {
	if errors.Is(err, snapshot.ErrReplaced) {
		r.puzzled.Store(true)
		return nil
	}
	return err
}
