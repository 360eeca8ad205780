package shaping

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestDocumentsEnterAndLeaveFilters(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: active
		    collection: %name%.items
		    filter: {status: active}
		    elasticsearch: {index: "%name%-items"}
		    redis: {key: "%name%:items:{{_id}}"}
		  - name: extended
		    collection: %name%.items
		    filter:
		      at: {$gte: {$date: 2024-01-31}}
		      owner: {$oid: 65b9a1f0c2d3e4f5a6b7c8d9}
		      price: {$lt: {$numberDecimal: "9.99"}}
		      tag: {$in: [{$regex: "^ab", $options: i}]}
		    redis: {key: "%name%:extended:{{_id}}"}`)
	active := harness.Items("items")
	active.Stages = `[{"$match": {"status": "active"}}]`
	document := func(id int) string {
		return fmt.Sprintf(`{"_id": %d, "status": "active", "at": {"$date": "2024-01-31T00:00:00Z"},
			"owner": {"$oid": "65b9a1f0c2d3e4f5a6b7c8d9"}, "price": 9.5, "tag": "ABC"}`, id)
	}
	extended := func(ids string) harness.Target {
		return keys("items", "extended", `[{"$match": {"_id": {"$in": `+ids+`}}}]`)
	}
	w.Insert("items", document(1), document(2), document(3), `{"_id": 9, "status": "inactive"}`)
	service := serve(w)
	w.AssertExact(active, extended("[1, 2, 3]"))

	w.Insert("items", document(4), document(5))
	w.AwaitExact(active, extended("[1, 2, 3, 4, 5]"))
	w.Update("items", 5, `{"$set": {"status": "inactive"}}`)
	w.Update("items", 1, `{"$set": {"at": {"$date": "2024-01-30T23:59:59.999Z"}}}`)
	w.Update("items", 2, `{"$set": {"owner": "65b9a1f0c2d3e4f5a6b7c8d9"}}`)
	w.Update("items", 3, `{"$set": {"price": 10.5}}`)
	w.Update("items", 4, `{"$unset": {"tag": 1}}`)
	w.AwaitExact(active, extended("[5]"))
	w.Update("items", 5, `{"$set": {"status": "active"}}`)
	w.Replace("items", 1, document(1))
	w.AwaitExact(active, extended("[1, 5]"))
	assertCalm(t, service)
}

func TestExcludedFieldReachesNoSinkLogStateOrDeadLetter(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t-value"
	w := drill.New(t, "")
	var sent atomic.Bool
	w.ProxySearch().SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if strings.Contains(string(r.Body), secret) {
			sent.Store(true)
		}
		return testenv.Fault{}
	})
	w.Config(`
		log: {level: debug}
		source:
		  enable_images: true
		mappings:
		  - name: users
		    collection: %name%.users
		    exclude: [password, cards.number]
		    rename: {name: title}
		    elasticsearch: {index: "%name%-users", mappings: {properties: {age: {type: long}}}}
		  - name: picked
		    collection: %name%.users
		    include: [name, cards.kind]
		    redis: {key: "%name%:picked:{{name}}"}`)
	user := func(id int, fields string) string {
		return fmt.Sprintf(`{"_id": %d, %s, "password": %q, "cards": [{"kind": "visa", "number": %[3]q}]}`,
			id, fields, secret)
	}
	w.Insert("users", user(1, `"name": "a", "age": 1`), user(2, `"name": "b", "age": 2`))
	service := serve(w)
	w.Insert("users", user(3, `"name": "c", "age": {"x": 1}`), user(4, `"age": 4`))
	w.Update("users", 1, `{"$set": {"password": "new `+secret+`", "name": "z"}}`)
	w.Delete("users", 2)
	w.Once()

	picked := keys("users", "picked", `[{"$match": {"_id": {"$ne": 4}}}, {"$project": {"name": 1, "cards.kind": 1}}]`)
	picked.Key = drill.Field("name")
	w.AssertExact(picked, harness.Target{
		Collections: []string{"users"}, Index: "%name%-users",
		Stages: `[{"$match": {"_id": {"$ne": 3}}}, {"$set": {"title": "$name"}},
			{"$unset": ["name", "password", "cards.number"]}]`,
	})
	drill.Equal(t, "dead letters", keysOf(w.Letters()), []string{"3", "4"})

	seen := map[string]string{}
	for _, command := range []string{"dead-letters list --json", "status --json", "preview users", "verify --json"} {
		result := w.MustRun(strings.Fields(command)...)
		seen[command] = result.Stdout + result.Stderr
	}
	seen["the log"] = service.Stop().Stderr
	collections, err := w.StateDB.ListCollectionNames(t.Context(), bson.M{})
	testenv.Must(t, err)
	for _, name := range collections {
		cursor, err := w.StateDB.Collection(name).Find(t.Context(), bson.M{})
		testenv.Must(t, err)
		for cursor.Next(t.Context()) {
			seen["the state"] += string(cursor.Current)
		}
	}
	drill.Contains(t, "the state", seen["the state"], "picked")
	for where, text := range seen {
		if text == "" || strings.Contains(text, secret) {
			t.Errorf("%s is empty or shows the excluded field: %q", where, text)
		}
	}
	drill.Equal(t, "the field was sent to the search server", sent.Load(), false)
}

func TestPipelineMayDropReshapeMultiplyOrFailOnOneDocument(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: dropping
		    collection: %name%.items
		    pipeline: [{$match: {d: {$gt: 1}}}]
		    redis: {key: "%name%:dropping:{{_id}}"}
		  - name: reshaping
		    collection: %name%.items
		    pipeline: [{$replaceWith: {_id: same, d: $d}}]
		    redis: {key: "%name%:reshaping:{{_id}}"}
		  - name: multiplying
		    collection: %name%.items
		    pipeline: [{$unwind: $tags}]
		    redis: {key: "%name%:multiplying:{{_id}}"}
		  - name: failing
		    collection: %name%.items
		    pipeline: [{$set: {q: {$divide: [8, $d]}}}]
		    redis: {key: "%name%:failing:{{_id}}"}`)
	targets := []harness.Target{
		keys("items", "dropping", `[{"$match": {"d": {"$gt": 1}}}]`),
		keys("items", "multiplying", `[{"$match": {"tags": {"$size": 1}}}, {"$unwind": "$tags"}]`),
		keys("items", "failing", `[{"$match": {"d": {"$ne": 0}}}, {"$set": {"q": {"$divide": [8, "$d"]}}}]`),
	}
	lettered := func() (names []string) {
		for _, l := range w.Letters() {
			names = append(names, l.Mapping+" "+l.Key[strings.LastIndex(l.Key, ":")+1:])
		}
		return slices.Sorted(slices.Values(names))
	}
	w.Insert("items", drill.Documents(200, func(int) bson.M { return bson.M{"d": 2, "tags": bson.A{"a"}} })...)
	w.Update("items", 1, `{"$set": {"d": 0}}`)
	w.Update("items", 2, `{"$set": {"tags": ["a", "b"]}}`)
	w.Update("items", 3, `{"$set": {"tags": []}}`)
	service := serve(w)
	w.AssertExact(targets...)
	drill.Equal(t, "dead letters of the snapshot", lettered(), []string{"failing 1", "multiplying 2"})
	drill.Equal(t, "a row with another _id", w.Get("%name%:reshaping:1"), `{"_id":"same","d":0}`)

	w.Update("items", 1, `{"$set": {"d": 4}}`)
	w.Update("items", 2, `{"$set": {"tags": []}}`)
	w.Update("items", 4, `{"$set": {"d": 0}}`)
	w.Update("items", 5, `{"$push": {"tags": "b"}}`)
	w.Delete("items", 6)
	w.Once()
	w.AssertExact(targets...)
	drill.Equal(t, "dead letters of the tail", lettered(), []string{"failing 4", "multiplying 5"})
	drill.Equal(t, "a row with another _id", w.Get("%name%:reshaping:1"), `{"_id":"same","d":4}`)
	drill.Equal(t, "rows with another _id", len(w.Keys("%name%:reshaping:")), 199)

	w.Delete("items", 4)
	w.Delete("items", 5)
	w.Once()
	drill.Equal(t, "dead letters of deleted documents", lettered(), nil)
	w.MustRun("verify")
	assertCalm(t, service)
}

