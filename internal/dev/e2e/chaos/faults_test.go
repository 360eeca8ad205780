package chaos

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// kind is a kind of fault. inject returns once the fault is over, though the product may not have recovered yet.
type kind struct {
	name string
	// single and production are its share of a thousand faults in each topology.
	single, production int
	rebuilds           bool
	// shared marks a fault of the servers, which in production is spread over the whole run.
	shared bool
	inject func(*world, *rand.Rand) (target string, tookEffect bool)
}

var kinds = []*kind{
	{name: "SIGKILL", single: 100, production: 50, inject: (*world).kill},
	{name: "SIGSTOP", single: 60, production: 30, inject: (*world).pause},
	{name: "cut connection", single: 100, production: 100, inject: (*world).cut},
	{name: "slow connection", single: 70, production: 60, inject: (*world).slow},
	{name: "lost reply", single: 100, production: 105, inject: (*world).loseReply},
	{name: "late request", single: 50, production: 50, inject: (*world).delayRequest},
	{name: "per-item 429", single: 90, production: 80, inject: (*world).rejectItems},
	{name: "blocked index", single: 30, production: 25, inject: (*world).blockIndex},
	{name: "paused mapping", single: 30, production: 25, inject: (*world).pauseMapping},
	{name: "drop or rename", single: 30, production: 25, inject: (*world).moveCollection},
	{name: "model outage", single: 30, inject: (*world).failModel},
	{name: "reload", single: 30, inject: (*world).reload},
	{name: "server restart", single: 50, production: 25, inject: (*world).restart},
	{name: "oplog rollover", single: 40, production: 25, rebuilds: true, inject: (*world).rollOplog},
	{name: "crash in create", single: 40, production: 25, rebuilds: true, inject: crashAt(planned)},
	{name: "crash in copy", single: 40, production: 25, rebuilds: true, inject: crashAt(copying)},
	{name: "crash in publish", single: 40, production: 25, rebuilds: true, inject: crashAt(publishing)},
	{name: "crash in sweep", single: 40, production: 25, rebuilds: true, inject: crashAt(sweeping)},
	{name: "change and revert", single: 30, rebuilds: true, inject: (*world).changeAndRevert},
	{name: "search node loss", production: 25, shared: true, inject: (*world).loseNode},
	{name: "MongoDB election", production: 25, shared: true, inject: (*world).elect},
	{name: "Redis failover", production: 25, shared: true, inject: (*world).failOver},
	{name: "proxy's 404", production: 40, inject: answerWith(http.StatusNotFound)},
	{name: "proxy's 429", production: 40, inject: answerWith(http.StatusTooManyRequests)},
	{name: "proxy's 502", production: 40, inject: answerWith(http.StatusBadGateway)},
	{name: "proxy's 503", production: 40, inject: answerWith(http.StatusServiceUnavailable)},
	{name: "proxy's 504", production: 40, inject: answerWith(http.StatusGatewayTimeout)},
	{name: "pages in a rebuild", production: 25, rebuilds: true, inject: (*world).flakyRebuild},
}

func oneOf(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// happens reports whether a channel is closed in good time.
func happens(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-time.After(20 * time.Second):
		return false
	}
}

func (w *world) kill(random *rand.Rand) (string, bool) {
	partition := random.IntN(w.partitions)
	w.replace(partition, w.leader(partition))
	return "leader", true
}

// pause wakes the leader only after the standby has taken over and later writes have been made.
func (w *world) pause(random *rand.Rand) (string, bool) {
	partition := random.IntN(w.partitions)
	place := w.leader(partition)
	paused, standby := w.processes[partition][place], w.processes[partition][1-place]
	paused.Signal(syscall.SIGSTOP)
	defer paused.Signal(syscall.SIGCONT)
	w.Eventually(func() error {
		if !leads(standby) {
			return errors.New("the standby has not taken over from a paused leader")
		}
		return nil
	})
	w.writer.AwaitWrites(1 + random.IntN(15))
	return "leader", true
}

// cut breaks the connections to a server: at once, with an outage, or after they have swallowed data.
func (w *world) cut(random *rand.Rand) (string, bool) {
	server := oneOf(random, inMongo, inSearch, inRedis)
	link := w.links[server]
	open := link.Connections()
	switch random.IntN(3) {
	case 0:
		link.Refuse()
		w.writer.AwaitWrites(8)
	case 1:
		link.BlackHole()
		w.writer.AwaitWrites(8)
	}
	link.Cut()
	testenv.Must(w.t, link.Heal())
	return server, open > 0
}

// slow lasts until a write has come through the slow link.
func (w *world) slow(random *rand.Rand) (string, bool) {
	server := oneOf(random, inMongo, inSearch, inRedis)
	w.links[server].Slow(time.Duration(10+random.IntN(40)) * time.Millisecond)
	w.writer.AwaitWrites(5)
	w.shop.AwaitFlow()
	testenv.Must(w.t, w.links[server].Heal())
	return server, true
}

// checkpointWrite is how the command that saves a checkpoint begins, in BSON.
const checkpointWrite = "update\x00\x10\x00\x00\x00driftless_lanes"

