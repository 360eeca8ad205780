package harness

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// World is one test's deployment. Its clients go straight to the servers, never through a proxy.
type World struct {
	Name    string // of the deployment and of DB; the value of %name%
	Mongo   *mongo.Client
	DB      *mongo.Database
	StateDB *mongo.Database
	Redis   redis.UniversalClient

	Dir      string        // the binary's working directory, which holds driftless.yaml
	Env      []string      // more variables for the binary, as NAME=value
	Patience time.Duration // how long any wait lasts before it fails the test

	// The servers as the binary sees them: %mongo%, %search% and %redis%.
	MongoURI, SearchURL, RedisURL string

	tb           testing.TB
	directSearch string
	http         *http.Client
	privateRedis *testenv.RedisServer
	snippet      string
}

// Option puts a private server in the place of a shared one.
type Option func(*World)

// WithMongo makes a private MongoDB the source.
func WithMongo(server *testenv.MongoServer) Option {
	return func(w *World) { w.MongoURI, w.Mongo = server.URI, server.Client }
}

// WithSearch makes a private server the search sink.
func WithSearch(server *testenv.SearchServer) Option {
	return func(w *World) { w.SearchURL = server.URL }
}

// WithRedis makes a private Redis, of any topology, the Redis sink.
func WithRedis(server *testenv.RedisServer) Option {
	return func(w *World) { w.privateRedis, w.RedisURL, w.Redis = server, server.URL, server.Client }
}

// New makes a world that is cleaned up after the test.
func New(tb testing.TB, with ...Option) *World {
	tb.Helper()
	w := &World{
		Name: testenv.Name(tb), Dir: tb.TempDir(), Patience: 90 * time.Second,
		tb: tb, http: &http.Client{Transport: &http.Transport{}, Timeout: 2 * time.Minute},
	}
	tb.Cleanup(w.http.CloseIdleConnections)
	for _, option := range with {
		option(w)
	}
	if w.Mongo == nil {
		var err error
		w.MongoURI = testenv.Mongo(tb)
		w.Mongo, err = mongo.Connect(options.Client().ApplyURI(w.MongoURI))
		testenv.Must(tb, err)
		w.cleanUp("databases", w.dropDatabases)
	}
	if w.SearchURL == "" {
		w.SearchURL = testenv.Search(tb)
		w.cleanUp("indexes", w.deleteIndexes)
	}
	if w.Redis == nil {
		w.RedisURL = testenv.Redis(tb)
		settings, err := redis.ParseURL(w.RedisURL)
		testenv.Must(tb, err)
		settings.ReadTimeout = time.Minute
		w.Redis = redis.NewClient(settings)
		w.cleanUp("keys", w.deleteKeys)
	}
	w.directSearch = strings.TrimSuffix(w.SearchURL, "/")
	w.DB, w.StateDB = w.Mongo.Database(w.Name), w.Mongo.Database("state_"+w.Name)
	return w
}

// ProxyMongo sends the processes that start from now on to MongoDB through a proxy, for source and state alike.
func (w *World) ProxyMongo() *testenv.TCPProxy { return w.proxyTCP(&w.MongoURI) }

// ProxyRedis sends the processes that start from now on to a one-node Redis through a proxy.
func (w *World) ProxyRedis() *testenv.TCPProxy { return w.proxyTCP(&w.RedisURL) }

// ProxySearchTCP sends the processes that start from now on to the search server through a TCP proxy.
func (w *World) ProxySearchTCP() *testenv.TCPProxy { return w.proxyTCP(&w.SearchURL) }

// ProxySearch sends the processes that start from now on to the search server through an HTTP proxy.
func (w *World) ProxySearch() *testenv.SearchProxy {
	proxy := testenv.ProxySearch(w.tb, w.SearchURL)
	w.SearchURL = proxy.URL
	return proxy
}

func (w *World) proxyTCP(url *string) *testenv.TCPProxy {
	proxy := testenv.ProxyTCP(w.tb, *url)
	*url = proxy.URL
	return proxy
}

// Expand replaces %name%, %mongo%, %search% and %redis%.
func (w *World) Expand(text string) string {
	return strings.NewReplacer(
		"%name%", w.Name, "%mongo%", w.MongoURI, "%search%", w.SearchURL, "%redis%", w.RedisURL,
	).Replace(text)
}

// Eventually calls check until it returns nil, and fails the test with its last error if that takes too long.
func (w *World) Eventually(check func() error) {
	w.tb.Helper()
	deadline := time.Now().Add(w.Patience)
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			w.tb.Fatalf("still after %s: %v", w.Patience, err)
		}
		time.Sleep(pause)
	}
}

func (w *World) must(err error) {
	w.tb.Helper()
	testenv.Must(w.tb, err)
}