func TestIngestPipelineRunsOnEveryDocument(t *testing.T) {
	t.Parallel()
	w := drill.New(t, "")
	w.Request("PUT", "/_ingest/pipeline/%name%", `{"processors": [
		{"fail": {"if": "ctx.bad == true", "message": "no thanks"}},
		{"set": {"field": "seen", "value": "by ingest"}}]}`)
	defer w.Search("DELETE", "/_ingest/pipeline/%name%", "")
	w.Config(`
		mappings:
		  - collection: %name%.items
		    elasticsearch: {index: "%name%-items", ingest_pipeline: "%name%", verify_ignore: [seen]}`)
	target := harness.Items("items").SearchOnly()
	target.Stages = `[{"$match": {"bad": {"$ne": true}}}, {"$set": {"seen": "by ingest"}}]`
	w.Insert("items", `{"_id": 1}`, `{"_id": 2}`, `{"_id": 3}`)
	service := serve(w)
	w.AssertExact(target)

	w.Insert("items", `{"_id": 4}`)
	w.Update("items", 1, `{"$set": {"bad": true}}`)
	w.Delete("items", 2)
	w.Once()
	w.AssertExact(target)
	refused := w.Letters()
	drill.Equal(t, "dead letters", keysOf(refused), []string{"1"})
	drill.Contains(t, "the reason", refused[0].Reason, "no thanks")
	w.Delete("items", 1)
	w.MustRun("verify")
	assertCalm(t, service)
}

