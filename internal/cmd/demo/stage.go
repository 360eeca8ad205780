package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/shop"
	"github.com/driftless-sync/driftless/internal/testenv"
)

const productCount = 1000

const configText = `name: %[1]s
source:
  uri: %[2]q
  enable_images: true
state:
  database: %[1]s_state
http:
  listen: %[5]s
sinks:
  elasticsearch:
    url: %[3]q
  redis:
    url: %[4]q
mappings:
  - name: products
    collection: %[1]s.products
    pipeline:
      - $lookup: {from: brands, localField: brand_id, foreignField: _id, as: brand}
      - $unwind: $brand
    include: [name, price, stock, category, brand.name]
    elasticsearch:
      index: %[1]s-products
    redis:
      key: "%[1]s:product:{{_id}}"
`

var errEnded = errors.New("the service has ended")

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
			return errors.Join(err, s.redis.Unlink(ctx, append(keys, "driftless:"+s.name+":ledger")...).Err(),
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

func (s *stage) startDriftless(ctx context.Context) error {
	config := fmt.Sprintf(configText, s.name, s.servers.MongoURI, s.servers.SearchURL, s.servers.RedisURL, s.statusAddr)
	if err := os.WriteFile(s.config, []byte(config), 0o600); err != nil {
		return err
	}
	_, mappings, _ := strings.Cut(config, "mappings:\n")
	fmt.Printf("Starting `driftless run` with this mapping:\n\n%s\n", mappings)
	log, err := os.Create(s.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.binary, "run", "--config", s.config)
	cmd.Stdout, cmd.Stderr = log, log
	if s.service, err = testenv.StartProcess(cmd); err != nil {
		return err
	}
	s.later(func(context.Context) error { s.service.Kill(); return nil })
	took, err := s.await(ctx, s.compare)
	if err == nil {
		fmt.Printf("All %d products are in both sinks, %s after the start.\n", productCount, took)
	}
	return err
}

func (s *stage) stopDriftless() error {
	s.service.Signal(syscall.SIGTERM)
	defer time.AfterFunc(time.Minute, s.service.Kill).Stop()
	if status := s.service.ExitCode(); status != 0 {
		return s.withLog(fmt.Errorf("the service stopped with status %d", status))
	}
	return nil
}

// await repeats a check until it passes, and returns how long that took.
func (s *stage) await(ctx context.Context, check func(context.Context) error) (time.Duration, error) {
	began := time.Now()
	for {
		err, waited := check(ctx), time.Since(began)
		if err == nil {
			return waited.Round(time.Millisecond), nil
		}
		if waited > 2*time.Minute {
			return 0, s.withLog(err)
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-s.service.Done():
			return 0, s.withLog(errEnded)
		case <-time.After(time.Millisecond + waited/10):
		}
	}
}

func (s *stage) withLog(err error) error {
	log, _ := os.ReadFile(s.log)
	return fmt.Errorf("%w\n%s", err, log)
}
