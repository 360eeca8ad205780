package shaping

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestChangedMappingIsRebuiltBehindIndexesThatStayCurrent(t *testing.T) {
	t.Parallel()
	const documents = 300
	w := drill.New(t, "")
	configure := func(snapshot, shape string) {
		w.Config(drill.WithImages(`
			snapshot: {` + snapshot + `}
			mappings:
			  - {name: orders, collection: "%name%.orders", ` + shape + `, elasticsearch: {index: "%name%-orders-{{t}}"}}
			  - {name: other, collection: "%name%.other", elasticsearch: {index: "%name%-other"}}`))
	}
	before := harness.Target{
		Collections: []string{"orders"}, Index: "%name%-orders-*", IndexOf: drill.Prefixed("%name%-orders-", "t"),
		Stages: `[{"$unset": "b"}]`,
	}
	after, other := before, harness.Items("other").SearchOnly()
	after.Stages = `[{"$match": {"t": {"$ne": "y"}}}]`
	w.Insert("orders", drill.Documents(documents, func(id int) bson.M {
		return bson.M{"t": []string{"x", "y"}[id%2], "a": 1, "b": 2}
	})...)
	w.Insert("other", `{"_id": 1}`)
	configure("parallelism: 1", "exclude: [b]")
	w.Once()
	otherIndex := w.Hits("%name%-other")[0].Index

	configure("rate: 1", "filter: {t: {$ne: 'y'}}")
	service := w.Start("run")
	drill.Contains(t, "the log", service.AwaitLog("snapshot started"), "mapping=orders", "cause=mapping_changed")
	// From here on the new copy takes changes too, and gets an empty y to remember that a document has left it.
	w.Until("the copy has begun", func() bool { return w.Status()["orders/elasticsearch"].Progress.Done > 0 })
	w.Update("orders", 0, `{"$set": {"t": "y"}}`)
	w.Update("orders", 1, `{"$set": {"t": "z"}}`)
	w.Update("orders", 2, `{"$set": {"a": 2}}`)
	w.Delete("orders", 4)
	w.Insert("orders", `{"_id": -1, "t": "x", "b": 3}`)
	w.Insert("other", `{"_id": 2}`)
	w.AwaitExact(before, other)
	drill.Equal(t, "phase", w.Status()["orders/elasticsearch"].Phase, "snapshot")
	service.Stop()

	configure("rate: 400", "filter: {t: {$ne: 'y'}}")
	service = w.Start("run")
	w.Eventually(func() error {
		if len(service.LogLines("snapshot published")) > 0 {
			return nil
		}
		count, err := w.Count(t.Context(), "%name%-orders-*")
		testenv.Must(t, err)
		if count != documents && count != documents/2 {
			t.Fatalf("a wildcard search found %d, which is neither the old copy nor the new", count)
		}
		return fmt.Errorf("not published, with %d documents", count)
	})
	w.Once()
	w.AssertExact(after, other)
	drill.Equal(t, "the other mapping's index", w.Hits("%name%-other")[0].Index, otherIndex)
	drill.Equal(t, fmt.Sprint("x, y, z, other and control among ", w.Indexes()), len(w.Indexes()), 5)
	assertCalm(t, service)
}

