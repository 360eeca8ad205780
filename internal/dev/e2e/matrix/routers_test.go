//go:build matrix

package matrix

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/source"
)

// routed is a world that writes through the first mongos, to a collection on shard1, and whose binary knows only the
// second mongos. Nothing else of the world is on that shard.
type routed struct {
	drill.World
	t       *testing.T
	cluster *testenv.MongoServer
}

func TestTwoShardsBehindTwoMongos(t *testing.T) {
	t.Parallel()
	for _, version := range []string{testenv.MongoDB6, testenv.MongoDB8} {
		t.Run(version, func(t *testing.T) {
			cluster := testenv.PrivateMongo(t, testenv.MongoOptions{Version: version, Shards: 2})
			// One at a time, since a write of one would wake the cluster for another.
			t.Run("OnceFindsAWriteThroughTheOtherMongos", func(t *testing.T) { newRouted(t, cluster).once() })
			t.Run("QuietShardHoldsNoChangeBack", func(t *testing.T) { newRouted(t, cluster).quiet() })
		})
	}
}

func connect(t *testing.T, node *testenv.Node) *mongo.Client {
	client, err := mongo.Connect(options.Client().SetHosts([]string{node.Addr}))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	return client
}

func newRouted(t *testing.T, cluster *testenv.MongoServer) routed {
	first := &testenv.MongoServer{URI: "mongodb://" + cluster.Routers[1].Addr, Client: connect(t, cluster.Routers[0])}
	w := routed{newWorld(t, drill.Redis, harness.WithMongo(first)), t, cluster}
	items := w.Name + ".items"
	for _, command := range []bson.D{
		{{Key: "balancerStop", Value: 1}},
		{{Key: "enableSharding", Value: w.Name}, {Key: "primaryShard", Value: "shard0"}},
		{{Key: "enableSharding", Value: w.StateDB.Name()}, {Key: "primaryShard", Value: "shard0"}},
		{{Key: "shardCollection", Value: items}, {Key: "key", Value: bson.M{"_id": 1}}},
		{{Key: "moveChunk", Value: items}, {Key: "find", Value: bson.M{"_id": 0}}, {Key: "to", Value: "shard1"}},
	} {
		testenv.Must(t, w.Mongo.Database("admin").RunCommand(t.Context(), command).Err())
	}
	return w
}

func (w routed) once() {
	ctx, other := w.t.Context(), source.New(connect(w.t, w.cluster.Routers[1]), nil, nil)
	testenv.Must(w.t, other.Inspect(ctx))
	for id := range 5 {
		var write struct {
			At bson.Timestamp `bson:"operationTime"`
		}
		insert := bson.D{{Key: "insert", Value: "items"}, {Key: "documents", Value: drill.Numbered(id, id)}}
		testenv.Must(w.t, w.DB.RunCommand(ctx, insert).Decode(&write))
		heard, err := other.Reader.Now(ctx)
		testenv.Must(w.t, err)
		w.t.Logf("by itself, the other mongos is behind the write: %t", heard.Before(write.At))
		now, err := other.Now(ctx)
		testenv.Must(w.t, err)
		drill.Equal(w.t, fmt.Sprintf("now, %v, is before the write at %v", now, write.At), now.Before(write.At), false)
	}
	for id := 10; id < 16; id++ {
		if id == 13 {
			w.Start("run").AwaitLog("leading")
		}
		w.Insert("items", drill.Numbered(id, id)...)
		began := time.Now()
		w.Once()
		w.t.Logf("run --once took %s", time.Since(began).Round(time.Millisecond))
		w.AssertExact(drill.InRedis)
	}
}

func (w routed) quiet() {
	// Or else the state's own writes would keep the other shard moving.
	w.Config(drill.Redis + fmt.Sprintf("state:\n  uri: %q\n  lease: 30s", testenv.PrivateMongo(w.t, testenv.MongoOptions{}).URI))
	w.Serve(1)
	deliver := func(id int) time.Duration {
		w.Insert("items", drill.Numbered(id, id)...)
		written := time.Now()
		for pace := time.Tick(10 * time.Millisecond); w.Get(fmt.Sprint("%name%:items:", id)) == ""; <-pace {
			if time.Since(written) > w.Patience {
				w.t.Fatalf("change %d has not arrived", id)
			}
		}
		return time.Since(written).Round(time.Millisecond)
	}
	var delays []time.Duration
	for id := range 10 {
		delays = append(delays, deliver(id))
	}
	w.t.Logf("from commit to sink, with default settings: %v", slices.Sorted(slices.Values(delays)))

	// With no periodic no-ops, only a client can move the idle shard on.
	for _, node := range w.cluster.Nodes[:len(w.cluster.Nodes)-len(w.cluster.Routers)] {
		off := bson.D{{Key: "setParameter", Value: 1}, {Key: "writePeriodicNoops", Value: false}}
		testenv.Must(w.t, w.cluster.Command(w.t.Context(), node, off, nil))
	}
	for id := 10; id < 15; id++ {
		deliver(id)
	}
	w.AssertExact(drill.InRedis)
}
