package publishing

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

var (
	faultCount = flag.Int("chaos.faults", 0, "how many faults to inject, with a real Kafka; 0 is each kind that a fake allows, once")
	seed       = flag.Uint64("chaos.seed", 1, "chooses the faults and the writes")
	lease      = flag.Duration("chaos.lease", 3*time.Second, "state.lease")
	_          = flag.String("chaos.topology", "events", "make passes it")
)

// servers are those of all worlds. One fault of theirs happens at a time.
type servers struct {
	sync.Mutex
	mongo     *testenv.MongoServer
	redis     *testenv.RedisServer
	kafka     *testenv.KafkaServer // nil with a fake
	kafkaLink *testenv.TCPProxy
	counts    sync.Map
}

// chaosWorld is a leader and a standby, under random writes.
type chaosWorld struct {
	world
	*servers
	random    *rand.Rand
	redisLink *testenv.TCPProxy
	processes [2]*harness.Process
	written   atomic.Int64
}

type fault struct {
	name   string
	weight int
	// ofServers faults need real ones.
	ofServers bool
	inject    func(*chaosWorld) (tookEffect bool)
}

var faults = []fault{
	{"SIGKILL", 6, false, func(w *chaosWorld) bool {
		leader := w.leader()
		w.processes[leader].Kill()
		w.processes[leader] = w.Start("run")
		return true
	}},
	{"SIGSTOP, until the standby has published", 3, false, func(w *chaosWorld) bool {
		paused := w.processes[w.leader()]
		paused.Signal(syscall.SIGSTOP)
		defer paused.Signal(syscall.SIGCONT)
		w.awaitFlow()
		return true
	}},
	{"Redis: cut connection", 6, false, func(w *chaosWorld) bool { w.redisLink.Cut(); return true }},
	{"Redis: lost reply", 9, false, func(w *chaosWorld) bool { return happens(w.redisLink.SwallowReply(`"op":`)) }},
	{"pause and resume", 2, false, func(w *chaosWorld) bool {
		w.Until("it is paused", func() bool { return w.Run("pause", "orders").Code == 0 })
		w.Until("it is resumed", func() bool { return w.Run("resume", "orders").Code == 0 })
		return true
	}},
	{"Kafka: cut connection", 6, true, func(w *chaosWorld) bool { w.kafkaLink.Cut(); return true }},
	{"Kafka: lost reply to records", 7, true, func(w *chaosWorld) bool { return happens(w.kafkaLink.SwallowReply(w.Name + ".orders")) }},
	{"Kafka: lost reply to a commit", 7, true, func(w *chaosWorld) bool {
		const endTransaction = "\x00\x1a\x00\x05"
		return happens(w.kafkaLink.SwallowReply(endTransaction))
	}},
	{"Kafka: broker killed", 1, true, func(w *chaosWorld) bool {
		w.kafka.Kill()
		testenv.Must(w.t, w.kafka.Restart(w.t.Context()))
		return true
	}},
	{"Redis: restart", 1, true, func(w *chaosWorld) bool { testenv.Must(w.t, w.redis.Restart(w.t.Context())); return true }},
	{"MongoDB: election", 2, true, func(w *chaosWorld) bool { return w.mongo.StepDown(w.t.Context()) == nil }},
}

func happens(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-time.After(10 * time.Second):
		return false
	}
}

func TestChaosLosesRepeatsAndReordersNothing(t *testing.T) {
	t.Parallel()
	shared, worlds := &servers{}, 1
	var plan []fault
	var with []harness.Option
	var broker string
	if *faultCount == 0 {
		broker, plan = testenv.FakeKafka(t), slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.ofServers })
	} else {
		shared.mongo, shared.redis = testenv.PrivateMongo(t, testenv.MongoOptions{Members: 3}), testenv.PrivateRedis(t, testenv.RedisOptions{})
		shared.kafka = testenv.PrivateKafka(t, "num.partitions=3")
		broker, shared.kafkaLink, worlds = shared.kafka.Addr, shared.kafka.Proxy(t), 3
		with = []harness.Option{harness.WithMongo(shared.mongo), harness.WithRedis(shared.redis)}
		for len(plan) < *faultCount {
			for _, f := range faults {
				plan = append(plan, slices.Repeat([]fault{f}, f.weight)...)
			}
		}
	}
	rand.New(rand.NewPCG(*seed, 0)).Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	t.Cleanup(func() {
		for name, count := range shared.counts.Range {
			t.Log(count.(*atomic.Int64).Load(), name)
		}
	})
	var ready sync.WaitGroup
	ready.Add(worlds)
	var running sync.WaitGroup
	for i := range worlds {
		running.Go(func() {
			t.Run(fmt.Sprint("world ", i), func(t *testing.T) {
				isReady := sync.OnceFunc(ready.Done)
				defer isReady()
				w := &chaosWorld{world: newWorld(t, broker, "", with...), servers: shared, random: rand.New(rand.NewPCG(*seed, uint64(i)))}
				w.play(plan[i*len(plan)/worlds:(i+1)*len(plan)/worlds], func() { isReady(); ready.Wait() })
			})
		})
	}
	running.Wait()
}

func (w *chaosWorld) count(name string, n int) {
	count, _ := w.counts.LoadOrStore(name, new(atomic.Int64))
	count.(*atomic.Int64).Add(int64(n))
}

