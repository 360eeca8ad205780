package faults

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// dropWorld maps the collection twice, once with each on_drop setting.
func dropWorld(t *testing.T, search bool) (w drill.World, cleared, kept harness.Target) {
	t.Helper()
	config := "mappings:\n"
	for _, onDrop := range []string{"clear", "keep"} {
		entry := `
  - name: ON_DROP
    collection: %name%.items
    on_drop: ON_DROP
    redis: {key: "%name%:ON_DROP:{{_id}}"}`
		if search {
			entry += `
    elasticsearch: {index: "%name%-ON_DROP", mappings: {properties: {n: {type: short}}}}`
		}
		config += strings.ReplaceAll(entry, "ON_DROP", onDrop)
	}
	cleared, kept = harness.Items("clear"), harness.Items("keep")
	cleared.Collections, kept.Collections = []string{"items"}, []string{"items"}
	if !search {
		cleared, kept = cleared.RedisOnly(), kept.RedisOnly()
	}
	w = drill.New(t, config)
	w.Insert("items", drill.Numbered(1, 3)...)
	return w, cleared, kept
}

func TestVanishedCollectionIsClearedOrKeptUntilItIsBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		search bool
		remove func(*testing.T, drill.World)
	}{
		"dropDatabase": {true, func(t *testing.T, w drill.World) { testenv.Must(t, w.DB.Drop(t.Context())) }},
		"drop":         {false, func(_ *testing.T, w drill.World) { w.Drop("items") }},
		"rename away": {false, func(_ *testing.T, w drill.World) {
			w.Rename("items", "elsewhere")
			w.Insert("elsewhere", `{"_id": 99}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, cleared, kept := dropWorld(t, c.search)
			// The last copy is compared with a twin of the collection.
			lastCopy := kept
			lastCopy.Collections = []string{"%name%_twin.items"}
			w.Insert("%name%_twin.items", drill.Numbered(1, 4)...)
			service := w.Start("run")
			service.AwaitLog("leading")
			w.Once()
			w.Insert("items", drill.Numbered(4, 4)...)
			w.AwaitExact(kept)
			c.remove(t, w)
			w.Once()
			w.AssertExact(cleared, lastCopy)
			service.Stop()
			drill.Snapshots(t, w.Once().Stderr)
			w.AssertExact(cleared, lastCopy)

			w.Start("run").AwaitLog("leading")
			w.Insert("items", `{"_id": 3, "n": -3}`, `{"_id": 5, "n": 5}`)
			w.AwaitExact(cleared, kept)
			w.Delete("items", 5)
			w.AwaitExact(cleared, kept)
			if c.search {
				for _, index := range []string{cleared.Index, kept.Index} {
					drill.Mentions(t, w.Request("GET", "/"+index+"/_mapping", ""), `"short"`)
				}
			}
		})
	}
}

func TestReplacedCollectionIsFollowedRunningOrStopped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		search  bool
		replace func(t *testing.T, w drill.World, documents []any)
	}{
		"rename onto": {true, func(_ *testing.T, w drill.World, documents []any) {
			w.Insert("staging", documents...)
			w.Rename("staging", "items")
		}},
		"$out": {false, func(t *testing.T, w drill.World, documents []any) {
			_, err := w.DB.Aggregate(t.Context(), bson.A{bson.M{"$documents": documents}, bson.M{"$out": "items"}})
			testenv.Must(t, err)
		}},
		"mongorestore --drop": {false, func(t *testing.T, w drill.World, documents []any) {
			w.Drop("items")
			testenv.Must(t, w.DB.CreateCollection(t.Context(), "items"))
			for _, document := range documents {
				w.Insert("items", document)
			}
			_, err := w.Collection("items").Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"n": 1}})
			testenv.Must(t, err)
		}},
		"rename away and back": {false, func(t *testing.T, w drill.World, documents []any) {
			w.Rename("items", "away")
			_, err := w.Collection("away").DeleteMany(t.Context(), bson.M{})
			testenv.Must(t, err)
			w.Insert("away", documents...)
			w.Rename("away", "items")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, cleared, kept := dropWorld(t, c.search)
			service := w.Start("run")
			w.AwaitExact(cleared, kept)
			c.replace(t, w, drill.Numbered(3, 6))
			w.Update("items", 3, `{"$set": {"n": 0}}`)
			w.AwaitExact(cleared, kept)
			w.Delete("items", 4)
			w.AwaitExact(cleared, kept)
			service.Stop()

			c.replace(t, w, drill.Numbered(5, 8))
			c.replace(t, w, drill.Numbered(8, 9))
			w.Once()
			w.AssertExact(cleared, kept)
		})
	}
}
