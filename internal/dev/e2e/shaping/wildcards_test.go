package shaping

import (
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestWildcardFollowsCollectionsThatAppearVanishAndAreRenamed(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: logs
		    collection: "%name%.log_*"
		    elasticsearch: {index: "%name%-{{$collection}}"}
		    redis: {key: "%name%:logs:{{$collection}}:{{_id}}"}
		  - {name: other, collection: "%name%.other", redis: {key: "%name%:other:{{_id}}"}}`)
	targets := []harness.Target{keys("other", "other", ""), {
		Collections: []string{"log_a", "log_B", "log_c", "log_d"}, Index: "%name%-log_*", KeyPrefix: "%name%:logs:",
		IndexOf: func(d harness.Doc) string { return "%name%-" + strings.ToLower(d.Collection) },
		Key:     func(d harness.Doc) string { return d.Collection + ":" + d.Text("_id") },
	}}
	w.Insert("log_a", `{"_id": 1, "in": "a"}`)
	w.Insert("other", `{"_id": 1}`)
	service := serve(w)
	w.Insert("log_B", `{"_id": 1, "in": "b"}`, `{"_id": 2}`)
	w.Insert("outside", `{"_id": 7}`)
	w.AwaitExact(targets...)
	w.Once()
	assertCalm(t, service)

	w.Rename("log_a", "log_c")
	w.AwaitExact(targets...)
	w.Rename("outside", "log_d")
	w.Rename("log_c", "archive")
	w.Insert("log_d", `{"_id": 8}`)
	w.AwaitExact(targets...)
	w.Drop("log_B")
	w.AwaitExact(targets...)
	w.Once()
	w.AssertExact(targets...)
	for _, gone := range []string{"log_a", "log_b", "log_c"} {
		code, _ := w.Search("GET", "/%name%-"+gone, "")
		drill.Equal(t, "status of the index for "+gone, code, 404)
	}
	drill.Equal(t, "rebuilds of the other mapping", rebuilds(service, "other"), nil)
}

func TestDatabaseWildcardFollowsTenantsThatComeAndGo(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - {name: users, collection: "%name%_t*.users", redis: {key: "%name%:users:{{$db}}:{{mail}}"}}`))
	target := harness.Target{
		Collections: []string{"%name%_t1.users", "%name%_t2.users"}, KeyPrefix: "%name%:users:",
		Key: func(d harness.Doc) string { return d.Database + ":" + d.Text("mail") },
	}
	serve(w)
	w.Insert("%name%_t1.users", `{"_id": 1, "mail": "a"}`)
	w.AwaitExact(target)
	// The change may come before images are on for the new collection.
	w.Insert("%name%_t2.users", `{"_id": 1, "mail": "a"}`)
	w.Update("%name%_t2.users", 1, `{"$set": {"mail": "b"}}`)
	w.Insert("%name%_t2.orders", `{"_id": 2, "mail": "c"}`)
	w.Insert("%name%_x.users", `{"_id": 3, "mail": "d"}`)
	w.AwaitExact(target)
	testenv.Must(t, w.Mongo.Database(w.Name+"_t1").Drop(t.Context()))
	w.AwaitExact(target)
	w.Update("%name%_t2.users", 1, `{"$set": {"mail": "c"}}`)
	w.Once()
	w.AssertExact(target)
}

func TestListOfCollectionsSharesAnIndexAndOnDropAppliesToEach(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: media
		    collection: ["%name%.books", "%name%_other.films"]
		    elasticsearch: {index: "%name%-media", id: "{{$db}}.{{$collection}}-{{_id}}"}
		  - name: kept
		    collection: ["%name%.books", "%name%_other.films"]
		    unique_ids: true
		    on_drop: keep
		    redis: {key: "%name%:kept:{{_id}}"}`)
	both := []string{"books", "%name%_other.films"}
	media := harness.Target{Collections: both, Index: "%name%-media", ID: func(d harness.Doc) string {
		return d.Database + "." + d.Collection + "-" + d.Text("_id")
	}}
	kept := harness.Target{Collections: both, KeyPrefix: "%name%:kept:"}
	w.Insert("books", `{"_id": 1}`)
	w.Insert("%name%_other.films", `{"_id": 2}`)
	service := serve(w)
	// Each list item names one collection, not each database with each collection.
	w.Insert("films", `{"_id": 8}`)
	w.Insert("%name%_other.books", `{"_id": 9}`)
	w.Insert("%name%_other.films", `{"_id": 3}`)
	w.AwaitExact(media, kept)
	assertCalm(t, service)

	w.Drop("books")
	w.Delete("%name%_other.films", 2)
	w.Once()
	w.AssertExact(media)
	drill.Equal(t, "kept keys", w.Keys("%name%:kept:"), []string{w.Name + ":kept:1", w.Name + ":kept:3"})
	w.Insert("books", `{"_id": 4}`)
	w.AwaitExact(media, kept)
}
