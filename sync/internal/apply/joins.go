package apply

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

// refreshParents rewrites every source document that embeds a changed joined document, a page at a time.
func (g *Generation) refreshParents(ctx context.Context, c *Changes) error {
	for key, byIdentity := range c.joined {
		values := slices.Collect(maps.Values(byIdentity))
		for _, ns := range g.Sources() {
			if ns.DB != key.database {
				continue
			}
			if err := g.unlessReplaced(g.findParents(ctx, ns, key.join, values, c.latest)); err != nil {
				return err
			}
		}
	}
	return nil
}

// findParents follows a join's values up to the documents of the source collection ns, and rewrites those. It may take
// the links as they are now, rather than at the time of the change, because a link that has changed since has an event
// of its own.
func (g *Generation) findParents(
	ctx context.Context, ns mapping.Namespace, join *mapping.Join, values []bson.RawValue, at bson.Timestamp,
) error {
	q := g.Query(ns, at)
	var search snapshot.Search
	visit := func(parents []bson.Raw) error {
		c := newChanges(g.Mapping)
		for _, parent := range parents {
			c.reread(state.Document{Namespace: ns, ID: parent.Lookup("_id")}, at)
		}
		return g.Apply(ctx, c)
	}
	if above := join.Parent; above != nil {
		q = snapshot.Query{Namespace: mapping.Namespace{DB: ns.DB, Collection: above.From}, NotBefore: at}
		search.Fields = []string{above.Foreign}
		if collations := g.collations.Load(); collations != nil {
			search.Collation = (*collations)[ns]
		}
		visit = func(links []bson.Raw) error {
			var values []bson.RawValue
			for _, link := range links {
				values = append(values, above.Values(link)...)
			}
			return g.findParents(ctx, ns, above, values, at)
		}
	}
	for some := range slices.Chunk(values, joinValuesPerSearch) {
		search.Selector = join.Parents(some)
		if err := g.Source.Search(ctx, q, search, visit); err != nil {
			return err
		}
	}
	return nil
}
