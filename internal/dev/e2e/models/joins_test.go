package models

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

func TestEverydayJoinsStayFresh(t *testing.T) {
	t.Parallel()
	const stages = `[
		{"$lookup": {"from": "brands", "as": "brand", "let": {"id": {"$toObjectId": "$brand"}},
			"pipeline": [{"$match": {"$expr": {"$eq": ["$_id", "$$id"]}}}]}},
		{"$lookup": {"from": "brands", "as": "also", "let": {"ids": "$also"},
			"pipeline": [{"$match": {"$expr": {"$in": [{"$toString": "$_id"}, "$$ids"]}}}]}},
		{"$lookup": {"from": "prices", "as": "price", "let": {"tenant": "$tenant", "sku": "$sku"},
			"pipeline": [{"$match": {"$expr": {"$and": [{"$eq": ["$tenant", "$$tenant"]}, {"$eq": ["$sku", "$$sku"]}]}}}]}}]`
	w := drill.New(t, drill.WithImages(`mappings: [{name: items, collection: "%name%.items", redis: {key: "%name%:items:{{_id}}"}, `+
		`pipeline: `+strings.Join(strings.Fields(stages), " ")+`}]`))
	target := harness.Items("items").RedisOnly()
	target.Stages = stages
	a, b := bson.ObjectID{0: 0xab}, bson.ObjectID{0: 0xcd}
	w.Insert("brands", bson.M{"_id": a}, bson.M{"_id": b})
	w.Insert("prices", `{"_id": 1, "tenant": "x", "sku": 1}`)
	w.Insert("items", bson.M{"_id": 1, "brand": strings.ToUpper(a.Hex()), "also": bson.A{b.Hex()}, "tenant": "x", "sku": 1},
		bson.M{"_id": 2, "brand": b.Hex(), "also": bson.A{}, "tenant": "x", "sku": 2})
	w.Serve(1)
	for _, change := range []func(){
		func() { w.Update("brands", a, `{"$set": {"name": "a"}}`) },
		func() { w.Delete("brands", b) },
		func() { w.Update("prices", 1, `{"$set": {"amount": 5}}`) },
		func() { w.Update("prices", 1, `{"$set": {"sku": 2}}`) },
	} {
		change()
		w.AwaitExact(target)
	}
	drill.Mentions(t, w.MustRun("check").Stdout, `createIndex\(\{"?tenant"?: 1, "?sku"?: 1\}\)`)
}
