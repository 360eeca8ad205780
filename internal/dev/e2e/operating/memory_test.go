package operating

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestDeletesGoOnBehindAnUpsertThatAFullRedisDefers(t *testing.T) {
	t.Parallel()
	w := drill.New(t, listening+`
mappings:
  - collection: %name%.items
    redis: {key: "%name%:items:{{_id}}"}
  - name: skus
    collection: %name%.items
    filter: {live: true}
    redis: {key: "%name%:skus:{{sku}}"}`, harness.WithRedis(testenv.PrivateRedis(t, testenv.RedisOptions{Volatile: true})))
	skus := harness.Target{
		Collections: []string{"items"}, Stages: `[{"$match": {"live": true}}]`, KeyPrefix: "%name%:skus:", Key: drill.Field("sku"),
	}
	w.SetImages("items", true)
	w.Insert("items", drill.Documents(5, func(id int) bson.M { return bson.M{"sku": fmt.Sprint("s", id), "live": true} })...)
	s := start(t, w.World)
	s.awaitReadyz(200, "^ready")

	w.Command("config", "set", "maxmemory", "1")
	w.Insert("items", `{"_id": 9, "sku": "s9", "live": true}`)
	s.awaitMetric(above(0), "retries_total", redis, `kind="write"`)
	w.Delete("items", 0)
	w.Update("items", 1, `{"$set": {"live": false}}`)
	w.Delete("items", 2)
	w.Until("the deletes have passed the insert", func() bool {
		return len(w.Keys("%name%:items:")) == 3 && len(w.Keys("%name%:skus:")) == 2
	})
	s.awaitReadyz(503, "maxmemory")

	w.Insert("items", `{"_id": 2, "sku": "s0", "live": true}`)
	w.Command("config", "set", "maxmemory", "0")
	w.AwaitExact(drill.InRedis, skus)
	s.awaitReadyz(200, "^ready")
	drill.Equal(t, "dead letters", w.Letters(), nil)
	drill.Snapshots(t, s.Log(), "first_snapshot", "first_snapshot")
}

func TestEvictionStartsNoLoopAndIsNamed(t *testing.T) {
	t.Parallel()
	cache := testenv.PrivateRedis(t, testenv.RedisOptions{
		Volatile: true, Args: []string{"--maxmemory", "6mb", "--maxmemory-policy", "allkeys-lru"},
	})
	w := drill.New(t, listening+"\n"+drill.Redis, harness.WithRedis(cache))
	w.Insert("items", drill.Documents(4000, func(int) bson.M { return bson.M{"text": strings.Repeat("x", 4000)} })...)
	s := start(t, w.World)
	s.awaitReadyz(503, "eviction policy is allkeys-lru")
	// Whether Redis took the ledger or only keys, the lane now stays as it is. This takes a few seconds to be stored.
	w.Until("status names eviction", func() bool { return strings.Contains(w.MustRun("status").Stdout, "eviction") })
	w.Delete("items", 0)
	s.awaitMetric(above(0), "writes_total", redis, `result="deleted"`)
	// A key that has outlived its ledger is no longer known to be ours, and is left for a person to delete.
	if len(s.LogLines("cause=sink_lost_data")) > 0 {
		w.Command("del", "%name%:items:0")
	}
	if started := len(s.LogLines("snapshot started")); started > 2 {
		t.Fatalf("%d snapshots have started", started)
	}

	w.Command("config", "set", "maxmemory", "200mb")
	w.AwaitExact(drill.InRedis)
	s.awaitReadyz(200, "^ready")
}
