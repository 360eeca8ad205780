package partitions

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
	"github.com/driftless-sync/driftless/internal/testenv"
)

func TestThreeProcessesKeepEveryKindOfMappingExact(t *testing.T) {
	t.Parallel()
	const items = 30
	const join = `[{"$lookup": {"from": "notes", "localField": "topic", "foreignField": "topic", "as": "notes"}}]`
	w := harness.New(t)
	w.Config(steadyLease + `
partitions: 3
source:
  enable_images: true
mappings:
  - {name: plain, collection: "%name%.items", redis: {key: "%name%:items:{{_id}}"}}
  - {name: joined, collection: "%name%.items", pipeline: ` + join + `, redis: {key: "%name%:joined:{{_id}}"}}
  - {name: sku, collection: "%name%.items", redis: {key: "%name%:sku:{{sku}}"}}
  - {name: tenants, collection: "%name%.items", elasticsearch: {index: "%name%-t-{{tenant}}"}}`)
	source := []string{"items"}
	targets := []harness.Target{
		harness.Items("items").RedisOnly(),
		{Collections: source, KeyPrefix: "%name%:joined:", Stages: join},
		{Collections: source, KeyPrefix: "%name%:sku:", Key: func(d harness.Doc) string { return d.Text("sku") }},
		{Collections: source, Index: "%name%-t-*", IndexOf: func(d harness.Doc) string {
			return "%name%-t-" + d.Text("tenant")
		}},
	}
	insert(w, "items", items, func(id int) bson.M { return bson.M{"sku": id, "tenant": "a", "topic": id % 3} })
	w.Insert("notes", `{"_id": 1, "topic": 0}`)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	w.AssertExact(targets...)

	// Every partition needs the new index at once, and each sku passes to the next document.
	_, err := w.Collection("items").UpdateMany(t.Context(), bson.M{},
		bson.A{bson.M{"$set": bson.M{"tenant": "b", "sku": bson.M{"$add": bson.A{"$sku", 1}}}}})
	testenv.Must(t, err)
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
		equal(t, "rebuilds", leader.LogLines(`snapshot started.* cause=[^f]`), nil)
	}

	testenv.Must(t, w.Collection("items").Drop(t.Context()))
	insert(w, "items", 6, func(id int) bson.M { return bson.M{"sku": id, "tenant": "c"} })
	w.AwaitExact(targets...)
	catchUp(w)
	w.AssertExact(targets...)
}

func TestDeadPartitionStopsNoOtherAndItsStandbyTakesOver(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	configure(w, 3, shortLease, "")
	insertItems(w, 30)
	share := shares(t, w, 3)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	standby := start(w, 1)
	standby.AwaitLog("standby")

	// Partition 0 is the one that starts and publishes generations.
	leaders[0].Kill()
	touchAll(t, w)
	awaitExactBut(w, share[0])
	leaders[1].Kill()
	w.Delete("items", share[1][0])
	touchAll(t, w)
	awaitExactBut(w, share[0])
	contains(t, "the standby's log", standby.AwaitLog(leading), "partition=1")

	start(w, 0)
	w.AwaitExact(harness.Items("items"))
	equal(t, "targets", status(w).phases(), []string{"tailing 1", "tailing 1"})
}

func TestNothingIsPublishedOrSweptUntilEveryPartIsCopied(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	configure(w, 3, steadyLease, "")
	insertItems(w, 30)
	share := shares(t, w, 3)
	leaders := lead(w, 0, 1)
	awaitKeys := func(count int) {
		w.Eventually(func() error {
			if diff := w.Compare(harness.Items("items").RedisOnly()); len(diff.Missing)+len(diff.Stale) != count {
				return fmt.Errorf("want %d keys missing or stale: %w", count, diff.Err())
			}
			return nil
		})
	}
	awaitKeys(len(share[2]))
	touchAll(t, w)
	awaitKeys(len(share[2]))
	awaitPhases(w, "snapshot 0", "snapshot 0")
	equal(t, "documents that a wildcard finds", w.Hits("%name%-items*"), nil)
	last := lead(w, 2)[0]
	w.AwaitExact(harness.Items("items"))
	catchUp(w)

	last.Stop()
	leaders[0].Stop()
	configure(w, 3, steadyLease, "exclude: [extra]")
	lead(w, 0)
	awaitKeys(len(share[0]) + len(share[1]))
	awaitPhases(w, "snapshot 1", "snapshot 1")
	equal(t, "keys", len(w.Keys("%name%:items:")), 30)
	w.AssertExact(harness.Items("items").SearchOnly())
	lead(w, 2)
	rebuilt := harness.Items("items")
	rebuilt.Stages = `[{"$unset": "extra"}]`
	w.AwaitExact(rebuilt)
}

func TestHistoryLostInOnePartitionRebuildsAllWhileTheOthersTail(t *testing.T) {
	t.Parallel()
	source := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
	w := harness.New(t, harness.WithMongo(source))
	configure(w, 2, steadyLease, "")
	insertItems(w, 400)
	share := shares(t, w, 2)
	leaders := lead(w, 0, 1)
	catchUp(w)
	leaders[1].Stop()
	deleted, changed := share[1][0], share[1][len(share[1])-1]
	w.Delete("items", deleted)
	w.Update("items", changed, `{"$set": {"n": 1}}`)
	testenv.Must(t, source.RollOplog(t.Context()))

	configure(w, 2, steadyLease+"snapshot: {rate: 1, parallelism: 1}", "")
	slow := start(w, 1)
	slow.AwaitLog("history lost")
	leaders[0].AwaitLog("snapshot started.*cause=history_lost")
	w.Update("items", share[0][0], `{"$set": {"n": 2}}`)
	w.Delete("items", share[0][1])
	awaitExactBut(w, []int{deleted, changed})
	slow.Stop()

	configure(w, 2, steadyLease, "")
	lead(w, 1)
	w.AwaitExact(harness.Items("items"))
	equal(t, "leases that partition 0 has taken", len(leaders[0].LogLines(leading)), 1)
}

func TestRollingRestartWithAChangedConfigRebuildsOnce(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	configure(w, 3, steadyLease, "")
	insertItems(w, 30)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	stop := watchSearches(t, w, 30)

	configure(w, 3, steadyLease, "exclude: [extra]")
	rebuilt := harness.Items("items")
	rebuilt.Stages = `[{"$unset": "extra"}]`
	// A StatefulSet goes from the highest ordinal down, and waits for each pod.
	for partition, leader := range slices.Backward(leaders) {
		leader.Stop()
		touchAll(t, w)
		lead(w, partition)
		touchAll(t, w)
		w.AwaitExact(rebuilt)
	}
	catchUp(w)
	stop()
	equal(t, "targets", status(w).phases(), []string{"tailing 2", "tailing 2"})
	equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}
