package isolation

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const itemsAndLogs = drill.Search + `  - name: logs
    collection: %name%.logs
    elasticsearch: {index: "%name%-logs-{{month}}"}
source:
  enable_images: true
`

var logs = harness.Target{
	Collections: []string{"logs"}, Index: "%name%-logs-*", IndexOf: drill.Prefixed("%name%-logs-", "month"),
}

// stockLogs puts the even ids in January, and the odd ones in February.
func stockLogs(w drill.World) {
	w.Insert("logs", drill.Documents(40, func(id int) bson.M { return bson.M{"month": []string{"jan", "feb"}[id%2]} })...)
}

func logsOf(month string) harness.Target {
	target := logs
	target.Index, target.Stages = "%name%-logs-"+month, `[{"$match": {"month": "`+month+`"}}]`
	return target
}

func TestBlockedIndexDelaysNoOtherAndCatchesUpAfterARestart(t *testing.T) {
	t.Parallel()
	w := drill.New(t, itemsAndLogs+"state:\n  lease: 2s")
	written := countWrites(w)
	w.Insert("items", drill.Numbered(1, 40)...)
	stockLogs(w)
	service := w.Serve(2)

	block(w, "%name%-logs-jan", true)
	w.Update("logs", 0, `{"$set": {"n": 1}}`)
	w.Delete("logs", 2)
	w.Update("logs", 4, `{"$set": {"month": "feb"}}`)
	w.Update("logs", 1, `{"$set": {"n": 1}}`)
	w.Update("items", 1, `{"$set": {"n": -1}}`)
	w.AwaitExact(drill.InSearch, logsOf("feb"))
	stuck := w.AwaitTarget("logs/elasticsearch", func(s drill.Target) bool { return s.Stuck != nil && len(s.Jobs) > 0 })
	drill.Mentions(t, stuck.Stuck.Reason, "logs-jan", "block")
	drill.Equal(t, "its jobs", stuck.Jobs, []drill.Job{{Kind: "catch_up", Subject: w.Name + "-logs-jan"}})
	drill.Equal(t, "the other mapping's problem", w.Status()["items/elasticsearch"].Stuck, nil)
	drill.Mentions(t, w.MustRun("status").Stdout, "^logs in elasticsearch has been failing for ", "changes to catch up on")

	service.Kill()
	w.Update("logs", 6, `{"$set": {"n": 1}}`)
	w.Delete("logs", 3)
	w.Delete("items", 2)
	service = w.Start("run")
	w.AwaitExact(drill.InSearch, logsOf("feb"))

	written.take()
	block(w, "%name%-logs-jan", false)
	w.AwaitExact(drill.InSearch, logs)
	w.AwaitTarget("logs/elasticsearch", func(s drill.Target) bool { return s.Stuck == nil && len(s.Jobs) == 0 })
	// The changes to February's index in that stretch of the oplog may be repeated.
	if counts := written.take(); counts["logs-jan"] != 4 || counts["logs-feb"] > 3 || counts["items"] > 0 {
		t.Errorf("catching up on 4 changes to January wrote %v", counts)
	}
	drill.Snapshots(t, service.Stop().Stderr)
}

func TestOnlyABlockedOrPausedMappingIsRebuiltOnceItsChangesHaveLeftTheOplog(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
	w := drill.New(t, drill.Search+`  - {name: blocked, collection: "%name%.items", elasticsearch: {index: "%name%-blocked"}}
  - {name: paused, collection: "%name%.items", elasticsearch: {index: "%name%-paused"}}`, harness.WithMongo(server))
	blocked, paused := drill.InSearch, drill.InSearch
	blocked.Index, paused.Index = "%name%-blocked", "%name%-paused"
	w.Insert("items", drill.Numbered(1, 5)...)
	service := w.Serve(3)
	block(w, blocked.Index, true)
	w.MustRun("pause", "paused")
	w.Delete("items", 1)
	w.AwaitExact(drill.InSearch)
	testenv.Must(t, server.RollOplog(t.Context()))
	w.Delete("items", 2)
	w.AwaitExact(drill.InSearch)

	block(w, blocked.Index, false)
	w.MustRun("resume", "paused")
	w.AssertExact(paused)
	w.AwaitExact(drill.InSearch, blocked)
	drill.Snapshots(t, service.Stop().Stderr, append(firsts(3), "history_lost", "history_lost")...)
	drill.Equal(t, "snapshots of the third", len(service.LogLines("snapshot started.* mapping=items ")), 1)
}

func TestPausedTargetGetsNoWriteUntilItIsResumed(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	written := countWrites(w)
	w.Insert("items", drill.Numbered(1, 40)...)
	w.Once()
	written.take()
	drill.Equal(t, "output", w.MustRun("pause", "items", "--sink", "elasticsearch").Stdout, "Paused items.\n")

	w.Update("items", 1, `{"$set": {"n": -1}}`)
	drill.Contains(t, "the summary", w.Once().Stdout, "but for 1 paused target")
	service := w.Start("run")
	w.Delete("items", 2)
	w.AwaitExact(drill.InRedis)
	status := w.Status()
	drill.Equal(t, "phases", []string{status["items/elasticsearch"].Phase, status["items/redis"].Phase},
		[]string{"paused", "tailing"})
	w.Fails(1, "resnapshot items --sink elasticsearch", "is paused: run `driftless resume items`")
	drill.Equal(t, "writes during the pause", written.take(), nil)

	w.MustRun("resume", "items")
	w.AssertExact(drill.InBoth)
	drill.Equal(t, "writes after it", written.take(), map[string]int{"items": 2})
	drill.Snapshots(t, service.Stop().Stderr)
	w.Fails(2, "pause other", "other")
}

func TestOnlyADeletedIndexIsRefilled(t *testing.T) {
	t.Parallel()
	w := drill.New(t, itemsAndLogs)
	written := countWrites(w)
	stockLogs(w)
	service := w.Serve(2)
	written.take()
	w.Request("DELETE", "/"+w.Physical("%name%-logs-jan"), "")
	service.AwaitLog("an index was deleted; filling it again.*logs-jan")
	w.AwaitExact(logs)
	drill.Equal(t, "writes", written.take(), map[string]int{"logs-jan": 20})
	drill.Snapshots(t, service.Stop().Stderr, firsts(2)...)

	// A change meets the deleted index before a check does.
	w.Request("DELETE", "/"+w.Physical("%name%-logs-feb"), "")
	w.Update("logs", 1, `{"$set": {"n": 1}}`)
	w.Delete("logs", 3)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(logs)
	w.MustRun("verify")
}

func TestForgottenIndexStaysDeletedThroughWritesAndRebuilds(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: logs
		    collection: %name%.logs
		    elasticsearch: {index: "%name%-logs-{{month}}", on_index_deleted: forget}`))
	written := countWrites(w)
	stockLogs(w)
	w.Once()
	written.take()
	w.Request("DELETE", "/"+w.Physical("%name%-logs-jan"), "")
	w.Update("logs", 0, `{"$set": {"n": 1}}`)
	w.Update("logs", 2, `{"$set": {"month": "feb"}}`)
	log := w.Once().Stderr
	drill.Snapshots(t, log)
	drill.Mentions(t, log, "an index was deleted, and stays so.*logs-jan")
	drill.Equal(t, "writes", written.take(), map[string]int{"logs-feb": 1})

	w.MustRun("resnapshot", "logs")
	drill.Equal(t, "writes of a rebuild", written.take(), map[string]int{"logs-feb": 21})
	kept := logsOf("feb")
	kept.Index = logs.Index
	w.AssertExact(kept)
	w.MustRun("verify")
}
