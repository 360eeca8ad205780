package changing

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestFilterTypoWaitsAndRevertingTheConfigTakesItBack(t *testing.T) {
	t.Parallel()
	good, typo := drill.BothSinks+onlyActive+listening, drill.BothSinks+"    filter: {actve: true}\n"+listening
	w := drill.New(t, good)
	stock(w)
	s := serve(w)
	stop := read(w, s, func() string { return search(w, "%name%-items") })
	_, stopCache := w.Repeat(func(ctx context.Context) error { // the application's own document keeps changing
		if found, err := w.Redis.Exists(ctx, w.Expand("%name%:items:1000"), w.Expand("%name%:items:1001")).Result(); found != 2 {
			return fmt.Errorf("%d of 2 keys are left: %w", found, err)
		}
		return nil
	})
	serving := w.Physical("%name%-items")

	w.Config(typo)
	p := plan(t, w)["items/elasticsearch"]
	drill.Equal(t, "plan", []any{p.Action, p.Reasons, p.Now >= untouched, p.After}, []any{"rebuild", []string{"filter has changed"}, true, 0})
	drill.Contains(t, "the plan's note", fmt.Sprint(p.Notes), "would wait for `driftless publish items`")
	drill.Equal(t, "a sample after", p.Samples[0].After.LeftOut, "it does not pass the filter")

	s.Reload()
	w.Fails(1, "run --once", `waiting in elasticsearch: .*leaves 0 of \d+ documents`, `waiting in redis: .*leaves 0 of`)
	drill.Equal(t, "phase", w.Status()["items/redis"].Phase, "waiting")
	awaitIndexes(w, 2)

	w.Config(good)
	s.Reload()
	w.AwaitTarget("items/redis", inPhase("tailing"))
	awaitIndexes(w, 1)
	drill.Equal(t, "the index that serves", w.Physical("%name%-items"), serving)
	stop()
	stopCache()
	w.AwaitExact(activeIn(drill.InBoth))
	drill.Equal(t, "times that the lease was won", len(s.LogLines("msg=leading")), 1)
	// Redis has no second copy to go back to.
	drill.Snapshots(t, s.Stop().Stderr, "first_snapshot", "first_snapshot", "mapping_changed", "mapping_changed", "mapping_changed")
}

func TestNewAnalyserIsTriedPublishedAndTakenBack(t *testing.T) {
	t.Parallel()
	config := func(keys, analyser string) string {
		return listening + "partitions: 2\nstate:\n  lease: 4s\nmappings:\n  - name: items\n    collection: %name%.items\n" + keys +
			`    elasticsearch: {index: "%name%-items", mappings: {properties: {title: {type: text, analyzer: ` + analyser + "}}}}"
	}
	before, after := config("", "standard"), config("    publish: manual\n    keep_previous: 1h\n", "english")
	w := drill.New(t, before)
	stock(w)
	leader, other := serve(w, "--partition", "0"), serve(w, "--partition", "1")
	standby, live := serve(w, "--partition", "0"), search(w, "%name%-items")
	stop := read(w, standby, func() string { return live })
	first := w.Physical("%name%-items")

	w.Config(after)
	drill.Equal(t, "reasons", plan(t, w)["items/elasticsearch"].Reasons,
		[]string{"mappings.properties.title.analyzer has changed",
			"keep_previous, which alone needs no rebuild, has changed", "publish, which alone needs no rebuild, has changed"})
	other.Reload()
	trial := search(w, w.AwaitTarget("items/elasticsearch", inPhase("waiting")).WaitingIndex)
	w.Insert("items", `{"_id": "late", "title": "jumping"}`)
	testenv.Must(t, leader.wait(t.Context(), ""))
	testenv.Must(t, cmp.Or(finds(t.Context(), trial, "title:run", untouched), finds(t.Context(), trial, "title:jump", 1),
		finds(t.Context(), live, "title:run", 0)))

	leader.Kill() // the standby still has the old config, and must not bring that back
	standby.AwaitLog("msg=leading")
	drill.Contains(t, "publish", w.MustRun("publish", "items").Stdout, "Published items in 1 sink")
	testenv.Must(t, finds(t.Context(), live, "title:run", untouched))
	testenv.Must(t, finds(t.Context(), search(w, "%name%-items*"), "note:untouched", untouched))

	w.Delete("items", "late")
	w.Config(before)
	drill.Equal(t, "action", plan(t, w)["items/elasticsearch"].Action, "restore")
	standby.Reload()
	standby.AwaitLog("the previous copy serves again")
	drill.Equal(t, "the index that serves", w.Physical("%name%-items"), first)
	testenv.Must(t, finds(t.Context(), live, "title:run OR title:jumping", 0))
	awaitIndexes(w, 1)
	stop()
	w.AwaitExact(drill.InSearch)
	drill.Snapshots(t, standby.Stop().Stderr)
}

