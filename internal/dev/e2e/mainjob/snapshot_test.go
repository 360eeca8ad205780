package mainjob

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestRandomWritesAndKillsDuringASnapshotEndExact(t *testing.T) {
	t.Parallel()
	const seed, documents = 1, 600
	const config = drill.BothSinks + `
  - name: active
    collection: %name%.items
    filter: {active: true}
    elasticsearch: {index: "%name%-active", id: "{{sku}}"}
    redis: {key: "%name%:active:{{sku}}", type: hash}
state:
  lease: 4s
`
	w := drill.New(t, config+"snapshot: {rate: 10}") // so that the first kill comes before the copy ends
	w.SetImages("items", true)
	w.Insert("items", drill.Products(documents)...)
	_, err := w.Collection("items").Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"sku": 1}})
	testenv.Must(t, err)
	steps, stop := w.Churn("items", seed, documents+100)

	random := rand.New(rand.NewPCG(seed, 1))
	for kill := range 5 {
		service := w.Start("run")
		service.AwaitLog("leading")
		switch kill {
		case 0:
			service.AwaitLog("snapshot started")
		case 4:
			w.Once() // so that the last kill hits the tail alone
		}
		until := steps.Load() + 20 + random.Int64N(100)
		w.Until("more is written", func() bool { return steps.Load() >= until })
		service.Kill()
		if kill == 0 && len(service.LogLines("snapshot published")) == 4 {
			t.Fatal("the snapshots ended before the first kill")
		}
		w.Config(config + "snapshot: {rate: 150}")
	}
	stop()

	w.Once()
	w.AssertExact(drill.InBoth, harness.Target{
		Collections: []string{"items"}, Stages: `[{"$match": {"active": true}}]`,
		Index: "%name%-active", ID: sku, KeyPrefix: "%name%:active:", Key: sku, Hash: true,
	})
	for name, target := range w.Status() {
		if target.Generation > 2 { // each sink numbers the generations of its two mappings from 1
			t.Errorf("%s was copied again, as generation %d", name, target.Generation)
		}
	}
	drill.Equal(t, "dead letters", w.Letters(), nil)
}

// The page is read before the writes and reaches the server after them.
func TestWritesDuringTheFirstSnapshotBeatItsOlderPage(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 10)...)
	late := make(chan struct{})
	var held, overtaken atomic.Bool
	w.ProxySearch().SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
		if writesDocument(r, "2") && held.CompareAndSwap(false, true) {
			fault.Hold = late
		} else if writesDocument(r, "11") {
			overtaken.Store(true)
		}
		return fault
	})
	service := w.Start("run")
	w.Until("the page is in flight", held.Load)
	w.Update("items", 1, `{"$set": {"n": -1}}`)
	w.Delete("items", 2)
	w.Insert("items", `{"_id": 0}`, `{"_id": 11}`)
	w.Until("the tail writes beside the copy", overtaken.Load)
	close(late)
	w.Once()
	w.AssertExact(drill.InBoth)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot")
}

func TestPagesOfTwoCrossIDTypesAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks+"snapshot: {rate: 8, parallelism: 1}")
	last := bson.ObjectID{3}
	for _, id := range []any{"a", "b", "c", bson.ObjectID{1}, bson.ObjectID{2}, last, 7} {
		w.Insert("items", bson.M{"_id": id})
	}
	stalled, release := w.Stall(w.ProxySearch(), last.Hex())
	service := w.Start("run")
	stalled()
	service.AwaitLog("snapshot published.*redis")
	w.AssertExact(drill.InRedis)
	w.Until("progress is saved", func() bool { return w.Status()["items/elasticsearch"].Progress.Done > 0 })
	service.Stop()
	release()

	log := w.Once().Stderr
	w.AssertExact(drill.InBoth)
	drill.Mentions(t, log, "snapshot continues")
	drill.Snapshots(t, log)
}
