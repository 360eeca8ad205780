package mainjob

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

func TestResnapshotRemovesWhatWasDeletedAndSparesForeignData(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Command("SET", "%name%:items:foreign", "theirs")
	lookalike := "%name%-items.driftless.%name%.0"
	w.Request("PUT", "/"+lookalike+"/_doc/theirs", `{}`)
	w.Once()
	old := w.Physical("%name%-items")
	w.Delete("items", 2)
	w.Command("SET", "%name%:items:3", "theirs too")

	result := w.MustRun("resnapshot")
	drill.Snapshots(t, result.Stderr, "requested", "requested")
	target := drill.InBoth
	target.Foreign = func(key string) bool { return strings.HasSuffix(key, ":foreign") || strings.HasSuffix(key, ":3") }
	w.AssertExact(target)
	drill.Equal(t, "foreign keys", w.Get("%name%:items:foreign")+", "+w.Get("%name%:items:3"), "theirs, theirs too")
	drill.Equal(t, "the foreign index", w.IDs(lookalike), []string{"theirs"})
	drill.Equal(t, "the old index is left", slices.Contains(w.Indexes(), old), false)
}

func TestResnapshotRebuildsOnlyWhatItNamesAloneOrBesideAService(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks+`
  - name: other
    collection: %name%.other
    redis: {key: "%name%:other:{{_id}}"}`)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Insert("other", drill.Numbered(1, 3)...)
	var summary map[string]int
	drill.Equal(t, "exit status", w.RunJSON(&summary, "run", "--once").Code, 0)
	drill.Equal(t, "summary", summary, map[string]int{"dead_letters": 0})
	before := w.Status()
	rebuilt := func() (names []string) {
		after := w.Status()
		for name, target := range after {
			if target.Generation != before[name].Generation || target.Phase != "tailing" {
				names = append(names, name)
			}
		}
		before = after
		return slices.Sorted(slices.Values(names))
	}

	w.Command("DEL", "%name%:items:1")
	w.Delete("other", 1)
	w.MustRun("resnapshot", "items", "--sink", "redis")
	drill.Equal(t, "rebuilt alone", rebuilt(), []string{"items/redis"})
	w.AssertExact(drill.InBoth)

	service := w.Start("run")
	service.AwaitLog("leading")
	w.Command("SET", "%name%:other:2", "edited")
	w.MustRun("resnapshot", "other")
	w.AssertExact(drill.InBoth, harness.Items("other").RedisOnly())
	drill.Equal(t, "rebuilt beside a service", rebuilt(), []string{"other/redis"})
	w.Fails(2, "resnapshot absent", "absent", "items, other")
	w.Fails(2, "resnapshot other --sink elasticsearch", "other")
	w.Fails(2, "resnapshot --sink solr", "solr")
	drill.Snapshots(t, service.Stop().Stderr, "requested")
}

func TestReadersNeverComeUpShortDuringAResnapshot(t *testing.T) {
	t.Parallel()
	const documents = 120
	w := drill.New(t, drill.BothSinks+"snapshot: {rate: 200}")
	w.Insert("items", drill.Numbered(1, documents)...)
	w.Serve(2)
	keys := w.Keys("%name%:items:")
	drill.Equal(t, "keys", len(keys), documents)
	searches, stop := w.Repeat(func(ctx context.Context) error {
		for _, index := range []string{"%name%-items", "%name%-items*"} {
			if found, err := w.Count(ctx, index); err != nil || found != documents {
				return errors.Join(fmt.Errorf("%s has %d documents", index, found), err)
			}
		}
		if found, err := w.Redis.Exists(ctx, keys...).Result(); err != nil || found != documents {
			return errors.Join(fmt.Errorf("%d keys exist", found), err)
		}
		return nil
	})
	for range 2 {
		old := w.Physical("%name%-items")
		w.MustRun("resnapshot")
		drill.Equal(t, "the index is the same", w.Physical("%name%-items") == old, false)
	}
	stop()
	if searches.Load() < 10 {
		t.Fatalf("only %d searches were made", searches.Load())
	}
}

