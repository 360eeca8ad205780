package apply

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

const joinValuesPerSearch = 1000

var errTooManyParents = errors.New("more parents than fit a page")

// refreshFewParents leaves more than a page of parents to a job, since every other mapping waits for the tail.
func (g *Generation) refreshFewParents(ctx context.Context, p *pass, c *Changes) error {
	room := PageSize
	err := g.eachParent(ctx, c, func(parents *Changes) error {
		if room -= len(parents.documents); room < 0 {
			return errTooManyParents
		}
		return g.applyPart(ctx, p, parents)
	})
	if p.missed.parents = errors.Is(err, errTooManyParents); p.missed.parents {
		return nil
	}
	return err
}

// eachParent calls write with some at a time of the source documents that embed a changed joined document.
func (g *Generation) eachParent(ctx context.Context, c *Changes, write func(*Changes) error) error {
	for key, byIdentity := range c.joined {
		values := slices.Collect(maps.Values(byIdentity))
		for _, ns := range g.Sources() {
			if ns.DB != key.database {
				continue
			}
			if err := g.unlessReplaced(g.findParents(ctx, ns, key.join, values, c.latest, write)); err != nil {
				return err
			}
		}
	}
	return nil
}

// findParents follows a join's values up to the documents of the source collection ns, and has those written. It may
// take the links as they are now, rather than at the time of the change, because a link that has changed since has an
// event of its own.
func (g *Generation) findParents(
	ctx context.Context, ns mapping.Namespace, join *mapping.Join, values []bson.RawValue, at bson.Timestamp,
	write func(*Changes) error,
) (err error) {
	q := g.Query(ns, at)
	var search snapshot.Search
	visit := func(parents []bson.Raw) error {
		c := newChanges(g.Mapping)
		for _, parent := range parents {
			c.reread(state.Document{Namespace: ns, ID: parent.Lookup("_id")}, at)
		}
		return write(c)
	}
	if above := join.Parent; above != nil {
		if search.Collation, err = g.collationOf(ctx, q); err != nil {
			return err
		}
		q = snapshot.Query{Namespace: mapping.Namespace{DB: ns.DB, Collection: above.From}, NotBefore: at}
		for _, equality := range above.Equalities() {
			search.Fields = append(search.Fields, equality.Foreign)
		}
		visit = func(links []bson.Raw) error {
			var values []bson.RawValue
			for _, link := range links {
				values = append(values, above.Links(link)...)
			}
			return g.findParents(ctx, ns, above, values, at, write)
		}
	}
	for some := range slices.Chunk(values, joinValuesPerSearch) {
		search.Selector = join.LinkedParents(some)
		if err := g.Source.Search(ctx, q, search, visit); err != nil {
			return err
		}
	}
	return nil
}

func (g *Generation) collationOf(ctx context.Context, q snapshot.Query) (bson.Raw, error) {
	if known, found := g.collations.Load(q.UUID); found {
		return known.(bson.Raw), nil
	}
	collation, err := g.Source.Collation(ctx, q)
	if err == nil {
		g.collations.Store(q.UUID, collation)
	}
	return collation, err
}
