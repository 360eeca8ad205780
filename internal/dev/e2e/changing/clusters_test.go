//go:build matrix

package changing

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestMoveFromOpenSearchToElasticsearch(t *testing.T) {
	t.Parallel()
	next := testenv.PrivateSearch(t, testenv.SearchOptions{Version: testenv.Elasticsearch9})
	config := func(to string) string {
		return withSinks("elasticsearch", "%search%", next.URL, `index: "%name%-items"`, to)
	}
	w := drill.New(t, config("elasticsearch"))
	stock(w)
	s := serve(w)
	var index atomic.Pointer[string]
	index.Store(new(search(w, "%name%-items")))
	stop := read(w, s, func() string { return *index.Load() })

	w.Config(config("[elasticsearch, next]"))
	plans := plan(t, w)
	drill.Equal(t, "actions", plans["items/elasticsearch"].Action+" "+plans["items/next"].Action, "none create")
	s.Reload()
	w.MustRun("wait", "--timeout", "2m")
	index.Store(new(w.Expand(next.URL + "/%name%-items")))
	w.MustRun("verify")

	w.Config(config("next"))
	s.Reload()
	w.AwaitTarget("items/elasticsearch", inPhase("left"))
	w.MustRun("retire", "items", "--sink", "elasticsearch")
	awaitIndexes(w, 0)
	stop()
	w.MustRun("verify")
	drill.Snapshots(t, s.Stop().Stderr, "first_snapshot", "first_snapshot")
}

func TestWaitCoversAWriteThroughAnotherMongos(t *testing.T) {
	t.Parallel()
	cluster := testenv.PrivateMongo(t, testenv.MongoOptions{Shards: 2})
	w := drill.New(t, drill.Search+listening, harness.WithMongo(cluster))
	w.MongoURI = "mongodb://" + cluster.Routers[1].Addr
	writer, err := mongo.Connect(options.Client().SetHosts([]string{cluster.Routers[0].Addr}))
	testenv.Must(t, err)
	defer func() { testenv.Must(t, writer.Disconnect(context.Background())) }()
	testenv.Must(t, writer.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "shardCollection", Value: w.Name + ".items"}, {Key: "key", Value: bson.M{"_id": "hashed"}},
	}).Err())
	s := serve(w)
	for id := range 20 {
		_, err := writer.Database(w.Name).Collection("items").InsertOne(t.Context(), bson.M{"_id": id, "n": id})
		testenv.Must(t, cmp.Or(err, s.wait(t.Context(), "")))
		testenv.Must(t, finds(t.Context(), search(w, "%name%-items"), fmt.Sprint("n:", id), 1))
	}
}
