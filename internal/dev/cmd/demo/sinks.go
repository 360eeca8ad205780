package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// listing is what the mapping makes of a product. The zero value is an absent one.
type listing struct {
	Name, Category string
	Price          float64
	Stock          int
	Brand          struct{ Name string }
}

func (s *stage) index() string     { return s.name + "-products" }
func (s *stage) key(id int) string { return s.name + ":product:" + strconv.Itoa(id) }

// expected joins the source by hand.
func (s *stage) expected(ctx context.Context) (map[int]listing, error) {
	var products []shop.Product
	var brands []shop.Brand
	cursor, err := s.products.Find(ctx, bson.M{})
	if err == nil {
		err = cursor.All(ctx, &products)
	}
	if err == nil {
		cursor, err = s.brands.Find(ctx, bson.M{})
	}
	if err == nil {
		err = cursor.All(ctx, &brands)
	}
	names := map[int]string{}
	for _, brand := range brands {
		names[brand.ID] = brand.Name
	}
	listings := map[int]listing{}
	for _, p := range products {
		listings[p.ID] = listing{p.Name, p.Category, p.Price, p.Stock, struct{ Name string }{names[p.BrandID]}}
	}
	return listings, err
}

// read returns a product's JSON in each sink, or nil where it is absent.
func (s *stage) read(ctx context.Context, id int) (indexed, cached []byte, err error) {
	var reply struct {
		Source json.RawMessage `json:"_source"`
	}
	err = s.servers.CallSearch(ctx, http.MethodGet, fmt.Sprintf("/%s/_doc/%d", s.index(), id), nil, &reply)
	if err != nil && !errors.Is(err, testenv.ErrNotFound) {
		return nil, nil, err
	}
	if cached, err = s.redis.Get(ctx, s.key(id)).Bytes(); errors.Is(err, redis.Nil) {
		return reply.Source, nil, nil
	}
	return reply.Source, cached, err
}

// differs explains how a sink's JSON is not what it should be, or returns nil.
func differs(sink string, id int, text []byte, want listing) error {
	var got listing
	if text != nil {
		if err := json.Unmarshal(text, &got); err != nil {
			return fmt.Errorf("product %d in %s: %w", id, sink, err)
		}
	}
	if got != want {
		return fmt.Errorf("product %d is %+v in %s, and %+v in MongoDB", id, got, sink, want)
	}
	return nil
}

func (s *stage) keys(ctx context.Context) (keys []string, err error) {
	return s.redis.Keys(ctx, s.name+":product:*").Result()
}

// compare fails if a search or a read of Redis shows any product missing, stale or left over.
func (s *stage) compare(ctx context.Context) error {
	var reply struct {
		Hits struct {
			Hits []struct {
				ID     int             `json:"_id,string"`
				Source json.RawMessage `json:"_source"`
			}
		}
	}
	path := fmt.Sprintf("/%s/_search?size=%d", s.index(), 2*productCount)
	if err := s.servers.CallSearch(ctx, http.MethodGet, path, nil, &reply); err != nil {
		return err
	}
	want, mongoErr := s.expected(ctx)
	keys, redisErr := s.keys(ctx)
	if err := errors.Join(mongoErr, redisErr); err != nil {
		return err
	}
	hits := reply.Hits.Hits
	if len(hits) != len(want) || len(keys) != len(want) {
		return fmt.Errorf("there are %d products in MongoDB, %d in search and %d in Redis", len(want), len(hits), len(keys))
	}
	for i, hit := range hits {
		keys[i] = s.key(hit.ID)
	}
	values, err := s.redis.MGet(ctx, keys...).Result()
	for i := 0; i < len(hits) && err == nil; i++ {
		id := hits[i].ID
		cached, _ := values[i].(string)
		err = errors.Join(differs("search", id, hits[i].Source, want[id]), differs("Redis", id, []byte(cached), want[id]))
	}
	return err
}
