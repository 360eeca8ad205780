package publishing

import (
	"fmt"
	"strings"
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
	awaitNextSecond() // there is no collection to tell the clusters apart
	w.Config(toRedis + fmt.Sprintf("\nsource:\n  uri: %q", testenv.PrivateMongo(t, testenv.MongoOptions{}).URI))
	w.Fails(1, "run --once", "history was lost")
}

func TestAnEntryIsHeldIfTheSourceBecomesAClusterWithALongEnoughOplog(t *testing.T) {
	t.Parallel()
	const reason = `collection \w+.orders is missing or has another UUID.*another cluster`
	other := testenv.PrivateMongo(t, testenv.MongoOptions{})
	awaitNextSecond()
	// move leads the source's address to the other cluster, which then gets a document.
	prepare := func(t *testing.T, config string) (w world, move func(id int)) {
		w = newWorld(t, "127.0.0.1:1", config)
		proxy := testenv.ProxyTCP(t, w.MongoURI)
		w.configure(config + fmt.Sprintf("\nsource:\n  uri: %q\nstate:\n  uri: %q", proxy.URL, w.MongoURI))
		return w, func(id int) {
			proxy.Redirect(other.Nodes[0].Addr)
			awaitNextSecond() // other tests' writes move the position until the redirect
			_, err := other.Client.Database(w.Name).Collection("orders").InsertOne(t.Context(), bson.M{"_id": id})
			testenv.Must(t, err)
		}
	}

	t.Run("while it follows changes", func(t *testing.T) {
		w, move := prepare(t, toRedis)
		service := w.serve()
		w.Insert("orders", `{"_id": 1}`)
		w.MustRun("wait")
		move(2)
		service.AwaitLog("entry is held.*" + reason)
		service.Stop()
		w.Fails(1, "run --once", reason)
		w.wantInRedis("[insert 1]")

		w.MustRun("resnapshot", "orders")
		w.Once()
		w.wantInRedis("[insert 1 insert 2]")
	})

	t.Run("in a snapshot", func(t *testing.T) {
		const count = 9000
		w, move := prepare(t, strings.Replace(toRedis, "redis:", "start: snapshot, operations: delete, redis:", 1))
		w.Insert("orders", drill.Numbered(1, count)...)
		link := w.ProxyRedis()
		link.Slow(100 * time.Millisecond)
		service := w.Start("run")
		published := func() int64 { return w.Redis.XLen(t.Context(), w.Name+".orders").Val() }
		w.Until("it has begun", func() bool { return published() > 0 })
		move(count + 1)
		testenv.Must(t, link.Heal())
		service.AwaitLog("entry is held.*" + reason)
		if strings.Contains(service.Log(), "snapshot published") {
			t.Errorf("the snapshot was called complete with %d of %d documents", published(), count)
		}
	})
}

// Two clusters count the writes within a second each on their own, so their times compare only by the second.
func awaitNextSecond() { time.Sleep(time.Second) }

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
