package apply

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// oldLocation is a location that a document may have left.
type oldLocation struct {
	location mapping.Location
	time     bson.Timestamp
	ns       mapping.Namespace
	// oldDocument is that document, as it was while it had the location.
	oldDocument bson.Raw
}

// applyPart writes the changed documents, and empties the locations that they have left.
func (g *Generation) applyPart(ctx context.Context, p *pass, c *Changes) error {
	out := g.newWriteBatch(p)
	left, err := g.writeDocuments(ctx, c, out)
	if err != nil {
		return err
	}
	left = slices.DeleteFunc(left, func(v oldLocation) bool { return out.overrides(v.location, v.time) })
	if !g.Mapping.Exclusive() && g.InSink.Definition.Format != mapping.FormatNone {
		if err := g.writeCurrentOwners(ctx, left, c.latest, out); err != nil {
			return err
		}
	}
	if g.InSink.Definition.Routing != "" && len(left) > 0 {
		// Two routings can lead to one shard, where the delete would hide the document until its upsert arrives.
		if err := out.flush(ctx); err != nil {
			return err
		}
		left = slices.DeleteFunc(left, func(v oldLocation) bool { return p.missed.has(v.location.Index) })
	}
	// Whoever holds the location now has been written at a higher version, so the delete takes effect only if nobody does.
	for _, v := range left {
		out.addDelete(v.location, sinks.DeleteAt(v.time))
	}
	return out.close(ctx)
}

// writeDocuments writes each changed document where it belongs now, and returns the locations that they may have left.
func (g *Generation) writeDocuments(ctx context.Context, c *Changes, out *writeBatch) ([]oldLocation, error) {
	var left []oldLocation
	// Most documents have not moved. That shows only while their write is pending, so before each flush.
	leave := func(ns mapping.Namespace, oldDocument bson.Raw, at bson.Timestamp) {
		var room [1]mapping.Location
		locations, _ := g.Mapping.AppendLocations(room[:0], ns, oldDocument) // without any it was a dead letter
		for _, location := range locations {
			if !out.overrides(location, at) {
				left = append(left, oldLocation{location: location, time: at, ns: ns, oldDocument: oldDocument})
			}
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
		q := g.Query(ns, c.latest)
		q.SourceForLocation = true
		err := g.Source.Keys(ctx, q, ids, func(page snapshot.Page) error {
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

var errAllHeld = errors.New("every member has a document that holds it")

// writeCurrentOwners writes the other documents that belong at the locations left, as when two have swapped their sku.
func (g *Generation) writeCurrentOwners(
	ctx context.Context, left []oldLocation, latest bson.Timestamp, out *writeBatch,
) error {
	vacated := map[mapping.Location]bool{}
	oldDocuments := map[mapping.Namespace][]bson.Raw{}
	for _, v := range left {
		latest = clustertime.Later(latest, v.time)
		if place := v.location.Unrouted(); !vacated[place] {
			vacated[place], oldDocuments[v.ns] = true, append(oldDocuments[v.ns], v.oldDocument)
		}
	}
	// A member of a set is the same whichever of its many holders writes it.
	oneHolderSuffices := g.InSink.Definition.Format == mapping.FormatMember && !g.InSink.Definition.HasBody()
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
						locations, _ := g.Mapping.AppendLocations(nil, ns, candidate)
						if slices.ContainsFunc(locations, func(l mapping.Location) bool { return vacated[l.Unrouted()] }) {
							ids = append(ids, candidate.Lookup("_id"))
						}
					}
					return g.Source.Keys(ctx, q, ids, func(page snapshot.Page) error {
						out.addPage(ns, page)
						if oneHolderSuffices {
							maps.DeleteFunc(vacated, func(l mapping.Location, _ bool) bool { return out.overrides(l, latest) })
						}
						if len(vacated) == 0 {
							return errAllHeld
						}
						return out.flushIfFull(ctx)
					})
				})
				if errors.Is(err, errAllHeld) {
					return nil
				} else if err := g.unlessReplaced(err); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
