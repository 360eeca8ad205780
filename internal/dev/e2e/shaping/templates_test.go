package shaping

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestDocumentThatChangesMonthOrRoutingEndsInOnePlace(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: monthly
		    collection: %name%.orders
		    elasticsearch: {index: '%name%-orders-{{at | date "2006-01"}}'}
		    redis: {key: '%name%:orders:{{tenant | lower}}:{{shop | default "none"}}:{{_id}}'}
		  - name: routed
		    collection: %name%.orders
		    elasticsearch: {index: "%name%-routed", routing: "{{tenant}}", settings: {number_of_shards: 3}}`))
	targets := []harness.Target{{
		Collections: []string{"orders"}, Index: "%name%-orders-*", KeyPrefix: "%name%:orders:",
		IndexOf: func(d harness.Doc) string { return "%name%-orders-" + d.Text("at")[:7] },
		Key: func(d harness.Doc) string {
			return strings.ToLower(d.Text("tenant")) + ":" + cmp.Or(d.Text("shop"), "none") + ":" + d.Text("_id")
		},
	}, {Collections: []string{"orders"}, Index: "%name%-routed", Routing: drill.Field("tenant")}}
	const january, february = `{"$date": "2024-01-31T23:59:59.999Z"}`, `{"$date": "2024-02-01T00:00:00Z"}`
	w.Insert("orders", `{"_id": -1, "tenant": "Acme", "at": `+january+`}`)
	service := serve(w)
	w.AssertExact(targets...)

	// Among so many tenants, some moves stay within a shard and some do not.
	const orders = 12
	for id := range orders {
		w.Insert("orders", fmt.Sprintf(`{"_id": %d, "tenant": "T%[1]d", "at": %s}`, id, january))
	}
	w.AwaitExact(targets...)
	for id := range orders {
		w.Update("orders", id, fmt.Sprintf(`{"$set": {"tenant": "U%d", "shop": "s", "at": %s}}`, id, february))
	}
	w.AwaitExact(targets...)
	for id := range orders {
		w.Update("orders", id, `{"$set": {"tenant": "away", "at": `+january+`}}`)
		w.Update("orders", id, fmt.Sprintf(`{"$set": {"tenant": "U%d", "at": %s}}`, id, february))
	}
	w.Once()
	w.AssertExact(targets...)
	for id := range orders {
		w.Delete("orders", id)
	}
	w.AwaitExact(targets...)
	assertCalm(t, service)
}

func TestDocumentsThatTradeASkuEndUnderTheirOwn(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - collection: %name%.items
		    elasticsearch:
		      index: "%name%-items"
		      id: "{{sku}}"
		      routing: "{{tenant}}"
		      settings: {number_of_shards: 2}
		    redis: {key: "%name%:items:{{sku}}"}`))
	target := harness.Items("items")
	target.ID, target.Key, target.Routing = drill.Field("sku"), drill.Field("sku"), drill.Field("tenant")
	const pairs = 6
	w.Insert("items", drill.Documents(2*pairs, func(id int) bson.M {
		return bson.M{"sku": fmt.Sprint("s", id), "tenant": fmt.Sprint("t", id)}
	})...)
	service := serve(w)
	for a := 0; a < 2*pairs; a += 2 {
		w.Update("items", a+1, bson.M{"$set": bson.M{"sku": fmt.Sprint("s", a)}})
	}
	w.Once() // so that the sinks see the time in which two documents share each sku
	for a := 0; a < 2*pairs; a += 2 {
		// Either of the two may be the one that gives way.
		w.Update("items", a+a/2%2, bson.M{"$set": bson.M{"sku": fmt.Sprint("new", a)}})
	}
	w.AwaitExact(target)
	assertCalm(t, service)
}

