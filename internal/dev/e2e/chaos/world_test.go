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

	mongo    *testenv.MongoServer
	redis    *testenv.RedisServer
	search   *testenv.SearchServer // nil for the shared one
	links    map[string]*testenv.TCPProxy
	requests *testenv.SearchProxy

	shop      *shop.Shop
	writer    *shop.Writer
	processes [][2]*harness.Process // by partition
	schedule  []string
}

func newWorld(t *testing.T, l layout, worldSeed uint64, counts *tally) *world {
	w := &world{layout: l, t: t, counts: counts, random: rand.New(rand.NewPCG(worldSeed, 0))}
	// The oplog is kept for an hour, so that history is lost only when a fault says so.
	w.mongo = testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true, Args: []string{"--oplogMinRetentionHours=1"}})
	w.redis = testenv.PrivateRedis(t, testenv.RedisOptions{})
	servers := []harness.Option{harness.WithMongo(w.mongo), harness.WithRedis(w.redis)}
	if l.searchRestarts > 0 {
		w.search = testenv.PrivateSearch(t, testenv.SearchOptions{})
		servers = append(servers, harness.WithSearch(w.search))
	}
	w.World = harness.New(t, servers...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("repeat with: make chaos SEED=%d FAULTS=%d\nschedule:\n%s\ngenerations: %+v",
				*seed, *faultCount, strings.Join(w.schedule, "\n"), w.lastCatalogs())
		}
	})
	w.requests = w.ProxySearch()
	w.links = map[string]*testenv.TCPProxy{inMongo: w.ProxyMongo(), inSearch: w.ProxySearchTCP(), inRedis: w.ProxyRedis()}
	w.Config(fmt.Sprintf("%spartitions: %d\nsnapshot: {rate: 600}\nstate:\n  lease: %s",
		shop.Config, l.partitions, *lease))
	w.Patience = max(w.Patience, 30**lease)
	w.shop = shop.Open(t, w.World)
	w.shop.Stock(true)

	w.writer = w.shop.Write(w.random.Uint64())
	for partition := range l.partitions {
		w.processes = append(w.processes, [2]*harness.Process{w.start(partition), w.start(partition)})
	}
	w.awaitServing()
	w.settle()
	return w
}

func (w *world) note(format string, args ...any) {
	w.schedule = append(w.schedule, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// play injects a round's faults during writes, and then asks the oracle.
func (w *world) play(round []*kind) {
	calm := !slices.ContainsFunc(round, func(k *kind) bool { return k.rebuilds })
	w.note("round begins; a rebuild is allowed: %t", !calm)
	before := w.lastGenerations()
	w.writer = w.shop.Write(w.random.Uint64())
	for _, k := range round {
		w.inject(k, rand.New(rand.NewPCG(w.random.Uint64(), 0)))
	}
	w.settle()
	if after := w.lastGenerations(); calm && after != before {
		w.t.Fatalf("a round that needs no rebuild took the last generations from %s to %s", before, after)
	}
	w.counts.addRound(calm, w.writer.Done())
}

// inject repeats a fault until it has taken effect.
func (w *world) inject(k *kind, random *rand.Rand) {
	for range 10 {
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
	w.AwaitExact(shop.Targets()...)
	w.note("exact")
}

// finish shows that nothing late spoilt the last round, and that no generation was left behind.
func (w *world) finish() {
	w.MustRun("verify")
	for partition := range w.processes {
		w.leader(partition) // also checks that both still run
		for _, process := range w.processes[partition] {
			process.AwaitLog(standing) // a process handles SIGTERM only once it has started
			process.Stop()
		}
	}
	w.AssertExact(shop.Targets()...)
	const want = 6 // one for each of three mappings and two regions, and the control index
	if indexes := w.Indexes(); len(indexes) != want {
		w.t.Errorf("want %d indexes, got %v", want, indexes)
	}
}
