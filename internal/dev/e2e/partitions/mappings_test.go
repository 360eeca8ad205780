package partitions

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestThreeProcessesKeepEveryKindOfMappingExact(t *testing.T) {
	t.Parallel()
	const items = 30
	const join = `[{"$lookup": {"from": "notes", "localField": "topic", "foreignField": "topic", "as": "notes"}}]`
	w := drill.New(t, `
partitions: 3
source:
  enable_images: true
mappings:
  - {name: plain, collection: "%name%.items", redis: {key: "%name%:items:{{_id}}"}}
  - {name: joined, collection: "%name%.items", pipeline: `+join+`, redis: {key: "%name%:joined:{{_id}}"}}
  - {name: sku, collection: "%name%.items", redis: {key: "%name%:sku:{{sku}}"}}
  - {name: tenants, collection: "%name%.items", elasticsearch: {index: "%name%-t-{{tenant}}"}}`)
	source := []string{"items"}
	targets := []harness.Target{
		drill.InRedis,
		{Collections: source, KeyPrefix: "%name%:joined:", Stages: join},
		{Collections: source, KeyPrefix: "%name%:sku:", Key: drill.Field("sku")},
		{Collections: source, Index: "%name%-t-*", IndexOf: drill.Prefixed("%name%-t-", "tenant")},
	}
	w.Insert("items", drill.Documents(items, func(id int) bson.M {
		return bson.M{"sku": id, "tenant": "a", "topic": id % 3}
	})...)
	w.Insert("notes", `{"_id": 1, "topic": 0}`)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	w.AssertExact(targets...)

	// Every partition needs the new index at once, and each sku passes to the next document.
	w.UpdateAll("items", bson.A{bson.M{"$set": bson.M{"tenant": "b", "sku": bson.M{"$add": bson.A{"$sku", 1}}}}})
	w.AwaitExact(targets...)
	w.Update("notes", 1, `{"$set": {"topic": 1}}`)
	w.AwaitExact(targets...)
	for id := range 10 {
		w.Delete("items", id)
	}
	for i, id := range []any{"text", 1.5, int64(1) << 60, bson.NewObjectID(), bson.DateTime(1), true, nil} {
		w.Insert("items", bson.M{"_id": id, "sku": i, "tenant": "a", "topic": 1})
	}
	w.Delete("items", nil) // it has no location
	w.AwaitExact(targets...)
	w.Delete("notes", 1)
	w.AwaitExact(targets...)
	for _, leader := range leaders {
		drill.Equal(t, "rebuilds", leader.LogLines(`snapshot started.* cause=[^f]`), nil)
	}

	w.Drop("items")
	w.Insert("items", drill.Documents(6, func(id int) bson.M { return bson.M{"sku": id, "tenant": "c"} })...)
	w.AwaitExact(targets...)
	catchUp(w)
	w.AssertExact(targets...)
}

func TestJoinsAndTradedLocationsSurviveAPartitionThatIsAway(t *testing.T) {
	t.Parallel()
	const join = `[{"$lookup": {"from": "brands", "localField": "brand", "foreignField": "_id", "as": "brand"}}]`
	w := drill.New(t, drill.WithImages(itemsConfig(2)+"    pipeline: "+join+`
  - name: skus
    collection: %name%.items
    elasticsearch: {index: "%name%-skus", id: "{{sku}}"}
    redis: {key: "%name%:skus:{{sku}}"}`))
	joined, bySku := drill.InBoth, harness.Items("skus")
	joined.Stages = join
	bySku.Collections, bySku.ID, bySku.Key = joined.Collections, drill.Field("sku"), drill.Field("sku")
	w.Insert("brands", `{"_id": 1}`)
	w.Insert("items", drill.Documents(30, func(id int) bson.M { return bson.M{"sku": id, "brand": 1} })...)
	share := shares(t, w, 2)
	leaders := lead(w, 0, 1)
	catchUp(w)

	// Whichever partition the brand itself hashes to, each refreshes its own parents.
	leaders[1].Stop()
	w.Update("brands", 1, `{"$set": {"name": "first"}}`)
	awaitExactBut(w, joined, share[1])
	ours, theirs := share[0][0], share[1][0]
	w.Update("items", ours, bson.M{"$set": bson.M{"sku": theirs}})
	w.Update("items", theirs, bson.M{"$set": bson.M{"sku": ours}})
	w.Update("items", share[1][1], `{"$set": {"sku": 99}}`)
	w.AwaitExact(bySku)

	// Partition 1 now replays the trade, and must leave the locations to partition 0.
	leaders[0].Stop()
	w.Update("brands", 1, `{"$set": {"name": "second"}}`)
	w.Delete("items", theirs)
	lead(w, 1)
	awaitExactBut(w, joined, share[0])
	drill.Equal(t, "the deleted document's locations", len(w.Compare(bySku).Extra), 2)

	lead(w, 0)
	w.AwaitExact(joined, bySku)
	drill.Equal(t, "targets", slices.Sorted(slices.Values(status(w).phases())),
		[]string{"tailing 1", "tailing 1", "tailing 2", "tailing 2"})
}

func TestLaggingPartitionAppliesItsWritesFromBeforeADropToTheKeptCopy(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(2)+"    on_drop: keep", 30)
	share := shares(t, w, 2)
	leaders := lead(w, 0, 1)
	catchUp(w)
	leaders[1].Stop()

	// The last copy is compared with a twin of the collection.
	lastCopy := drill.InBoth
	lastCopy.Collections = []string{"twin"}
	for _, ids := range share {
		w.Delete("items", ids[0])
		w.Replace("items", ids[1], `{"replaced": true}`)
		w.Delete("items", ids[2])
		w.Insert("items", bson.M{"_id": ids[2], "inserted": true})
		w.Update("items", ids[3], `{"$set": {"updated": true}}`)
	}
	_, err := w.Collection("items").Aggregate(t.Context(), bson.A{bson.M{"$out": "twin"}})
	testenv.Must(t, err)
	awaitExactBut(w, lastCopy, share[1][:4])
	w.Drop("items")
	awaitPhases(w, "kept 1", "kept 1")

	lead(w, 1)
	catchUp(w)
	// An update without an image must be read, and nothing is left to read. Its document stays as it was.
	awaitExactBut(w, lastCopy, share[1][3:4])
	drill.Equal(t, "missing", w.Compare(lastCopy).Missing, nil)
	drill.Equal(t, "targets", status(w).phases(), []string{"kept 1", "kept 1"})

	w.Insert("items", drill.Numbered(1, 9)...)
	w.AwaitExact(drill.InBoth)
}