func TestLargelyRefusedGenerationIsPublishedOnlyByForce(t *testing.T) {
	t.Parallel()
	config := func(kind string) string {
		return `
			mappings:
			  - name: items
			    collection: %name%.items
			    elasticsearch: {index: "%name%-items", mappings: {properties: {n: {type: ` + kind + `}}}}`
	}
	w := drill.New(t, config("long"))
	w.Insert("items", drill.Numbered(120, 135)...)
	w.Once()
	good := w.Physical("%name%-items")

	w.Config(config("byte"))
	w.Fails(1, "resnapshot", "refused", "--force")
	w.AssertExact(drill.InSearch)
	service := w.Start("run")
	service.AwaitLog("leading")
	w.Update("items", 135, `{"$set": {"n": 1000}}`)
	w.Fails(1, "run --once", "held", "--force")
	w.AssertExact(drill.InSearch)
	drill.Equal(t, "the index that is served", w.Physical("%name%-items"), good)

	drill.Mentions(t, w.MustRun("resnapshot", "--force").Stdout, `\b8 dead letters\b`)
	accepted := drill.InSearch
	accepted.Stages = `[{"$match": {"n": {"$lte": 127}}}]`
	w.AssertExact(accepted)
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}

func TestUsersAliasesSurviveAResnapshot(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Once()
	w.Request("PUT", "/%name%-theirs/_doc/theirs", `{}`)
	w.Request("POST", "/_aliases", strings.ReplaceAll(`{"actions": [
		{"add": {"index": "OURS", "alias": "%name%-big", "filter": {"range": {"n": {"gt": 1}}}, "search_routing": "r"}},
		{"add": {"indices": ["OURS", "%name%-theirs"], "alias": "%name%-all"}}]}`, "OURS", w.Physical("%name%-items")))
	w.Insert("items", `{"_id": 4, "n": 4}`)
	w.MustRun("resnapshot")

	drill.Equal(t, "the index behind the alias", w.Physical("%name%-big"), w.Physical("%name%-items"))
	drill.Equal(t, "the filtered alias", w.IDs("%name%-big"), []string{"2", "3", "4"})
	drill.Equal(t, "the shared alias", w.IDs("%name%-all"), []string{"1", "2", "3", "4", "theirs"})
	drill.Mentions(t, w.Request("GET", "/_alias/%name%-big", ""), `"search_routing":"r"`)
}

func TestForeignIndexIsLeftAloneUntilTakeOverPublishes(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Request("PUT", "/%name%-items/_doc/theirs", `{}`)
	proxy := w.ProxySearch()
	w.Fails(1, "run --once", "resnapshot.*--take-over")
	w.AssertExact(drill.InRedis)
	w.Fails(1, "resnapshot --force --sink elasticsearch", "--take-over")

	stalled, release := w.Stall(proxy, "2")
	takeOver := w.Start("resnapshot", "--take-over", "--sink", "elasticsearch")
	stalled()
	drill.Equal(t, "the foreign index before publishing", w.IDs("%name%-items"), []string{"theirs"})
	release()
	drill.Equal(t, "exit status", takeOver.Wait().Code, 0)
	w.AssertExact(drill.InBoth)
}

func TestTakeOverMovesAForeignAliasAndKeepsItsIndex(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Request("PUT", "/%name%-items-v1", `{"aliases": {"%name%-items": {}}}`)
	w.Request("PUT", "/%name%-items/_doc/theirs", `{}`)
	service := w.Start("run")
	service.AwaitLog("mapping is held.*--take-over")
	w.Insert("items", `{"_id": 3}`)
	drill.Equal(t, "the foreign alias", w.IDs("%name%-items"), []string{"theirs"})

	w.MustRun("resnapshot", "--take-over")
	w.AssertExact(drill.InSearch)
	w.Delete("items", 1)
	w.MustRun("resnapshot")
	w.AssertExact(drill.InSearch)
	drill.Equal(t, "the foreign index", w.IDs("%name%-items-v1"), []string{"theirs"})
}
