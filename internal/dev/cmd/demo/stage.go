package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

const productCount = 1000

// stage is the servers, the shop and the service.
type stage struct {
	// name starts the name of each database, index and key.
	name                string
	binary, config, log string
	statusAddr          string
	servers             *testenv.Servers
	redis               *redis.Client
	products, brands    *mongo.Collection
	service             *testenv.Process
	cleanups            []func(context.Context) error
}

func (s *stage) later(cleanup func(context.Context) error) { s.cleanups = append(s.cleanups, cleanup) }

func (s *stage) close() {
	fmt.Println("\nCleaning up.")
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		if err := cleanup(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "demo: cleaning up:", err)
		}
	}
}

func (s *stage) open(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "driftless-demo-")
	if err != nil {
		return err
	}
	s.later(func(context.Context) error { return os.RemoveAll(dir) })
	s.config, s.log = filepath.Join(dir, "driftless.yaml"), filepath.Join(dir, "driftless.log")

	fmt.Println("Starting MongoDB, a search server and Redis. The first run installs them, which takes a few minutes.")
	if s.servers, err = testenv.StartServers(ctx, testenv.ServersOptions{}); err != nil {
		return err
	}
	s.later(func(context.Context) error { s.servers.Close(); return nil })
	fmt.Println("Building Driftless.")
	if s.binary, err = testenv.BuildDriftless(ctx, dir); err != nil {
		return err
	}
	port, reservation, err := testenv.ReservePort()
	if err != nil {
		return err
	}
	s.later(func(context.Context) error { return reservation.Close() })
	s.statusAddr = fmt.Sprint("127.0.0.1:", port)
	return s.connect()
}

func (s *stage) connect() error {
	s.name = "shop"
	// Servers that the environment names may have a shop already, and keep what the demo leaves.
	borrowed := os.Getenv(testenv.MongoVariable)+os.Getenv(testenv.SearchVariable)+os.Getenv(testenv.RedisVariable) != ""
	if borrowed {
		s.name += "_" + strings.ToLower(rand.Text()[:8])
	}
	redisOptions, err := redis.ParseURL(s.servers.RedisURL)
	if err != nil {
		return err
	}
	client, err := mongo.Connect(options.Client().ApplyURI(s.servers.MongoURI))
	if err != nil {
		return err
	}
	s.redis = redis.NewClient(redisOptions)
	s.later(func(ctx context.Context) error { return errors.Join(client.Disconnect(ctx), s.redis.Close()) })
	db := client.Database(s.name)
	s.products, s.brands = db.Collection("products"), db.Collection("brands")
	if borrowed {
		s.later(func(ctx context.Context) error {
			keys, err := s.keys(ctx)
			keys = append(keys, "driftless:"+s.name+":ledger", sinkfacts.PositionKey(s.name, "outbox"), s.stream())
			return errors.Join(err, s.redis.Unlink(ctx, keys...).Err(),
				s.servers.DeleteIndexes(ctx, s.name), db.Drop(ctx), client.Database(s.name+"_state").Drop(ctx))
		})
	}
	return nil
}

func (s *stage) stock(ctx context.Context) error {
	fmt.Printf("Loading %d products of %d brands into MongoDB.\n", productCount, shop.BrandCount)
	_, err := s.products.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: map[string]int{"brand_id": 1}})
	return errors.Join(err, shop.Load(ctx, s.products, productCount, shop.NewProduct),
		shop.Load(ctx, s.brands, shop.BrandCount, shop.NewBrand))
}
