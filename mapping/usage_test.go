package mapping_test

import (
	"bytes"
	"flag"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
)

var usageSeed = flag.Uint64("usage.seed", 3, "draws the pipelines and updates that are compared with MongoDB")

func lookUp(inner string) string {
	return `{"$lookup": {"from": "c", "localField": "_id", "foreignField": "_id", "as": "j", "pipeline": [` + inner + `]}}`
}

func TestWhichFieldsAPipelineUses(t *testing.T) {
	for _, c := range []struct{ stages, used, unused string }{
		{`{"$unset": ["a", "b.x"]}`, "b b.y c", "a a.x b.x"},
		{`{"$project": {"a.x": 1, "n": "$b"}}`, "a a.x b b.x", "a.y c n"},
		{`{"$match": {"a.x": 1}}, {"$unset": "a"}`, "a a.x.y", "a.y"},
		{`{"$set": {"n": {"$add": ["$a", 1]}}}, {"$unset": ["a", "b"]}`, "a", "b"},
		{`{"$set": {"n": "$a"}}, {"$unset": ["a", "n.x"]}`, "a a.y", "a.x"},
		{`{"$set": {"n": {"$bsonSize": "$$ROOT"}}}, {"$unset": "a"}`, "a", ""},
	} {
		own := compile(t, mapping.Definition{Pipeline: stages("[" + c.stages + "]")})
		joined := compile(t, mapping.Definition{Pipeline: stages("[" + lookUp(c.stages) + "]")})
		for want, fields := range map[bool]string{true: c.used, false: c.unused} {
			for field := range strings.FieldsSeq(fields) {
				update := doc(`{"updatedFields": {"` + field + `": 1}, "disambiguatedPaths": {}}`)
				if own.Uses(update) != want || joined.UsesJoined("c", update) != want {
					t.Errorf("%s: %s is used: %t, want %t", c.stages, field, own.Uses(update), want)
				}
			}
		}
		// MongoDB 6.0 does not say whether a dot is part of a name.
		if unclear := doc(`{"updatedFields": {"a.y": 1}}`); !own.Uses(unclear) || !joined.UsesJoined("c", unclear) {
			t.Errorf("%s skips a path that may be a single name", c.stages)
		}
	}
}

func TestFieldThatOrdersAGroupIsUsed(t *testing.T) {
	m := compile(t, mapping.Definition{Pipeline: stages("[" +
		lookUp(`{"$group": {"_id": null, "best": {"$top": {"sortBy": {"score": -1}, "output": "$name"}}}}`) + "]")})
	for field, want := range map[string]bool{"score": true, "name": true, "views": false} {
		if m.UsesJoined("c", doc(`{"updatedFields": {"`+field+`": 1}}`)) != want {
			t.Errorf("want %s used: %t", field, want)
		}
	}
}

// drawStages returns one to three, in which each P has become a path.
func drawStages(g generator) string {
	forms := []string{
		`{"$unset": "P"}`, `{"$project": {"P": 1}}`, `{"$project": {"P": 0}}`, `{"$project": {"P": "$P"}}`,
		`{"$set": {"P": "$P"}}`, `{"$set": {"P": 1}}`, `{"$set": {"a": {"b": "$P"}}}`, `{"$set": {"P": ["$P"]}}`,
		`{"$set": {"P": {"$type": "$P"}}}`, `{"$set": {"P": "$$REMOVE"}}`, `{"$match": {"P": {"$ne": 1}}}`,
		`{"$match": {"$expr": {"$ne": ["$P", null]}}}`, `{"$project": {"P": "$$ROOT"}}`,
	}
	var drawn []string
	for range 1 + g.IntN(3) {
		drawn = append(drawn, forms[g.IntN(len(forms))])
	}
	return regexp.MustCompile(`\bP\b`).ReplaceAllStringFunc(strings.Join(drawn, ","), func(string) string { return g.path() })
}

func TestUpdatesThatAPipelineSkipsLeaveMongoDBsResultAsItWas(t *testing.T) {
	t.Parallel()
	db, g := database(t), newGenerator(*usageSeed, `[1, 2, "x", null]`)
	c, docs := db.Collection("c"), g.documents(80, 2)
	must(c.InsertMany(t.Context(), docs))
	must(db.Collection("parents").InsertMany(t.Context(), aggregate(t, c, []bson.M{{"$project": bson.M{"_id": 1}}})))
	type drawn struct {
		*mapping.Mapping
		collection, stages string
		before             map[int32]bson.Raw
	}
	results := func(d drawn) map[int32]bson.Raw {
		rows := map[int32]bson.Raw{}
		for _, row := range aggregate(t, db.Collection(d.collection), stages(d.stages)) {
			rows[row.Lookup("_id").Int32()] = row
		}
		return rows
	}
	var all []drawn
	for i := range 100 {
		d, hidden := drawn{collection: "c", stages: "[" + drawStages(g) + "]"}, g.path()
		if i%4 == 0 {
			d.collection, d.stages, hidden = "parents", "["+lookUp(drawStages(g))+"]", "j."+hidden
		}
		d.Mapping = compile(t, mapping.Definition{Pipeline: stages(d.stages), Exclude: []string{hidden}})
		d.before = results(d)
		all = append(all, d)
	}

	stream := must(c.Watch(t.Context(), bson.A{}, options.ChangeStream().SetShowExpandedEvents(true)))
	defer stream.Close(t.Context())
	updates := map[int32]bson.Raw{}
	for id := range docs {
		path := strings.Replace(g.path(), ".", []string{".", ".", ".0."}[g.IntN(3)], 1)
		update := []bson.M{{"$unset": bson.M{path: 1}}, {"$set": bson.M{path: g.value(1)}}}[min(1, g.IntN(3))]
		// A path through a value that is no document is refused.
		if done, err := c.UpdateByID(t.Context(), id, update); err == nil && done.ModifiedCount > 0 && stream.Next(t.Context()) {
			updates[int32(id)] = append(bson.Raw{}, stream.Current.Lookup("updateDescription").Document()...)
		}
	}
	skipped := 0
	for _, d := range all {
		after := results(d)
		for id, update := range updates {
			if d.collection == "c" && d.Uses(update) || d.collection != "c" && d.UsesJoined("c", update) {
				continue
			}
			was, is := d.before[id], after[id]
			if skipped++; !bytes.Equal(was, is) && (was == nil || is == nil || body(t, d.Mapping, was) != body(t, d.Mapping, is)) {
				t.Fatalf("%s without %s skips %s of %s, which makes %s of %s",
					d.stages, d.Definition().Exclude, update, docs[id], is, was)
			}
		}
	}
	if skipped < 500 {
		t.Errorf("only %d updates were skipped", skipped)
	}
}