func (w *world) loseReply(random *rand.Rand) (string, bool) {
	server := oneOf(random, inSearch, inSearch, inRedis, inRedis, inMongo)
	if server == inSearch {
		return server, w.spoil(true, testenv.Fault{DropReply: true})
	}
	marker := checkpointWrite
	if server == inRedis {
		marker = w.Name + ":" + oneOf(random, "items", "skus", "joined", "region")
	}
	lost := happens(w.links[server].SwallowReply(marker))
	testenv.Must(w.t, w.links[server].Heal())
	return server, lost
}

// spoil gives a fault to the next bulk request, or the next that is none, and reports whether one came.
func (w *world) spoil(bulk bool, fault testenv.Fault) bool {
	var taken atomic.Bool
	came := make(chan struct{})
	w.requests.SetHook(func(request testenv.SearchRequest) testenv.Fault {
		if (request.Bulk > 0) != bulk || taken.Swap(true) {
			return testenv.Fault{}
		}
		close(came)
		return fault
	})
	defer w.requests.SetHook(nil)
	return happens(came)
}

// delayRequest lets a bulk request arrive after its sender has given up on it and has sent later ones.
func (w *world) delayRequest(*rand.Rand) (string, bool) {
	release := make(chan struct{})
	defer close(release)
	held := w.spoil(true, testenv.Fault{Hold: release})
	w.links[inSearch].Cut()
	w.shop.AwaitFlow()
	return inSearch, held
}

// rejectItems turns away every second or third item for a while.
func (w *world) rejectItems(random *rand.Rand) (string, bool) {
	every, enough := 2+random.Int64N(2), make(chan struct{})
	var seen atomic.Int64
	reached := sync.OnceFunc(func() { close(enough) })
	w.requests.SetHook(func(testenv.SearchRequest) testenv.Fault {
		return testenv.Fault{RejectItem: func(testenv.BulkItem) bool {
			count := seen.Add(1)
			if count > 10*every {
				reached()
			}
			return count%every == 0
		}}
	})
	defer w.requests.SetHook(nil)
	return inSearch, happens(enough)
}

// restart stops or kills a server. All of them keep what they have acknowledged.
func (w *world) restart(random *rand.Rand) (string, bool) {
	if w.shared != nil {
		return w.restartNode(random)
	}
	name := oneOf(random, inMongo, inRedis)
	server := map[string]*testenv.Node{inMongo: w.mongo.Nodes[0], inRedis: w.redis.Nodes[0]}[name]
	if w.searchRestarts > 0 {
		w.searchRestarts--
		name, server = inSearch, w.search.Nodes[0]
	}
	if random.IntN(2) == 0 {
		server.Kill()
	}
	testenv.Must(w.t, server.Restart(w.t.Context()))
	if name == inMongo {
		_, err := w.mongo.Primary(w.t.Context())
		testenv.Must(w.t, err)
	}
	return name, true
}

// rollOplog keeps one partition, or all, away from MongoDB until their checkpoints have left the oplog.
func (w *world) rollOplog(random *rand.Rand) (string, bool) {
	w.awaitServing()
	retention := time.Duration(0)
	if w.shared != nil {
		// Only the primary's oplog is rolled, so no election may come between. The other worlds mostly keep up with
		// what is retained.
		defer w.shared.takeTurn(inMongo)()
		defer w.shared.historyLoss.begin()()
		retention = 4 * time.Second
	}
	primary, err := w.mongo.Primary(w.t.Context())
	testenv.Must(w.t, err)
	before := w.lastGenerations()
	target, away := oneOf(random, "killed", "paused", "cut off"), random.IntN(w.partitions)
	for _, process := range w.processes[away] {
		switch target {
		case "killed":
			process.Kill()
		case "paused":
			process.Signal(syscall.SIGSTOP)
		default:
			w.links[inMongo].Refuse()
		}
	}
	if target == "paused" {
		// A poll that is already with the server lasts half a second, and moves its cursor past what is written meanwhile.
		time.Sleep(time.Second)
	}
	for _, member := range w.mongo.Nodes {
		if member != primary {
			// A stream outlives a step-down, and would go on in an oplog that is not rolled.
			testenv.Must(w.t, w.mongo.Command(w.t.Context(), member, bson.D{{Key: "killAllSessions", Value: bson.A{}}}, nil))
		}
	}
	w.retainOplog(primary, retention)
	testenv.Must(w.t, w.mongo.RollOplog(w.t.Context()))
	w.retainOplog(primary, time.Hour)
	testenv.Must(w.t, w.links[inMongo].Heal())
	for place, process := range w.processes[away] {
		if process.Signal(syscall.SIGCONT); target == "killed" {
			w.replace(away, place)
		}
	}
	w.Eventually(func() error {
		if after := w.lastGenerations(); after.search == before.search || after.redis == before.redis {
			return errors.New("lost history has not started a generation in each sink")
		}
		return nil
	})
	return target, true
}

func (w *world) retainOplog(primary *testenv.Node, span time.Duration) {
	command := bson.D{{Key: "replSetResizeOplog", Value: 1}, {Key: "minRetentionHours", Value: span.Hours()}}
	testenv.Must(w.t, w.mongo.Command(w.t.Context(), primary, command, nil))
}