func TestDeletingAnArchivedNamesakeNeverRemovesTheActiveDocument(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - collection: %name%.items
		    filter: {status: active}
		    elasticsearch: {index: "%name%-items", id: "{{sku}}"}
		    redis: {key: "%name%:items:{{sku}}"}`))
	proxy := w.ProxySearch()
	target := harness.Items("items")
	target.ID, target.Key, target.Stages = drill.Field("sku"), drill.Field("sku"), `[{"$match": {"status": "active"}}]`
	w.Insert("items", `{"_id": 1, "sku": "a", "status": "archived"}`, `{"_id": 2, "sku": "a", "status": "active"}`)
	service := serve(w)
	var deleted atomic.Bool
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		for _, item := range r.Items {
			if item.Action == "delete" && item.ID == "a" {
				deleted.Store(true)
			}
		}
		return testenv.Fault{}
	})

	w.Delete("items", 1)
	w.Insert("items", `{"_id": 3, "sku": "a", "status": "archived"}`, `{"_id": 4, "sku": "last", "status": "active"}`)
	w.Update("items", 3, `{"$set": {"sku": "b"}}`)
	w.Eventually(func() error {
		drill.Contains(t, "the active document's key", w.Get("%name%:items:a"), `"active"`)
		return w.Compare(target).Err()
	})
	w.Once()
	w.AssertExact(target)
	drill.Equal(t, "a delete was sent for the active document", deleted.Load(), false)
	assertCalm(t, service)
}

func TestOccupantIsFoundThroughEveryTemplateFunction(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - {name: plain, collection: "%name%.plain", redis: {key: "%name%:plain:{{v}}"}}
		  - {name: lower, collection: "%name%.lower", redis: {key: "%name%:lower:{{v | lower}}"}}
		  - {name: date, collection: "%name%.date", redis: {key: '%name%:date:{{v | date "2006-01"}}'}}
		  - {name: default, collection: "%name%.default", redis: {key: '%name%:default:{{v | default "none"}}'}}
		  - {name: typed, collection: "%name%.typed", redis: {key: "%name%:typed:{{v | typed}}"}}`))
	// Each pair shares a key until its second document is deleted.
	pairs := []struct{ collection, stays, goes, key string }{
		{"plain", `1`, `"1"`, "1"},
		{"plain", `"2"`, `2.0`, "2"},
		{"plain", `true`, `"true"`, "true"},
		{"plain", `{"$oid": "65b9a1f0c2d3e4f5a6b7c8d9"}`, `"65b9a1f0c2d3e4f5a6b7c8d9"`, "65b9a1f0c2d3e4f5a6b7c8d9"},
		{"lower", `"ÄB.c"`, `"äb.C"`, "äb.c"},
		{"date", `{"$date": "2024-02-29T23:59:59Z"}`, `{"$date": "2024-02-01T00:00:00Z"}`, "2024-02"},
		{"default", `[1]`, `"none"`, "none"},
	}
	for id, pair := range pairs {
		w.Insert(pair.collection, fmt.Sprintf(`{"_id": %d, "v": %s}`, id, pair.stays))
	}
	w.Insert("typed", `{"_id": 1, "v": 1}`, `{"_id": 2, "v": "1"}`)
	service := serve(w)
	for id, pair := range pairs {
		w.Insert(pair.collection, fmt.Sprintf(`{"_id": %d, "v": %s}`, 100+id, pair.goes))
	}
	w.Once()
	drill.Equal(t, "typed keys", len(w.Keys("%name%:typed:")), 2)
	for id, pair := range pairs {
		w.Delete(pair.collection, 100+id)
	}
	w.Delete("typed", 2)
	w.Once()
	for id, pair := range pairs {
		key := "%name%:" + pair.collection + ":" + pair.key
		drill.Contains(t, key, w.Get(key), fmt.Sprintf(`{"_id":%d,`, id))
	}
	drill.Equal(t, "keys", len(w.Keys("%name%:")), len(pairs)+1)
	assertCalm(t, service)
}

