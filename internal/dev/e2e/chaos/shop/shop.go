// Package shop is the workload of the chaos and matrix tests: one collection, mapped in four ways, with seeded random
// writes and the oracle's view of each mapping.
package shop

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Config maps the shop. More mappings, and then top-level sections, may be appended.
const Config = `
source:
  enable_images: true
mappings:
  - name: plain
    collection: %name%.items
    elasticsearch: {index: "%name%-items"}
    redis: {key: "%name%:items:{{_id}}"}
  - name: by-sku
    collection: %name%.items
    filter: {active: true}
    elasticsearch: {index: "%name%-skus", id: "{{sku}}"}
    redis: {key: "%name%:skus:{{sku}}", type: hash}
  - name: joined
    collection: %name%.items
    pipeline:
      - $lookup: {from: brands, localField: brand, foreignField: _id, as: brands}
    elasticsearch: {index: "%name%-joined"}
    redis: {key: "%name%:joined:{{_id}}"}
  - name: by-region
    collection: %name%.items
    elasticsearch: {index: "%name%-region-{{region}}", routing: "{{brand}}", settings: {number_of_shards: 2}}
    redis: {key: "%name%:region:{{region}}:{{_id}}"}
`

// Mappings names those of Config.
var Mappings = []string{"plain", "by-sku", "joined", "by-region"}

// Targets returns what Config should put in the sinks.
func Targets() []harness.Target {
	items := []string{"items"}
	sku := drill.Field("sku")
	return []harness.Target{
		harness.Items("items"),
		{
			Collections: items, Stages: `[{"$match": {"active": true}}]`,
			Index: "%name%-skus", ID: sku, KeyPrefix: "%name%:skus:", Key: sku, Hash: true,
		},
		{
			Collections: items, Index: "%name%-joined", KeyPrefix: "%name%:joined:",
			Stages: `[{"$lookup": {"from": "brands", "localField": "brand", "foreignField": "_id", "as": "brands"}}]`,
		},
		{
			Collections: items, Index: "%name%-region-*", KeyPrefix: "%name%:region:",
			IndexOf: drill.Prefixed("%name%-region-", "region"),
			Routing: drill.Field("brand"),
			Key:     func(d harness.Doc) string { return d.Text("region") + ":" + d.Text("_id") },
		},
	}
}

// There are more ids than a round has writes, or a later write would mend what a lost one left wrong.
const (
	idCount    = 600
	skuCount   = 2 * idCount
	brandCount = 200
)

// Stock adds so many items that no Writer changes, and that this query finds in every index.
const (
	Untouched      = 24
	UntouchedQuery = "note:untouched"
)

var regions = []string{"east", "west"}

// Shop is the collections "items" and "brands" of one world.
type Shop struct {
	// Pause follows each random write, and leaves the processor to the servers and the product. It is cut short by
	// whoever waits for writes.
	Pause time.Duration

	tb            testing.TB
	world         *harness.World
	items, brands *mongo.Collection
	probes        int
}

// Open returns the shop of a world, still empty.
func Open(tb testing.TB, w *harness.World) *Shop {
	return &Shop{
		Pause: 20 * time.Millisecond, tb: tb, world: w, items: w.Collection("items"), brands: w.Collection("brands"),
	}
}

// Stock fills the shop. Only a sharded collection should do without unique skus, and then relies on the writer.
func (s *Shop) Stock(uniqueSKUs bool) {
	s.tb.Helper()
	_, err := s.items.Indexes().CreateMany(s.tb.Context(), []mongo.IndexModel{
		{Keys: bson.M{"sku": 1}, Options: options.Index().SetUnique(uniqueSKUs)}, {Keys: bson.M{"brand": 1}},
	})
	testenv.Must(s.tb, err)
	var items, brands []any
	for i := range brandCount {
		brands = append(brands, bson.M{"_id": i, "rank": i})
	}
	for i := range idCount * 3 / 4 {
		items = append(items, withID(newItem(skuName(i), i), itemID(i)))
	}
	for i := range Untouched {
		id := fmt.Sprint("untouched-", i)
		item := withID(newItem(id, i), id)
		item["active"], item["note"] = true, "untouched"
		items = append(items, item)
	}
	s.world.Insert("brands", brands...)
	s.world.Insert("items", items...)
}

// itemID mixes types, since ranges and hashes of ids must cover them all.
func itemID(i int) any {
	switch i % 5 {
	case 0:
		return fmt.Sprint("item-", i)
	case 1:
		return bson.ObjectID{0: 1, 10: byte(i >> 8), 11: byte(i)}
	case 2:
		return bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte{14: byte(i >> 8), 15: byte(i)}}
	case 3:
		return int64(i) << 32
	default:
		return i
	}
}

func skuName(i int) string { return fmt.Sprint("sku-", i) }

func newItem(sku string, n int) bson.M {
	return bson.M{
		"sku": sku, "n": n, "active": n%7 > 0, "brand": n % brandCount, "region": regions[n%len(regions)], "note": "new",
		"tags": tagsOf(n), "ends": endOf(n),
	}
}

func tagsOf(n int) bson.A { return bson.A{n % 11, n % 13, n % 17}[:n%4] }

// endOf is long past, far away or nil.
func endOf(n int) any {
	return []any{bson.DateTime(n), bson.DateTime(1<<42 + int64(n)), bson.DateTime(1 << 43), nil}[n%4]
}

// AwaitFlow adds an item, and waits until both sinks have it.
func (s *Shop) AwaitFlow() {
	s.tb.Helper()
	s.probes++
	id, w := fmt.Sprint("probe-", s.probes), s.world
	w.Eventually(func() error {
		_, err := s.items.InsertOne(s.tb.Context(), withID(newItem(id, s.probes), id))
		if mongo.IsDuplicateKeyError(err) {
			return nil
		}
		return err
	})
	w.Eventually(func() error {
		if err := w.Redis.Get(s.tb.Context(), w.Name+":items:"+id).Err(); err != nil {
			return fmt.Errorf("%s has not reached Redis: %w", id, err)
		}
		if status, _ := w.Search("GET", "/%name%-items/_doc/"+id, ""); status != http.StatusOK {
			return errors.New(id + " has not reached the index")
		}
		return nil
	})
}

func withID(item bson.M, id any) bson.M {
	item["_id"] = id
	return item
}