func TestCopiesWaitArePublishedAndExpireWithoutAService(t *testing.T) {
	t.Parallel()
	config := func(keys string) string {
		return "mappings:\n  - name: items\n    collection: %name%.items\n" + keys +
			`    elasticsearch: {index: "%name%-in-{{group}}"}`
	}
	w := drill.New(t, drill.WithImages(config("    publish: manual\n")))
	w.Insert("items", drill.Documents(10, func(id int) bson.M { return bson.M{"n": id, "group": id % 2} })...)
	drill.Contains(t, "run --once", w.Once().Stdout, "Ready to publish 1 target")
	drill.Equal(t, "documents that readers see", len(w.Hits("%name%-in-*")), 0)
	w.Fails(1, "wait", "publish: manual")
	waiting := w.Status()["items/elasticsearch"].WaitingIndex
	drill.Contains(t, "a trial", w.Request("GET", "/"+waiting+"/_count?expand_wildcards=all", ""), `"count":10`)
	w.MustRun("publish", "items")

	half := "    filter: {n: {$lt: 4}}\n    keep_previous: 1h\n"
	w.Config(config(half + "    max_shrink: 50%\n"))
	w.Fails(1, "publish items", "no copy of mapping items as this config defines it")
	w.Fails(1, "run --once", "leaves 4 of 10 documents, and max_shrink is 50%")
	w.Config(config(half + "    max_shrink: 60%\n"))
	drill.Snapshots(t, w.Once().Stderr)
	drill.Equal(t, "ids", w.IDs("%name%-in-*"), []string{"0", "1", "2", "3"})

	// The previous copy gets an index of its own for this one.
	w.Insert("items", `{"_id": 10, "n": 10, "group": 2}`)
	w.Config(config("    keep_previous: 1h\n"))
	drill.Snapshots(t, w.Once().Stderr)
	everything := harness.Target{Collections: []string{"items"}, Index: "%name%-in-*", IndexOf: drill.Prefixed("%name%-in-", "group")}
	w.AssertExact(everything)
	drill.Equal(t, "indexes, with the previous copy's", len(w.Indexes()), 1+3+2)

	w.Config(config(""))
	drill.Equal(t, "action", plan(t, w)["items/elasticsearch"].Action, "settings")
	w.Once()
	drill.Equal(t, "indexes", len(w.Indexes()), 1+3)
	w.MustRun("verify")
}

func TestReloadKeepsTheOldConfigUnlessOnlyMappingsChanged(t *testing.T) {
	t.Parallel()
	const lease = "state:\n  lease: 4s\n"
	w := drill.New(t, drill.Redis+lease)
	w.Insert("items", drill.Numbered(1, 2)...)
	s := w.Serve(1)
	for config, want := range map[string]string{
		drill.Redis + "    filtr: {}\n" + lease: `did you mean`, drill.Redis + "partitions: 2\n" + lease: "a change of partitions needs a restart",
	} {
		w.Config(config)
		drill.Contains(t, "the log", s.Reload(), "not reloaded", want)
		w.Config(drill.Redis + lease)
		w.Until("status shows why", func() bool { return strings.Contains(w.MustRun("status").Stdout, want) })
	}
	w.Insert("items", drill.Numbered(3, 3)...)
	w.AwaitExact(drill.InRedis)

	w.Config("mappings:\n  - {name: more, collection: %name%.more, redis: {key: \"%name%:more:{{_id}}\"}}\n" + lease)
	w.Insert("more", drill.Numbered(1, 2)...)
	plans := plan(t, w)
	drill.Equal(t, "plans", []any{plans["items/redis"].Action, plans["items/redis"].Now, plans["more/redis"].Action, plans["more/redis"].After},
		[]any{"orphan", 3, "create", 2})
	s.Reload()
	w.AwaitExact(harness.Items("more").RedisOnly())
	w.Until("status has forgotten the problem", func() bool { return !strings.Contains(w.MustRun("status").Stdout, "old config") })
	w.MustRun("retire", "items")
	drill.Equal(t, "keys", w.Keys("%name%:items:"), nil)
}