func TestPreviewShowsWhatWouldBeWrittenAndChangesNothing(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: items
		    collection: %name%.items
		    filter: {status: active}
		    pipeline: [{$match: {name: {$ne: hidden}}}]
		    include: [name]
		    rename: {name: title}
		    elasticsearch: {index: "%name%-{{tenant}}", routing: "{{name}}"}`))
	w.Insert("items", `{"_id": 1, "status": "archived"}`, `{"_id": 2, "status": "active", "name": "a", "tenant": "t"}`,
		`{"_id": 3, "status": "active", "name": "hidden"}`,
		`{"_id": 4, "status": "active", "name": "b", "tenant": "Acme"}`)
	type preview struct {
		ID, Index, Key, Routing string
		Body                    map[string]any
		LeftOut                 string `json:"left_out"`
	}
	var report struct{ Documents []preview }
	w.RunJSON(&report, "preview", "items")
	drill.Equal(t, "documents shown", len(report.Documents), 3)
	drill.Equal(t, "the first that passes the filter", report.Documents[0],
		preview{ID: "2", Index: w.Name + "-t", Key: "2", Routing: "a", Body: map[string]any{"title": "a"}})
	for id, why := range map[string]string{"1": "filter", "3": "pipeline", "4": "| lower"} {
		drill.Contains(t, "the preview of "+id, w.MustRun("preview", "items", "--id", id).Stdout, "left out", why)
	}
	drill.Equal(t, "exit status for an unknown id", w.Run("preview", "items", "--id", "5").Code, 1)
	drill.Equal(t, "exit status for an unknown mapping", w.Run("preview", "other").Code, 2)

	state, err := w.StateDB.ListCollectionNames(t.Context(), bson.M{})
	testenv.Must(t, err)
	drill.Equal(t, "state", state, nil)
	drill.Equal(t, "indexes", w.Indexes(), nil)
	imaged, err := w.DB.ListCollectionNames(t.Context(), bson.M{"options.changeStreamPreAndPostImages.enabled": true})
	testenv.Must(t, err)
	drill.Equal(t, "collections with images", imaged, nil)
}

func TestMappingThatCannotBeKeptRightIsRefusedAtLoad(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - {name: a, collection: "%name%.c", filter: {$expr: {$lt: [$at, $$NOW]}}, redis: {key: "%name%:a:{{_id}}"}}
		  - {name: b, collection: "%name%.c", pipeline: [{$group: {_id: $k}}], redis: {key: "%name%:b:{{_id}}"}}
		  - name: c
		    collection: "%name%.c"
		    pipeline: [{$lookup: {from: d, pipeline: [{$limit: 1}], as: d}}]
		    redis: {key: "%name%:c:{{_id}}"}
		  - {name: d, collection: "%name%.c*", redis: {key: "%name%:d:{{_id}}"}}`)
	w.Insert("c", `{"_id": 1}`)
	result := w.Run("run", "--once")
	drill.Equal(t, "exit status", result.Code, 2)
	drill.Contains(t, "the message", result.Stderr, "$$NOW", "$group", "localField", "{{$collection}}", "unique_ids")
	drill.Equal(t, "keys", w.Keys("%name%:"), nil)
}