func (w *chaosWorld) play(plan []fault, awaitOthers func()) {
	through := w.broker
	if w.redisLink = w.ProxyRedis(); w.kafka != nil {
		through = w.kafka.ProxyAddr
	}
	w.Config(fmt.Sprintf("sinks: {kafka: {brokers: %q}, redis: {url: \"%%redis%%\"}}%sstate:\n  lease: %s", through, toBoth, *lease))
	w.SetImages("orders", true)
	w.processes = [2]*harness.Process{w.serve(), w.Start("run")}
	began := w.Mongo.Database("admin").RunCommand(w.t.Context(), bson.M{"ping": 1})
	var start struct {
		OperationTime bson.Timestamp `bson:"operationTime"`
	}
	testenv.Must(w.t, began.Decode(&start))
	awaitOthers()

	stopWriting := w.write(rand.New(rand.NewPCG(w.random.Uint64(), 0)))
	for _, f := range plan {
		w.Until(f.name+" has taken effect", func() bool {
			if w.random.IntN(3) > 0 { // the others fall into the recovery from the one before
				w.awaitFlow()
			}
			if time.Sleep(time.Duration(w.random.IntN(20)) * time.Millisecond); f.ofServers {
				w.Lock()
				defer w.Unlock()
			}
			return f.inject(w)
		})
		w.count(f.name, 1)
	}
	stopWriting()
	w.Lock()
	defer w.Unlock()
	w.Until("all is published", func() bool { return w.Run("wait").Code == 0 })
	want := w.readStream(start.OperationTime)
	for i, got := range w.await(len(want)) {
		if got.ID != want[i].ID || got.String() != want[i].String() || !bytes.Equal(got.After, want[i].After) {
			w.t.Fatalf("event %d is %s %s, and should be %s %s", i, got, got.After, want[i], want[i].After)
		}
	}
	drill.Equal(w.t, "dead letters", w.Letters(), nil)
	w.count("changes, each in both sinks once and in order", len(want))
}

func (w *chaosWorld) leader() (place int) {
	w.Until("one process leads", func() bool {
		leads := func(p *harness.Process) bool {
			lines := p.LogLines(`msg=leading|standby: |lost the lease`)
			return len(lines) > 0 && strings.Contains(lines[len(lines)-1], "msg=leading")
		}
		place = slices.IndexFunc(w.processes[:], leads)
		return leads(w.processes[0]) != leads(w.processes[1])
	})
	return place
}

// awaitFlow returns once both sinks have got more events, going by what the leader reports.
func (w *chaosWorld) awaitFlow() {
	published := func() (counts map[string]int) {
		var entries []struct {
			Sink   string
			Report struct{ Counts struct{ Published int } }
		}
		cursor, err := w.StateDB.Collection("driftless_entries").Find(w.t.Context(), bson.M{})
		if err == nil && cursor.All(w.t.Context(), &entries) == nil {
			counts = map[string]int{}
		}
		for _, e := range entries {
			counts[e.Sink] = e.Report.Counts.Published
		}
		return counts
	}
	before := published()
	w.Until("events flow", func() bool {
		now := published()
		return now["kafka"] > before["kafka"] && now["redis"] > before["redis"]
	})
}

// write changes few documents, so that their order shows. A write may fail in an election: the stream says what it did.
func (w *chaosWorld) write(random *rand.Rand) (stop func()) {
	orders, done := w.Collection("orders"), make(chan struct{})
	change := func(ctx context.Context) (_ any, err error) {
		id, n := bson.M{"_id": random.IntN(20)}, bson.M{"n": w.written.Add(1)}
		switch random.IntN(5) {
		case 0:
			return orders.DeleteOne(ctx, id)
		case 1:
			return orders.ReplaceOne(ctx, id, n)
		}
		return orders.UpdateOne(ctx, id, bson.M{"$set": n}, options.UpdateOne().SetUpsert(true))
	}
	var writing sync.WaitGroup
	writing.Go(func() {
		for ctx := context.Background(); ; {
			select {
			case <-done:
				return
			case <-time.After(30 * time.Millisecond):
			}
			if random.IntN(5) > 0 {
				_, _ = change(ctx)
			} else if session, err := w.Mongo.StartSession(); err == nil {
				_, _ = session.WithTransaction(ctx, func(ctx context.Context) (_ any, err error) {
					for left := 4; left > 0 && err == nil; left-- {
						_, err = change(ctx)
					}
					return nil, err
				})
				session.EndSession(ctx)
			}
		}
	})
	stop = sync.OnceFunc(func() { close(done); writing.Wait() })
	w.t.Cleanup(stop)
	return stop
}

// readStream is the judge. It shares no code with the product.
func (w *chaosWorld) readStream(after bson.Timestamp) (all []event) {
	ctx := w.t.Context()
	after.I++
	stream, err := w.Collection("orders").Watch(ctx, bson.A{}, options.ChangeStream().SetStartAtOperationTime(&after).
		SetFullDocument(options.Required).SetShowExpandedEvents(true).SetMaxAwaitTime(time.Second))
	testenv.Must(w.t, err)
	defer func() { _ = stream.Close(ctx) }()
	for stream.TryNext(ctx) {
		e, id := stream.Current, stream.Current.Lookup("documentKey", "_id").AsInt64()
		after := "null"
		if n, ok := e.Lookup("fullDocument", "n").AsInt64OK(); ok {
			after = fmt.Sprintf(`{"_id":%d,"n":%d}`, id, n)
		}
		all = append(all, event{
			ID: e.Lookup("_id", "_data").StringValue(), Op: e.Lookup("operationType").StringValue(), Key: fmt.Append(nil, id), After: []byte(after),
		})
	}
	testenv.Must(w.t, stream.Err())
	return all
}
