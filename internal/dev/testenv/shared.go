package testenv

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// The variables that name the shared servers.
const (
	MongoVariable  = "DRIFTLESS_TEST_MONGODB_URI"
	SearchVariable = "DRIFTLESS_TEST_SEARCH_URL"
	RedisVariable  = "DRIFTLESS_TEST_REDIS_URL"
)

// Mongo returns the URI of the replica set that all tests share.
func Mongo(tb testing.TB) string { tb.Helper(); return shared(tb, MongoVariable) }

// Search returns the URL of the search server that all tests share.
func Search(tb testing.TB) string { tb.Helper(); return shared(tb, SearchVariable) }

// Redis returns the URL of the Redis server that all tests share.
func Redis(tb testing.TB) string { tb.Helper(); return shared(tb, RedisVariable) }

// Name returns a name that no other test uses, fit for a database, an index or a key prefix.
func Name(testing.TB) string { return uniqueName() }

// Must fails the test if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func uniqueName() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// needServer skips the test under -short, which is how make quick leaves it out. A missing server never skips one.
func needServer(tb testing.TB) {
	if tb.Helper(); testing.Short() {
		tb.Skip("needs a server")
	}
}

func shared(tb testing.TB, variable string) string {
	tb.Helper()
	needServer(tb)
	url := os.Getenv(variable)
	if url == "" {
		tb.Fatalf("%s is not set: use make test, or go run ./internal/dev/cmd/withservers -- go test PACKAGE", variable)
	}
	return url
}

// Servers is one server of each kind.
type Servers struct {
	MongoURI, SearchURL, RedisURL string

	closers []func() // of the servers that StartServers started, never of those that the environment named
}

// ServersOptions configures [StartServers].
type ServersOptions struct {
	// Plain leaves the servers as their makers tuned them, with data on disk. Use it for measurements.
	Plain bool
}

// StartServers returns the servers that the environment names, and starts the others: from conda-forge if it can,
// else with Docker.
func StartServers(ctx context.Context, options ServersOptions) (*Servers, error) {
	s := &Servers{
		MongoURI:  os.Getenv(MongoVariable),
		SearchURL: os.Getenv(SearchVariable),
		RedisURL:  os.Getenv(RedisVariable),
	}
	if s.MongoURI != "" && s.SearchURL != "" && s.RedisURL != "" {
		return s, nil
	}
	start := s.startNative
	if condaTool() == "" {
		start = s.startContainers
	}
	if err := start(ctx, options); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Servers) startNative(ctx context.Context, options ServersOptions) error {
	s.closers = make([]func(), 3)
	starting, ctx := errgroup.WithContext(ctx)
	if s.SearchURL == "" {
		starting.Go(func() error {
			server, err := startSearch(ctx, SearchOptions{Plain: options.Plain, HeapMB: 2048})
			if err == nil {
				s.SearchURL, s.closers[0] = server.URL, server.Close
			}
			return err
		})
	}
	if s.MongoURI == "" {
		starting.Go(func() error {
			server, err := StartMongo(ctx, MongoOptions{Plain: options.Plain, CacheMB: 1024})
			if err == nil {
				s.MongoURI, s.closers[1] = server.URI, server.Close
			}
			return err
		})
	}
	if s.RedisURL == "" {
		starting.Go(func() error {
			server, err := StartRedis(ctx, RedisOptions{Volatile: true})
			if err == nil {
				s.RedisURL, s.closers[2] = server.URL, server.Close
			}
			return err
		})
	}
	return starting.Wait()
}

// Environ returns the three variables as NAME=value.
func (s *Servers) Environ() []string {
	return []string{MongoVariable + "=" + s.MongoURI, SearchVariable + "=" + s.SearchURL, RedisVariable + "=" + s.RedisURL}
}

// Close ends the servers that StartServers started, and deletes their data.
func (s *Servers) Close() {
	for _, closeServer := range s.closers {
		if closeServer != nil {
			closeServer()
		}
	}
	s.closers = nil
}
