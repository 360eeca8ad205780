package publishing

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const toRedis = `events: [{name: orders, collection: "%name%.orders", redis: {stream: "%name%.orders"}}]`

func TestAnEntryIsHeldIfTheSourceIsANewReplicaSet(t *testing.T) {
	t.Parallel()
	w := drill.New(t, toRedis)
	w.Once()
	// There is no collection to tell the clusters apart, and their times compare only by the second.
	stored := time.Now().Unix()
	w.Until("the next second", func() bool { return time.Now().Unix() > stored })
	w.Config(toRedis + fmt.Sprintf("\nsource:\n  uri: %q", testenv.PrivateMongo(t, testenv.MongoOptions{}).URI))
	w.Fails(1, "run --once", "history was lost")
}

func TestAnEntryIsHeldIfTheSourceBecomesAClusterWithALongEnoughOplog(t *testing.T) {
	t.Parallel()
	other := testenv.PrivateMongo(t, testenv.MongoOptions{})
	w := newWorld(t, "127.0.0.1:1", toRedis)
	insertThere := func(id int) {
		_, err := other.Client.Database(w.Name).Collection("orders").InsertOne(t.Context(), bson.M{"_id": id})
		testenv.Must(t, err)
	}
	insertThere(0)
	born := time.Now().Unix()
	w.Until("the next second", func() bool { return time.Now().Unix() > born })
	proxy := testenv.ProxyTCP(t, w.MongoURI)
	w.configure(toRedis + fmt.Sprintf("\nsource:\n  uri: %q\nstate:\n  uri: %q", proxy.URL, w.MongoURI))
	service := w.Start("run")
	w.AwaitTarget("orders/redis", func(t drill.Target) bool { return t.Phase == "tailing" })
	w.Insert("orders", `{"_id": 1}`)
	w.MustRun("wait")
	published := time.Now().Unix()
	w.Until("the next second", func() bool { return time.Now().Unix() > published })

	proxy.Redirect(other.Nodes[0].Addr)
	insertThere(2)
	const reason = `collection \w+.orders is missing or has another UUID.*another cluster`
	service.AwaitLog("entry is held.*" + reason)
	service.Stop()
	w.Fails(1, "run --once", reason)
	w.wantInRedis("[insert 1]")

	w.MustRun("resnapshot", "orders")
	w.Once()
	w.wantInRedis("[insert 1 insert 2]")
}

func TestADropOrRenameIsNotTakenForAnotherCluster(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "127.0.0.1:1", toRedis)
	w.Insert("orders", `{"_id": 0}`)
	w.Once()
	for id, end := range []func(){
		func() { w.Drop("orders") },
		func() { w.Rename("orders", "archive") },
		func() { w.Rename("archive", "orders") },
		func() { testenv.Must(t, w.DB.Drop(t.Context())) },
	} {
		end()
		w.Insert("orders", bson.M{"_id": id + 1})
		w.Once()
	}
	w.Drop("orders")
	w.Once()
	w.Once()
	w.wantInRedis("[insert 1 insert 2 insert 3 insert 4]")
}

func (w world) wantInRedis(want string) {
	w.t.Helper()
	all, err := w.inRedis()
	testenv.Must(w.t, err)
	drill.Equal(w.t, "events in Redis", fmt.Sprint(all), want)
}
