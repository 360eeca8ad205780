package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

type layout struct {
	partitions int
	// searchRestarts is how many restarts are left for the search server. A world with any has one of its own.
	searchRestarts int
}

// The servers, as targets of faults. The sinks have the names that the config gives them.
const (
	inMongo  = "mongodb"
	inSearch = "elasticsearch"
	inRedis  = "redis"
)

// world is one deployment, with a leader and a standby for each partition and a proxy before each server.
type world struct {
	*harness.World
	layout
	t      *testing.T
	counts *tally
	// random is drawn from once for each round and planned fault, so that timing never shifts the schedule.
	random *rand.Rand

	shared    *production // nil if the servers are single, and the world's own
	mongo     *testenv.MongoServer
	redis     *testenv.RedisServer
	search    *testenv.SearchServer // nil for the shared one
	links     map[string]*testenv.TCPProxy
	requests  *testenv.SearchProxy
	model     *testenv.FakeModel
	embedders string

	shop        *shop.Shop
	writer      *shop.Writer
	processes   [][2]*harness.Process // by partition
	schedule    []string
	stopReading func()
}

// keepOplog makes sure that history is lost only when a fault says so.
const keepOplog = "--oplogMinRetentionHours=1"

// startOwnServers returns where users search.
func (w *world) startOwnServers() (nodes []string) {
	w.mongo = testenv.PrivateMongo(w.t, testenv.MongoOptions{TinyOplog: true, Args: []string{keepOplog}})
	w.redis = testenv.PrivateRedis(w.t, testenv.RedisOptions{})
	servers := []harness.Option{harness.WithMongo(w.mongo), harness.WithRedis(w.redis)}
	if w.searchRestarts > 0 {
		w.search = testenv.PrivateSearch(w.t, testenv.SearchOptions{})
		servers = append(servers, harness.WithSearch(w.search))
	}
	w.World = harness.New(w.t, servers...)
	nodes = []string{w.SearchURL}
	w.requests = w.ProxySearch()
	w.links = map[string]*testenv.TCPProxy{inMongo: w.ProxyMongo(), inSearch: w.ProxySearchTCP(), inRedis: w.ProxyRedis()}
	w.shop = shop.Open(w.t, w.World)
	return nodes
}

// joinProduction returns where users search.
func (w *world) joinProduction() (nodes []string) {
	w.mongo, w.search, w.redis = w.shared.mongo, w.shared.search, w.shared.redis
	forOracle := testenv.ProxySearch(w.t, w.search.URLs...)
	forOracle.LimitWait(2 * time.Second)
	forOracle.CheckHealth(1)
	w.World = harness.New(w.t, harness.WithMongo(w.mongo), harness.WithRedis(w.redis),
		harness.WithSearch(&testenv.SearchServer{URL: forOracle.URL}))
	w.requests = testenv.ProxySearch(w.t, w.search.URLs...)
	w.requests.LimitWait(5 * time.Second)
	w.requests.CheckHealth(3)
	w.SearchURL = w.requests.URL
	w.links = map[string]*testenv.TCPProxy{
		inMongo: w.mongo.ProxyMembers(w.t), inSearch: w.ProxySearchTCP(), inRedis: w.redis.ProxySentinel(w.t),
	}
	w.MongoURI, w.RedisURL, w.Patience = w.links[inMongo].URL, w.links[inRedis].URL, 4*time.Minute
	w.shop = shop.Open(w.t, w.World)
	w.shop.Pause = 300 * time.Millisecond // every write wakes the streams of all worlds
	return w.search.URLs
}

