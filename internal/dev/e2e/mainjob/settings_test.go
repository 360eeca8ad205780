package mainjob

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestDeploymentsWithOtherNamesShareAStateDatabaseAndASink(t *testing.T) {
	t.Parallel()
	configOf := func(name string) string {
		return fmt.Sprintf(`
			name: %%name%%-%s
			mappings:
			  - name: items
			    collection: %%name%%.%[1]s
			    elasticsearch: {index: "%%name%%-%[1]s"}
			    redis: {key: "%%name%%:%[1]s:{{_id}}"}`, name)
	}
	w := drill.New(t, configOf("one"))
	w.Insert("one", drill.Numbered(1, 2)...)
	w.Insert("two", drill.Numbered(2, 4)...)
	first := w.Serve(2)
	w.Config(configOf("two"))
	w.Serve(2)
	w.MustRun("resnapshot")

	w.Delete("one", 1)
	w.Delete("two", 2)
	w.AwaitExact(harness.Items("one"), harness.Items("two"))
	drill.Snapshots(t, first.Stop().Stderr, "first_snapshot", "first_snapshot")
}

func TestSnapshotCopiesAsManyRangesAtOnceAsItsParallelism(t *testing.T) {
	t.Parallel()
	const parallelism = 6 // more than the default
	w := drill.New(t, drill.Search+fmt.Sprintf("snapshot: {rate: 40, parallelism: %d}", parallelism))
	w.Insert("items", drill.Numbered(1, 100)...)
	release := make(chan struct{})
	var held atomic.Int64
	w.ProxySearch().SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
		for id := range 100 {
			if writesDocument(r, fmt.Sprint(id+1)) {
				held.Add(1)
				return testenv.Fault{Hold: release}
			}
		}
		return fault
	})
	w.Start("run")
	w.Until("every worker has a page in flight", func() bool { return held.Load() >= parallelism })
	// A checkpoint later, the rate would have let further pages go.
	before, _ := checkpoint(t, w)
	w.Insert("items", `{"_id": "later"}`)
	w.Until("a checkpoint is made", func() bool {
		echo, _ := checkpoint(t, w)
		return echo != before
	})
	drill.Equal(t, "pages in flight", held.Load(), parallelism)
	close(release)
	w.AwaitExact(drill.InSearch)
}

// The replica set has one member, so a read from a secondary finds no server.
func TestReadPreferenceIsForTheCopyAndNotForTheTail(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis, harness.WithMongo(testenv.PrivateMongo(t, testenv.MongoOptions{})))
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Once()

	w.Config(drill.Redis + "snapshot: {read_preference: secondary}")
	w.Update("items", 1, `{"$set": {"n": 0}}`)
	w.Once()
	w.AssertExact(drill.InRedis)
	w.Start("resnapshot").AwaitLog("retrying.*server selection")
}

func TestShapingRunsInOrderAndTemplatesReadTheSourceDocument(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		source:
		  enable_images: true
		mappings:
		  - collection: %name%.items
		    filter: {stage: new}
		    pipeline: [{$set: {stage: seen, twice: {$multiply: [$n, 2]}}}]
		    include: [stage, twice]
		    rename: {twice: n}
		    redis: {key: "%name%:{{stage}}:{{n}}"}`)
	w.Insert("items", `{"_id": 1, "stage": "new", "n": 1}`, `{"_id": 2, "stage": "old", "n": 2}`)
	w.Once()
	w.Insert("items", `{"_id": 3, "stage": "new", "n": 3}`, `{"_id": 4, "stage": "old", "n": 4}`)
	drill.Snapshots(t, w.Once().Stderr)
	drill.Equal(t, "keys", w.Keys("%name%:"), []string{w.Name + ":new:1", w.Name + ":new:3"})
	drill.Equal(t, "from the snapshot", w.Get("%name%:new:1"), `{"_id":1,"stage":"seen","n":2}`)
	drill.Equal(t, "from the tail", w.Get("%name%:new:3"), `{"_id":3,"stage":"seen","n":6}`)
}
