package mainjob

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestMappingsOverSeveralDatabasesReachOnlyTheirOwnTargets(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - collection: %name%.items
		    elasticsearch:
		      index: ${ITEMS_INDEX}
		      settings: {number_of_shards: 2, refresh_interval: 7s}
		      mappings: {properties: {n: {type: short}}}
		    redis: {key: "%name%:items:{{_id}}"}
		  - collection: %name%_b.users
		    elasticsearch: {index: "%name%-users"}
		  - collection: %name%_c.carts
		    redis: {key: "${UNSET_PREFIX:-%name%}:carts:{{_id}}"}`)
	w.Env = []string{"ITEMS_INDEX=%name%-items"}
	// The last three pair a mapped database with a collection name that is mapped in another.
	collections := []string{"items", "%name%_b.users", "%name%_c.carts", "users", "%name%_b.items", "%name%_c.items"}
	write := func(id int) {
		for i, collection := range collections {
			w.Insert(collection, bson.M{"_id": id, "n": i}, bson.M{"_id": id + 1 + i})
		}
	}
	targets := []harness.Target{
		drill.InBoth,
		{Collections: []string{"%name%_b.users"}, Index: "%name%-users"},
		{Collections: []string{"%name%_c.carts"}, KeyPrefix: "%name%:carts:"},
	}
	write(10)
	service := w.Serve(4)
	w.AssertExact(targets...)
	write(20)
	for _, collection := range collections[2:] {
		w.Delete(collection, 10)
	}
	testenv.Must(t, w.Collection("%name%_b.items").Drop(t.Context()))
	w.Once()
	w.AssertExact(targets...)

	drill.Mentions(t, w.Request("GET", "/%name%-items", ""),
		`"number_of_shards":"2"`, `"refresh_interval":"7s"`, `"n":\{"type":"short"\}`)
	drill.Equal(t, "keys", len(w.Keys("%name%:")), 7)
	drill.Snapshots(t, service.Stop().Stderr, slices.Repeat([]string{"first_snapshot"}, 4)...)
}

const bySKU = `
mappings:
  - name: items
    collection: %name%.items
    elasticsearch: {index: "%name%-items", id: "{{sku}}"}
    redis: {key: "%name%:items:{{sku}}"}
`

func TestFieldInALocationNeedsImagesAndReleasesTheOldLocation(t *testing.T) {
	t.Parallel()
	w := drill.New(t, bySKU)
	w.Insert("items", drill.Products(4)...)
	w.Fails(1, "run --once", "held", "enable_images", "collMod")
	drill.Equal(t, "keys of a held mapping", w.Keys("%name%:"), nil)
	drill.Equal(t, "documents of a held mapping", w.IDs("%name%-items"), nil)

	w.Config(bySKU + "source:\n  enable_images: true")
	service := w.Serve(2)
	w.Update("items", 1, `{"$set": {"sku": "renamed"}}`)
	w.Delete("items", 2)
	w.Update("items", 3, `{"$unset": {"sku": 1}}`)
	w.Replace("items", 4, `{"sku": "1-0"}`)
	drill.Mentions(t, w.Once().Stdout, `\b2 dead letters\b`)
	target := drill.InBoth
	target.ID, target.Key, target.Stages = sku, sku, `[{"$match": {"sku": {"$exists": true}}}]`
	w.AssertExact(target)
	drill.Equal(t, "snapshots", len(service.LogLines("snapshot started")), 2)
}

func TestImagesStayOffUnlessTheConfigAsks(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Insert("unrelated", `{}`)
	withImages := func() (names []string) {
		enabled := bson.M{"options.changeStreamPreAndPostImages.enabled": true}
		collections, err := w.DB.ListCollectionSpecifications(t.Context(), enabled)
		testenv.Must(t, err)
		for _, collection := range collections {
			names = append(names, collection.Name)
		}
		return names
	}
	service := w.Serve(1)
	w.Update("items", 1, `{"$inc": {"n": 1}}`)
	w.Delete("items", 2)
	w.AwaitExact(drill.InRedis)
	service.Stop()
	drill.Equal(t, "collections with images", withImages(), nil)

	w.Update("items", 3, `{"$inc": {"n": 1}}`)
	w.Config(drill.Redis + "source:\n  enable_images: true")
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InRedis)
	drill.Equal(t, "collections with images", withImages(), []string{"items"})
}