func TestMappingIsHeldWhileImagesAreOffAndRebuiltAfterAGap(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - {name: sku, collection: "%name%.items", redis: {key: "%name%:sku:{{sku}}"}}
		  - {name: plain, collection: "%name%.items", redis: {key: "%name%:plain:{{_id}}"}}`)
	bySku, plain := keys("items", "sku", ""), keys("items", "plain", "")
	bySku.Key = drill.Field("sku")
	w.Insert("items", drill.Documents(4, func(id int) bson.M { return bson.M{"sku": fmt.Sprint("s", id)} })...)
	service := w.Start("run")
	drill.Contains(t, "the log", service.AwaitLog("mapping is held"), "mapping=sku", "enable_images", "collMod")
	w.AwaitExact(plain)
	once := w.Run("run", "--once")
	drill.Equal(t, "exit status of run --once", once.Code, 1)
	drill.Contains(t, "its message", once.Stderr, "sku in redis is held until you act")
	drill.Equal(t, "phase", w.Status()["sku/redis"].Phase, "held")
	drill.Equal(t, "keys of the held mapping", w.Keys("%name%:sku:"), nil)
	w.SetImages("items", true)
	w.AwaitExact(bySku, plain)
	w.Once()
	service.Stop()

	w.SetImages("items", false)
	w.Update("items", 0, `{"$set": {"sku": "changed"}}`)
	w.Delete("items", 1)
	w.SetImages("items", true)
	service = serve(w)
	w.AssertExact(bySku, plain)
	drill.Contains(t, "the reason for the rebuild", strings.Join(rebuilds(service, "sku"), "\n"), "image")

	w.SetImages("items", false)
	service.AwaitLog("mapping is held")
	before := w.Keys("%name%:sku:")
	w.Update("items", 2, `{"$set": {"sku": "moved"}}`)
	w.AwaitExact(plain)
	drill.Equal(t, "keys of the held mapping", w.Keys("%name%:sku:"), before)
	w.SetImages("items", true)
	w.AwaitExact(bySku, plain)
	drill.Equal(t, "rebuilds of the mapping that needs no images", rebuilds(service, "plain"), nil)
}

func TestDocumentsPastMaxIndexesBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	const config = `
		source:
		  enable_images: true
		mappings:
		  - collection: %%name%%.items
		    elasticsearch: {index: "%%name%%-t-{{tenant}}", max_indexes: %d}`
	w := drill.New(t, fmt.Sprintf(config, 2))
	target := harness.Target{
		Collections: []string{"items"}, Index: "%name%-t-*", IndexOf: drill.Prefixed("%name%-t-", "tenant"),
	}
	allowed := target
	allowed.Stages = `[{"$match": {"tenant": {"$ne": "c"}}}]`
	w.Insert("items", `{"_id": 1, "tenant": "a"}`, `{"_id": 2, "tenant": "b"}`)
	service := serve(w)
	w.Insert("items", `{"_id": 3, "tenant": "c"}`, `{"_id": 4, "tenant": "a"}`, `{"_id": 5, "tenant": "c"}`)
	w.Update("items", 1, `{"$set": {"tenant": "c"}}`)
	w.Delete("items", 5)
	w.Once()
	w.AssertExact(allowed)
	refused := w.Letters()
	drill.Equal(t, "dead letters", keysOf(refused), []string{"1", "3"})
	drill.Contains(t, "the reason", refused[0].Reason, "max_indexes")
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 3)
	assertCalm(t, service)
	service.Stop()

	w.Config(fmt.Sprintf(config, 3))
	w.Once()
	w.MustRun("dead-letters", "retry")
	w.AssertExact(target)
	drill.Equal(t, "dead letters", w.Letters(), nil)
}

func TestCollisionBetweenMappingsIsADeadLetterAndSparesTheOwner(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: owner
		    collection: %name%.items
		    elasticsearch: {index: "%name%-items"}
		    redis: {key: "%name%:items:{{_id}}"}
		  - name: rival
		    collection: %name%.others
		    elasticsearch: {index: "%name%-{{kind}}"}
		    redis: {key: "%name%:{{kind}}:{{_id}}"}`))
	w.Insert("items", `{"_id": 1, "mine": true}`)
	w.SetImages("others", true)
	service := serve(w)
	w.Insert("others", `{"_id": 1, "kind": "items"}`)
	w.Once()
	w.AssertExact(harness.Items("items"))
	drill.Equal(t, "dead letters of the rival", len(w.Letters("rival")), 2)

	w.Update("others", 1, `{"$set": {"kind": "others"}}`)
	w.Once()
	w.AssertExact(harness.Items("items"), harness.Items("others"))
	drill.Equal(t, "dead letters", w.Letters(), nil)
	assertCalm(t, service)
	w.MustRun("resnapshot", "rival")
	w.AssertExact(harness.Items("items"), harness.Items("others"))
}
