package shaping

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const brandLookup = `{"$lookup": {"from": "brands", "localField": "brand_id", "foreignField": "_id", "as": "brand"}}`

// joins holds the stages of each kind of join from products. Where several documents are joined, they are sorted,
// since MongoDB promises no order.
var joins = []struct{ name, stages string }{
	{"one", brandLookup},
	{"unwound", brandLookup + `, {"$unwind": "$brand"}`},
	{"many", `{"$lookup": {"from": "reviews", "localField": "_id", "foreignField": "product", "as": "reviews"}},
		{"$set": {"reviews": {"$sortArray": {"input": "$reviews", "sortBy": {"_id": 1}}}}}`},
	{"array", `{"$lookup": {"from": "brands", "localField": "also", "foreignField": "_id", "as": "also"}},
		{"$set": {"also": {"$sortArray": {"input": "$also", "sortBy": {"_id": 1}}}}}`},
	{"top", `{"$lookup": {"from": "reviews", "localField": "_id", "foreignField": "product", "as": "top", "pipeline": [
		{"$match": {"stars": {"$gte": 3}}}, {"$sort": {"stars": -1, "_id": 1}}, {"$limit": 1},
		{"$project": {"stars": 1}}]}}`},
	{"let", `{"$lookup": {"from": "reviews", "let": {"id": "$_id"}, "as": "rating", "pipeline": [
		{"$match": {"$expr": {"$eq": ["$product", "$$id"]}}}, {"$group": {"_id": null, "sum": {"$sum": "$stars"}}}]}}`},
	{"nested", `{"$lookup": {"from": "brands", "localField": "brand_id", "foreignField": "_id", "as": "brand",
		"pipeline": [
			{"$lookup": {"from": "countries", "localField": "country", "foreignField": "_id", "as": "in"}}]}}`},
	{"chained", brandLookup + `,
		{"$lookup": {"from": "countries", "localField": "brand.country", "foreignField": "_id", "as": "in"}}`},
	{"self", `{"$lookup": {"from": "products", "localField": "parent", "foreignField": "_id", "as": "parent"}}`},
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// joinWorld gives each kind of join a mapping to Redis.
func joinWorld(t *testing.T) (w drill.World, targets []harness.Target) {
	config := "mappings:\n"
	for _, join := range joins {
		stages := "[" + oneLine(join.stages) + "]"
		config += fmt.Sprintf(`  - {name: %s, collection: "%%name%%.products", pipeline: %s,`+
			` redis: {key: "%%name%%:%[1]s:{{_id}}"}}`+"\n", join.name, stages)
		targets = append(targets, keys("products", join.name, stages))
	}
	w = drill.New(t, drill.WithImages(config))
	w.Insert("countries", `{"_id": "de", "name": "Germany"}`)
	w.Insert("brands", `{"_id": 1, "name": "a", "country": "de"}`, `{"_id": 2, "name": "b", "country": "fr"}`)
	w.Insert("reviews", `{"_id": 1, "product": 1, "stars": 5}`, `{"_id": 2, "product": 1, "stars": 3}`)
	w.Insert("products", `{"_id": 1, "brand_id": 1, "also": [2, 3]}`, `{"_id": 2, "brand_id": 2.0, "parent": 1}`,
		`{"_id": 3, "brand_id": 3, "also": [1], "parent": 4}`, `{"_id": 5}`)
	return w, targets
}

func TestEveryKindOfJoinFollowsItsJoinedDocuments(t *testing.T) {
	t.Parallel()
	w, targets := joinWorld(t)
	service := serve(w)
	w.AssertExact(targets...)
	// One write at a time, so that no other write's re-read hides a missed parent.
	for _, step := range []struct {
		what  string
		write func()
	}{
		{"insert a brand", func() { w.Insert("brands", `{"_id": 3, "name": "c", "country": "de"}`) }},
		{"insert a country", func() { w.Insert("countries", `{"_id": "fr", "name": "France"}`) }},
		{"insert a review", func() { w.Insert("reviews", `{"_id": 3, "product": 2, "stars": 4}`) }},
		{"insert a parent product", func() { w.Insert("products", `{"_id": 4, "brand_id": 1}`) }},
		{"insert a brand that missing fields join", func() { w.Insert("brands", `{"_id": null, "name": "none"}`) }},
		{"change a brand", func() { w.Update("brands", 2, `{"$set": {"name": "B"}}`) }},
		{"change a country", func() { w.Update("countries", "de", `{"$set": {"name": "Deutschland"}}`) }},
		{"change a review", func() { w.Update("reviews", 1, `{"$set": {"stars": 1}}`) }},
		{"change a parent product", func() { w.Update("products", 1, `{"$set": {"name": "p"}}`) }},
		{"move a review", func() { w.Update("reviews", 2, `{"$set": {"product": 3}}`) }},
		{"share a review", func() { w.Replace("reviews", 3, `{"product": [1, 5], "stars": 5}`) }},
		{"orphan a review", func() { w.Update("reviews", 1, `{"$unset": {"product": 1}}`) }},
		{"move a brand", func() { w.Update("brands", 1, `{"$set": {"country": "fr"}}`) }},
		{"move a product", func() { w.Update("products", 2, `{"$set": {"brand_id": 3}}`) }},
		{"delete a review", func() { w.Delete("reviews", 3) }},
		{"delete a country", func() { w.Delete("countries", "fr") }},
		{"delete a brand", func() { w.Delete("brands", 3) }},
		{"delete a parent product", func() { w.Delete("products", 1) }},
	} {
		t.Log(step.what)
		step.write()
		w.AwaitExact(targets...)
	}
	drill.Equal(t, "dead letters", w.Letters(), nil)
	assertCalm(t, service)
}

func TestDroppedOrReplacedJoinedCollectionRebuildsOnlyItsMappings(t *testing.T) {
	t.Parallel()
	w, targets := joinWorld(t)
	service := serve(w)
	w.Insert("staging", `{"_id": 1, "name": "replaced", "country": "de"}`, `{"_id": 3, "name": "new"}`)
	w.Rename("staging", "brands")
	w.AwaitExact(targets...)
	w.Update("brands", 3, `{"$set": {"country": "de"}}`)
	w.AwaitExact(targets...)
	w.Drop("countries")
	w.AwaitExact(targets...)
	w.Insert("countries", `{"_id": "de", "name": "back"}`)
	w.AwaitExact(targets...)
	drill.Equal(t, "rebuilds of mappings that join neither", rebuilds(service, "(many|top|let|self)"), nil)
}

func TestBrandRenameAndProductEditsInOneSecondAllHold(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - collection: %name%.products
		    pipeline: [`+brandLookup+`]
		    elasticsearch: {index: "%name%-products"}
		    redis: {key: "%name%:products:{{_id}}"}`)
	target := harness.Items("products")
	target.Stages = "[" + brandLookup + "]"
	w.Insert("brands", `{"_id": 1, "name": "old"}`)
	w.Insert("products", drill.Documents(30, func(int) bson.M { return bson.M{"brand_id": 1} })...)
	service := serve(w)
	for round := range 5 {
		w.Update("brands", 1, bson.M{"$set": bson.M{"name": fmt.Sprint("name ", round)}})
		w.Update("products", round, `{"$set": {"edited": true}}`)
		w.Delete("products", 10+round)
		w.AwaitExact(target)
	}
	w.Once()
	w.AssertExact(target)
	assertCalm(t, service)
}

func TestEveryBookIsRefreshedBeforeTheCheckpointPassesItsAuthor(t *testing.T) {
	t.Parallel()
	const authors = 5000
	const join = `[{"$lookup": {"from": "authors", "localField": "by", "foreignField": "_id", "as": "by"}}]`
	w := drill.New(t, `
		state:
		  lease: 5s
		mappings:
		  - {collection: "%name%.books", pipeline: `+join+`, elasticsearch: {index: "%name%-books"}}`)
	proxy := w.ProxySearch()
	target := harness.Target{Collections: []string{"books"}, Index: "%name%-books", Stages: join}
	w.Insert("authors", drill.Documents(authors, func(int) bson.M { return bson.M{"name": "old"} })...)
	w.Insert("books", drill.Documents(authors, func(id int) bson.M { return bson.M{"by": id} })...)
	service := serve(w)

	// The sink is slow, and never takes the request that holds one of the last books.
	var stuck atomic.Bool
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if slices.ContainsFunc(r.Items, func(item testenv.BulkItem) bool { return item.ID == "4000" }) {
			stuck.Store(true)
			return testenv.Fault{RejectItem: func(item testenv.BulkItem) bool { return item.ID == "4000" }}
		}
		return testenv.Fault{Delay: 100 * time.Millisecond}
	})
	w.UpdateAll("authors", bson.M{"$set": bson.M{"name": "new"}})
	w.Until("the book has been sent", stuck.Load)
	service.AwaitLog("retrying")
	service.Kill()

	// Only what the checkpoint has not passed is done again.
	proxy.SetHook(nil)
	resumed := w.Once()
	w.AssertExact(target)
	drill.Equal(t, "a rebuild hid the checkpoint", strings.Contains(resumed.Stderr, "snapshot started"), false)
}