func newWorld(t *testing.T, l layout, shared *production, worldSeed uint64, counts *tally) *world {
	w := &world{layout: l, t: t, shared: shared, counts: counts, random: rand.New(rand.NewPCG(worldSeed, 0))}
	connect := w.startOwnServers
	if shared != nil {
		// The faults of the worlds that are ready wait until this one has stocked its shop.
		defer shared.keepWhole()()
		connect = w.joinProduction
	}
	nodes := connect()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("repeat with: make chaos TOPOLOGY=%s SEED=%d FAULTS=%d\nschedule:\n%s\ngenerations: %+v",
				*topology, *seed, *faultCount, strings.Join(w.schedule, "\n"), w.lastCatalogs())
		}
	})
	w.model, w.embedders = w.StartModel()
	w.configure("", "")
	w.Patience = max(w.Patience, 30**lease)
	w.shop.Stock(true)
	w.Insert(parts[0], `{"_id": 0}`)

	w.writer = w.shop.Write(w.random.Uint64())
	for partition := range l.partitions {
		w.processes = append(w.processes, [2]*harness.Process{w.start(partition), w.start(partition)})
	}
	w.awaitServing()
	w.settle()
	w.stopReading = w.read(nodes)
	return w
}

func (w *world) note(format string, args ...any) {
	w.schedule = append(w.schedule, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// play injects a round's faults during writes, and then asks the oracle.
func (w *world) play(round []*kind) {
	calm := !slices.ContainsFunc(round, func(k *kind) bool { return k.rebuilds })
	w.note("round begins; a rebuild is allowed: %t", !calm)
	began, before := time.Now(), w.lastGenerations()
	w.writer = w.shop.Write(w.random.Uint64())
	for _, k := range round {
		w.inject(k, rand.New(rand.NewPCG(w.random.Uint64(), 0)))
	}
	w.settle()
	after := w.lastGenerations()
	allowed := before
	if !calm || w.shared != nil && w.shared.historyLoss.showsAfter(began) {
		allowed = after
	} else if w.shared != nil && w.shared.redisLoss.showsAfter(began) {
		allowed.redis = after.redis
	}
	if after != allowed {
		w.t.Fatalf("a round that needs no rebuild took the last generations from %s to %s", before, after)
	}
	w.counts.addRound(after == before, w.writer.Done())
}

// inject repeats a fault until it has taken effect.
func (w *world) inject(k *kind, random *rand.Rand) {
	for range 10 {
		if w.shared != nil && w.shared.t.Failed() {
			w.t.Skip("the run has failed, which may have left the shared servers broken")
		}
		// The other faults fall into the recovery from the one before.
		if random.IntN(3) > 0 {
			w.shop.AwaitFlow()
		}
		w.writer.AwaitWrites(3)
		w.note("%s", k.name)
		target, tookEffect := k.inject(w, random)
		w.writer.AwaitWrites(1)
		w.note("  of %s; took effect: %t", target, tookEffect)
		if tookEffect {
			w.counts.addFault(k.name, target, w.partitions)
			return
		}
	}
	w.t.Fatalf("the fault %q never took effect", k.name)
}

func (w *world) settle() {
	w.writer.Stop()
	w.note("writes have stopped")
	w.awaitServing()
	w.AwaitExact(targets()...)
	w.note("exact")
}

// finish shows that nothing late spoilt the last round, and that no generation was left behind.
func (w *world) finish() {
	if w.shared != nil {
		defer w.shared.keepWhole()()
		w.shop.AwaitFlow()
		w.awaitServing()
		w.AwaitExact(targets()...)
	}
	w.MustRun("verify")
	var report struct {
		Letters []any `json:"dead_letters"`
	}
	if code := w.RunJSON(&report, "dead-letters", "list").Code; code != 0 || len(report.Letters) > 0 {
		w.t.Errorf("dead-letters list exited with %d, and has these good documents: %v", code, report.Letters)
	}
	w.stopReading()
	for partition := range w.processes {
		w.leader(partition) // also checks that both still run
		for _, process := range w.processes[partition] {
			process.AwaitLog(standing) // a process handles SIGTERM only once it has started
			process.Stop()
		}
	}
	w.AssertExact(targets()...)
	const want = 8 // one for each of five mappings and two regions, and the control index
	if indexes := w.Indexes(); len(indexes) != want {
		w.t.Errorf("want %d indexes, got %v", want, indexes)
	}
}
