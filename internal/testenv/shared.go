// Package testenv starts the real servers for tests, the demo and the benchmark.
package testenv

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
)

// Mongo returns the URI of the replica set that all tests share.
func Mongo(tb testing.TB) string { return shared(tb, "DRIFTLESS_TEST_MONGODB_URI") }

// Search returns the URL of the search server that all tests share.
func Search(tb testing.TB) string { return shared(tb, "DRIFTLESS_TEST_SEARCH_URL") }

// Redis returns the URL of the Redis server that all tests share.
func Redis(tb testing.TB) string { return shared(tb, "DRIFTLESS_TEST_REDIS_URL") }

// Name returns a name that no other test uses, fit for a database, an index or a key prefix.
func Name(testing.TB) string { return "t" + strings.ToLower(rand.Text()[:10]) }

func shared(tb testing.TB, variable string) string {
	tb.Helper()
	url := os.Getenv(variable)
	if url == "" {
		tb.Fatalf("%s is not set: run the tests with make test", variable)
	}
	return url
}