func TestSpellingAndDynamicSettingsCauseNoRebuild(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    filter: {a: 1, b: {$gte: 1, $lt: 9}}
		    include: [a, b]
		    elasticsearch:
		      index: "%name%-items"
		      settings: {number_of_shards: 1, refresh_interval: 5s, max_result_window: 20000}
		      mappings: {properties: {a: {type: long}, b: {type: long}}}
		    redis: {key: "%name%:items:{{_id}}"}`)
	w.Insert("items", `{"_id": 1, "a": 1, "b": 2}`)
	w.Once()
	generations, indexes := w.Status(), w.Indexes()

	w.Config(`
		mappings:
		  # The same mapping, in other words.
		  - redis: {type: string, key: "%name%:items:{{_id}}"}
		    elasticsearch:
		      mappings: {properties: {b: {type: long}, a: {type: long}}}
		      settings: {refresh_interval: 7s, number_of_shards: 1}
		      id: "{{_id}}"
		      index: "%name%-items" # an alias
		    include: [b, a]
		    filter: {b: {$lt: 9, $gte: 1}, a: 1}
		    collection: ["%name%.items"]
		    name: items`)
	w.Insert("items", `{"_id": 2, "a": 1, "b": 3}`)
	w.Once()
	w.AssertExact(harness.Items("items"))
	drill.Equal(t, "targets", w.Status(), generations)
	drill.Equal(t, "indexes", w.Indexes(), indexes)
	settings := w.Request("GET", "/%name%-items/_settings", "")
	drill.Contains(t, "the settings", settings, `"refresh_interval":"7s"`)
	drill.Equal(t, "a removed setting is still there", strings.Contains(settings, "max_result_window"), false)
}

func TestRenamedMappingTakesOverItsTargets(t *testing.T) {
	t.Parallel()
	w := drill.New(t, "")
	configure := func(name, index, key string) {
		w.Config(`
			mappings:
			  - name: ` + name + `
			    collection: %name%.items
			    elasticsearch: {index: "%name%-` + index + `"}
			    redis: {key: "%name%:` + key + `:{{_id}}"}`)
	}
	w.Insert("items", `{"_id": 1}`, `{"_id": 2}`)
	configure("before", "items", "items")
	w.Once()
	w.Delete("items", 2)
	configure("after", "items", "items")
	w.Once()
	w.AssertExact(harness.Items("items"))
	targets := w.Status()
	drill.Equal(t, "targets", len(targets), 2)
	drill.Equal(t, "phases", targets["after/elasticsearch"].Phase+" "+targets["after/redis"].Phase, "tailing tailing")
	drill.Equal(t, "exit status of retiring the former name", w.Run("retire", "before").Code, 2)

	// A mapping that moves leaves nothing in its former place.
	configure("after", "moved", "moved")
	w.Once()
	moved, former := harness.Items("moved"), harness.Items("items")
	moved.Collections, former.Collections = []string{"items"}, []string{"nothing"}
	w.AssertExact(moved, former)
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}

func TestRetireDeletesAFormerMappingsTargetsAndNothingElse(t *testing.T) {
	t.Parallel()
	const stays = `
		mappings:
		  - {name: stays, collection: "%name%.items", redis: {key: "%name%:items:stays:{{_id}}"}}`
	w := drill.New(t, stays+`
		  - name: goes
		    collection: %name%.items
		    elasticsearch: {index: "%name%-items"}
		    redis: {key: "%name%:items:{{_id}}"}`)
	w.Insert("items", `{"_id": 1}`, `{"_id": 2}`)
	w.Command("SET", "%name%:items:foreign", "theirs")
	w.Request("PUT", "/%name%-items-foreign", "")
	w.Once()
	drill.Equal(t, "exit status while it is in the config", w.Run("retire", "goes").Code, 2)

	w.Config(stays + `
		sinks: {elasticsearch: {url: "%search%"}, redis: {url: "%redis%"}}`)
	service := serve(w)
	w.Delete("items", 2)
	w.Once()
	targets := w.Status()
	drill.Equal(t, "phases", targets["goes/elasticsearch"].Phase+" "+targets["goes/redis"].Phase, "left left")
	drill.Equal(t, "documents left as they were", len(w.Hits("%name%-items")), 2)
	drill.Equal(t, "a key left as it was", w.Get("%name%:items:2"), `{"_id":2}`)

	w.MustRun("retire", "goes")
	drill.Equal(t, "keys", w.Keys("%name%:"), []string{w.Name + ":items:foreign", w.Name + ":items:stays:1"})
	indexes := slices.DeleteFunc(w.Indexes(), func(name string) bool { return strings.HasSuffix(name, ".control") })
	drill.Equal(t, "indexes", indexes, []string{w.Name + "-items-foreign"})
	drill.Equal(t, "targets", len(w.Status()), 1)
	w.Insert("items", `{"_id": 3}`)
	w.AwaitExact(keys("items", "items:stays", ""))
	assertCalm(t, service)
}
