package shaping

import (
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

func TestExceptHoldsForCollectionsThatAppearAndAreRenamed(t *testing.T) {
	t.Parallel()
	config := func(except string) string {
		return `
		mappings:
		  - name: rest
		    collection: ["%name%.*", "%name%.tmp_kept"]
		    except: [` + except + `]
		    elasticsearch: {index: "%name%-rest", id: "{{$collection}}:{{_id}}"}
		    redis: {key: "%name%:all:{{$collection}}:{{_id}}"}
		  - {name: users, collection: "%name%.users", exclude: password, redis: {key: "%name%:all:{{$collection}}:{{_id}}"}}`
	}
	w := drill.New(t, config(`"%name%.tmp_*", "%name%.users", "typo.x"`))
	located := func(d harness.Doc) string { return d.Collection + ":" + d.Text("_id") }
	targets := func(collections ...string) []harness.Target {
		return []harness.Target{{Collections: collections, Index: "%name%-rest", ID: located}, {
			Collections: append(collections, "users"), KeyPrefix: "%name%:all:", Key: located, Stages: `[{"$unset": "password"}]`,
		}}
	}
	taken := targets("a", "b", "c", "tmp_kept")
	for _, collection := range []string{"a", "tmp_1", "tmp_kept"} {
		w.Insert(collection, `{"_id": 1}`)
	}
	w.Insert("users", `{"_id": 1, "password": "x"}`)
	service := serve(w)
	w.AssertExact(taken...)

	for _, collection := range []string{"b", "tmp_2", "tmp_3", "tmp_1", "tmp_kept", "users"} {
		w.Insert(collection, `{"_id": 2}`)
	}
	w.Rename("tmp_2", "tmp_4")
	w.Drop("tmp_3")
	w.Once()
	w.AssertExact(taken...)
	assertCalm(t, service)

	w.Rename("tmp_1", "c")
	w.Rename("a", "tmp_a")
	w.Insert("c", `{"_id": 3}`)
	w.Insert("tmp_a", `{"_id": 3}`)
	w.AwaitExact(taken...)
	w.MustRun("verify")
	drill.Contains(t, "check", w.Run("check").Stdout, "excepts typo.x, which none of its wildcards takes")
	service.Stop()

	w.Config(config(`"%name%.b", "%name%.users"`))
	w.Once()
	w.AssertExact(targets("c", "tmp_a", "tmp_4", "tmp_kept")...)
}
