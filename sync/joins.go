package sync

import (
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

const joinValuesPerSearch = 1000

// joinsOf returns the lookups that read ns: those that name it, if the generation has a source in its database.
func joinsOf(m *mapping.Mapping, g *state.Generation, ns mapping.Namespace) (joins []*mapping.Join) {
	isSourceBeside := func(c state.Collection) bool { return c.Namespace.DB == ns.DB && m.Matches(c.Namespace) }
	for _, join := range m.Joins() {
		if join.From == ns.Collection && slices.ContainsFunc(g.Collections, isSourceBeside) {
			joins = append(joins, join)
		}
	}
	return joins
}

// refreshParents rewrites every source document that embeds a changed joined document, a page at a time.
func (r *replica) refreshParents(ctx context.Context, c *changes) error {
	for key, byIdentity := range c.joined {
		values := slices.Collect(maps.Values(byIdentity))
		for _, ns := range r.sources() {
			if ns.DB != key.database {
				continue
			}
			if err := r.unlessReplaced(r.climb(ctx, ns, key.join, values, c.latest)); err != nil {
				return err
			}
		}
	}
	return nil
}

// climb follows a join's values up to the documents of the source collection ns. It may take the links as they are
// now, rather than at the time of the change, because a link that has changed since has an event of its own.
func (r *replica) climb(
	ctx context.Context, ns mapping.Namespace, join *mapping.Join, values []bson.RawValue, at bson.Timestamp,
) error {
	q := r.query(ns, at)
	var search snapshot.Search
	visit := func(parents []bson.Raw) error {
		c := newChanges(r.mapping)
		for _, parent := range parents {
			c.reread(state.Document{Namespace: ns, ID: parent.Lookup("_id")}, at)
		}
		return r.apply(ctx, c)
	}
	if above := join.Parent; above != nil {
		q = snapshot.Query{Namespace: mapping.Namespace{DB: ns.DB, Collection: above.From}, NotBefore: at}
		search.Fields = []string{above.Foreign}
		if collations := r.collations.Load(); collations != nil {
			search.Collation = (*collations)[ns]
		}
		visit = func(links []bson.Raw) error {
			var values []bson.RawValue
			for _, link := range links {
				values = append(values, above.Values(link)...)
			}
			return r.climb(ctx, ns, above, values, at)
		}
	}
	for some := range slices.Chunk(values, joinValuesPerSearch) {
		search.Selector = join.Parents(some)
		if err := r.source.Search(ctx, q, search, visit); err != nil {
			return err
		}
	}
	return nil
}
