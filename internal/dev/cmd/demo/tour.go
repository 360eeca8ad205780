package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

// change is a write to the source, and what it should make of one product.
type change struct {
	story string
	id    int
	write func() (any, error)
	edit  func(*listing)
}

func (s *stage) showChanges(ctx context.Context) error {
	const repriced, rebranded, deleted = 7, 8, 9
	added := shop.NewProduct(productCount)
	brand := shop.NewBrand(shop.NewProduct(rebranded).BrandID)
	listings, err := s.expected(ctx)
	if err != nil {
		return err
	}
	for _, c := range []change{{
		fmt.Sprintf("Cut the price of product %d from %.2f to 4.99", repriced, listings[repriced].Price), repriced,
		func() (any, error) {
			return s.products.UpdateByID(ctx, repriced, bson.M{"$set": bson.M{"price": 4.99}})
		},
		func(l *listing) { l.Price = 4.99 },
	}, {
		fmt.Sprintf("Add product %d", added.ID), added.ID,
		func() (any, error) { return s.products.InsertOne(ctx, added) },
		func(l *listing) {
			*l = listing{Name: added.Name, Category: added.Category, Price: added.Price, Stock: added.Stock}
			l.Brand.Name = shop.NewBrand(added.BrandID).Name
		},
	}, {
		fmt.Sprintf("Rename the brand %s to Northlight, which changes product %d and others", brand.Name, rebranded),
		rebranded,
		func() (any, error) {
			return s.brands.UpdateByID(ctx, brand.ID, bson.M{"$set": bson.M{"name": "Northlight"}})
		},
		func(l *listing) { l.Brand.Name = "Northlight" },
	}, {
		fmt.Sprintf("Delete product %d", deleted), deleted,
		func() (any, error) { return s.products.DeleteOne(ctx, bson.M{"_id": deleted}) },
		func(l *listing) { *l = listing{} },
	}} {
		want := listings[c.id]
		c.edit(&want)
		if err := s.show(ctx, c, want); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) show(ctx context.Context, c change, want listing) error {
	fmt.Printf("\n%s.\n", c.story)
	if _, err := c.write(); err != nil {
		return err
	}
	var indexed, cached []byte
	took, err := s.await(ctx, func(ctx context.Context) (err error) {
		indexed, cached, err = s.read(ctx, c.id)
		return errors.Join(err, differs("search", c.id, indexed, want), differs("Redis", c.id, cached, want))
	})
	if err == nil {
		fmt.Printf("  search  %s\n  Redis   %s\n  seen in both after %s\n",
			cmp.Or(string(indexed), "(gone)"), cmp.Or(string(cached), "(gone)"), took)
	}
	return err
}

func (s *stage) compareAll(ctx context.Context) error {
	_, err := s.await(ctx, s.compare)
	if err == nil {
		fmt.Println("\nBoth sinks equal MongoDB: no product is missing, stale or left over.")
	}
	return err
}

func (s *stage) suggest() {
	fmt.Printf(`
Driftless is still running. Its status page is http://%[1]s/
In another terminal, try:

  export DRIFTLESS_CONFIG=%[2]s
  alias driftless=%[3]s
  driftless status
  curl '%[4]s/%[5]s/_search?q=brand.name:northlight&size=2&pretty'

Damage the index, and have the damage found and mended:

  curl -X DELETE '%[4]s/%[5]s/_doc/7?refresh'
  driftless verify --repair

With mongosh and redis-cli, make a change of your own:

  mongosh '%[6]s' --eval 'db.getSiblingDB("%[7]s").products.updateOne({_id: 7}, {$set: {stock: 0}})'
  redis-cli -u '%[8]s' GET %[9]s

The log is %[10]s. Ctrl-C stops everything and deletes the data.
`, s.statusAddr, s.config, s.binary, withoutUser(s.servers.SearchURL), s.index(), withoutUser(s.servers.MongoURI),
		s.name, withoutUser(s.servers.RedisURL), s.key(7), s.log)
}

// withoutUser keeps the password of a server that the environment names off the screen.
func withoutUser(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "SERVER"
	}
	parsed.User = nil
	return parsed.String()
}
