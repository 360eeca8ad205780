package mainjob

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestChangesMadeWhileStoppedArriveWithoutASecondSnapshot(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 200)...)
	w.Serve(2).Stop()
	w.AssertExact(drill.InBoth)

	w.Insert("items", drill.Numbered(201, 300)...)
	_, err := w.Collection("items").BulkWrite(t.Context(), []mongo.WriteModel{
		mongo.NewDeleteManyModel().SetFilter(bson.M{"_id": bson.M{"$lte": 100}}),
		mongo.NewUpdateManyModel().SetFilter(bson.M{"_id": bson.M{"$lte": 200}}).
			SetUpdate(bson.M{"$inc": bson.M{"n": 1}}),
	})
	testenv.Must(t, err)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InBoth)
}

func TestEventOver16MBAndTheNextOneArrive(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		source:
		  enable_images: true
		mappings:
		  - collection: %name%.items
		    elasticsearch: {index: "%name%-items", mappings: {dynamic: false}}
		    redis: {key: "%name%:items:{{sku}}"}`)
	w.Insert("items", bson.M{"_id": 1, "sku": "big", "text": strings.Repeat("a", 9<<20)}, `{"_id": 2, "sku": "small"}`)
	service := w.Serve(2)
	w.Update("items", 1, bson.M{"$set": bson.M{"sku": "moved", "text": strings.Repeat("b", 9<<20)}})
	w.Update("items", 2, `{"$set": {"n": 1}}`)
	w.Once()

	target := drill.InBoth
	target.Key = sku
	w.AssertExact(target)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot")
}

func sku(d harness.Doc) string { return d.Text("sku") }

func set(id, n int) mongo.WriteModel {
	return mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": id}).SetUpdate(bson.M{"$set": bson.M{"n": n}})
}

func remove(id int) mongo.WriteModel { return mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": id}) }

func insert(id, n int) mongo.WriteModel {
	return mongo.NewInsertOneModel().SetDocument(bson.M{"_id": id, "n": n})
}

// Made while the service is stopped, the writes of a round reach it as one batch.
func TestLastWriteWinsInTransactionsAndBatches(t *testing.T) {
	t.Parallel()
	for name, images := range map[string]bool{"images on": true, "images off": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.BothSinks)
			w.SetImages("items", images)
			w.Insert("items", drill.Numbered(1, 20)...)
			round := func(base int) {
				w.Transaction("items", set(base+1, 1), set(base+1, 2))
				w.Transaction("items", remove(base+2), insert(base+2, -2))
				w.Transaction("items", set(base+3, -3), remove(base+3), insert(base+100, 0), remove(base+100))
				_, err := w.Collection("items").BulkWrite(t.Context(), []mongo.WriteModel{
					set(base+4, -4), remove(base + 4), remove(base + 5), insert(base+5, -5),
				})
				testenv.Must(t, err)
			}
			service := w.Serve(2)
			round(0)
			w.Delete("items", 6)
			w.AwaitExact(drill.InBoth)
			service.Stop()

			round(10)
			w.Insert("items", `{"_id": 6, "n": -6}`)
			drill.Snapshots(t, w.Once().Stderr)
			w.AssertExact(drill.InBoth)
		})
	}
}

func TestTransactionLargerThanABatchEndsWithItsLastWrites(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.SetImages("items", true)
	w.Insert("items", drill.Numbered(1, 2)...)
	service := w.Serve(1)
	writes := []mongo.WriteModel{set(1, -1), remove(2)}
	for id := 10; id < 4200; id++ {
		writes = append(writes, insert(id, id))
	}
	w.Transaction("items", append(writes, remove(1), insert(2, -2), set(10, -10))...)
	w.Once()
	w.AssertExact(drill.InRedis)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot")
}

func TestCounterEndsRightWhenTheFirstBulkRequestIsLate(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.SetImages("items", true)
	w.Insert("items", `{"_id": 1, "n": 0}`)
	proxy := w.ProxySearch()
	w.Serve(1)
	late := make(chan struct{})
	var held atomic.Bool
	proxy.SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
		if writesDocument(r, "1") && held.CompareAndSwap(false, true) {
			fault.Hold = late
		}
		return fault
	})
	for range 40 {
		w.Update("items", 1, `{"$inc": {"n": 1}}`)
		w.Until("the first request is held", held.Load)
	}
	close(late)
	w.Once()
	w.AssertExact(drill.InSearch)
}

func writesDocument(r testenv.SearchRequest, id string) bool {
	return slices.ContainsFunc(r.Items, func(item testenv.BulkItem) bool { return item.ID == id })
}

func TestFailedBulkRequestLosesNothingAndHoldsTheCheckpoint(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.Insert("items", `{"_id": 1}`)
	proxy := w.ProxySearch()
	var failures atomic.Int64
	proxy.SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
		if writesDocument(r, "1") && failures.Load() == 0 || writesDocument(r, "2") {
			failures.Add(1)
			fault.Status = http.StatusInternalServerError
		}
		return fault
	})
	service := w.Serve(1)
	w.AssertExact(drill.InSearch)
	drill.Equal(t, "failed requests", failures.Load(), 1)

	w.Insert("items", `{"_id": 2}`)
	written := clusterTime(t, w)
	w.Until("the write has failed several times", func() bool { return failures.Load() > 5 })
	service.Stop()
	if _, at := checkpoint(t, w); at.After(written) {
		t.Fatalf("the checkpoint %v has passed the failed write at %v", at, written)
	}
	proxy.SetHook(nil)
	result := w.Once()
	w.AssertExact(drill.InSearch)
	drill.Snapshots(t, result.Stderr)
	drill.Mentions(t, result.Stdout, `\b0 dead letters\b`)
}

func TestInsertArrivesInAnEmptyOrMissingCollection(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks+`
  - collection: %name%.later
    redis: {key: "%name%:later:{{_id}}"}
  - collection: %name%_new.later
    elasticsearch: {index: "%name%-later"}`)
	testenv.Must(t, w.DB.CreateCollection(t.Context(), "items"))
	service := w.Serve(4)
	drill.Mentions(t, w.Request("GET", "/%name%-items,%name%-later/_count", ""), `"count":0`)
	for _, collection := range []string{"items", "later", "%name%_new.later"} {
		w.Insert(collection, bson.M{"_id": 1, "from": collection})
	}
	w.AwaitExact(drill.InBoth, harness.Items("later").RedisOnly(),
		harness.Target{Collections: []string{"%name%_new.later"}, Index: "%name%-later"})
	w.Once()
	drill.Snapshots(t, service.Stop().Stderr, slices.Repeat([]string{"first_snapshot"}, 4)...)
}

func TestUnsetFieldLeavesBothSinks(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks+`
  - name: hashes
    collection: %name%.items
    redis: {key: "%name%:hash:{{_id}}", type: hash}`)
	w.Insert("items", `{"_id": 1, "kept": 1, "gone": 2, "sub": {"kept": 3, "gone": 4}}`)
	w.Serve(3)
	w.Update("items", 1, `{"$unset": {"gone": 1, "sub.gone": 1}}`)
	w.AwaitExact(drill.InBoth, harness.Target{Collections: []string{"items"}, KeyPrefix: "%name%:hash:", Hash: true})
}

func TestSchemaEventsAreSkipped(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.Insert("items", drill.Numbered(1, 3)...)
	service := w.Serve(1)
	indexes := w.Collection("items").Indexes()
	name, err := indexes.CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"n": 1}})
	testenv.Must(t, err)
	testenv.Must(t, indexes.DropOne(t.Context(), name))
	for id, images := range []bool{true, false} {
		w.SetImages("items", images)
		w.Update("items", id+1, `{"$set": {"n": 0}}`)
	}
	w.Insert("unrelated", `{}`)
	testenv.Must(t, w.Collection("unrelated").Drop(t.Context()))
	w.Once()
	w.AssertExact(drill.InRedis)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot")
}

func TestSIGTERMDrainsAndReleasesTheLease(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search+"state:\n  lease: 1h")
	w.Insert("items", `{"_id": 1}`)
	proxy := w.ProxySearch()
	service := w.Serve(1)
	late := make(chan struct{})
	var sent atomic.Int64
	proxy.SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
		if writesDocument(r, "2") {
			sent.Add(1)
			fault.Hold = late
		}
		return fault
	})
	w.Insert("items", `{"_id": 2}`)
	w.Until("the write is in flight", func() bool { return sent.Load() > 0 })
	service.Signal(syscall.SIGTERM)
	close(late)
	drill.Equal(t, "exit status", service.Wait().Code, 0)
	w.AssertExact(drill.InSearch)

	before := sent.Load()
	next := w.Start("run")
	next.AwaitLog("leading")
	w.Insert("items", `{"_id": 3}`)
	w.AwaitExact(drill.InSearch)
	drill.Equal(t, "repeats of the drained write", sent.Load()-before, 0)
	next.Signal(syscall.SIGINT)
	drill.Equal(t, "exit status after SIGINT", next.Wait().Code, 0)
}
