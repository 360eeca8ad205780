package mapping_test

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/mapping"
)

func lookup(from, local, foreign, as string) string {
	return fmt.Sprintf(`{"$lookup":{"from":%q,"localField":%q,"foreignField":%q,"as":%q}}`, from, local, foreign, as)
}

func withPipeline(lookup, pipeline string) string {
	return strings.TrimSuffix(lookup, "}}") + `,"pipeline":[` + pipeline + `]}}`
}

// correlated joins f as x, with the variable v.
func correlated(v, condition string) string {
	return `{"$lookup":{"from":"f","as":"x","let":{"v":` + v + `},"pipeline":[{"$match":{"$expr":` + condition + `}}]}}`
}

func describe(j *mapping.Join) string {
	text := j.From + "." + j.Foreign + "=" + j.Local
	if j.Parent != nil {
		text += "@" + j.Parent.From
	}
	return text
}

func TestJoinsAreTracedToStoredFields(t *testing.T) {
	brand := lookup("f", "a", "_id", "x")
	for _, c := range [][2]string{
		{"f._id=a", brand},
		{"f.k=a", lookup("f", "a", "k", "a")},
		{"products._id=parent", lookup("products", "parent", "_id", "up")},
		{"f._id=a", withPipeline(brand, `{"$sort":{"n":1}},{"$limit":3},{"$group":{"_id":null}},{"$count":"n"}`)},
		{"f.k=a.b", correlated(`"$a"`, `{"$and":[{"$gt":["$n",1]},{"$eq":["$$v.b","$k"]}]}`)},
		{"f.k=a", correlated(`{"$ifNull":["$a",[]]}`, `{"$in":["$k","$$v"]}`)},
		{"f.k=a", correlated(`"$$ROOT"`, `{"$eq":["$k","$$v.a"]}`)},
		{"f._id=b.c", `{"$set":{"a":"$b.c","z":1}},{"$project":{"a":1}},{"$unset":"z"},` + brand},
		{"f._id=r.a", `{"$replaceWith":"$r"},` + brand},
		{"f._id=a g._id=b@f", withPipeline(brand, lookup("g", "b", "_id", "y"))},
		{"f._id=a g._id=b@f", brand + `,{"$unwind":"$x"},` + lookup("g", "x.b", "_id", "y")},
		{"f._id=a g._id=b@f g._id=_id", brand + `,` + lookup("g", "x.b", "_id", "y")},
		{"f._id=a g.k=q@f", withPipeline(brand, `{"$project":{"p":"$q"}}`) + `,{"$unwind":"$x"},` +
			lookup("g", "x.p", "k", "y")},
	} {
		want, pipeline := c[0], c[1]
		m, err := mapping.Compile(complete(mapping.Definition{Pipeline: stages("[" + pipeline + "]")}))
		if err != nil {
			t.Errorf("%s: %v", pipeline, err)
			continue
		}
		var got []string
		for _, j := range m.Joins() {
			got = append(got, describe(j))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", pipeline, got, want)
		}
	}
}

func TestRelinking(t *testing.T) {
	joins := compile(t, mapping.Definition{
		Pipeline: stages("[" + lookup("f", "a", "_id.k", "x") + "," + lookup("f", "a", "k.v", "y") + "]"),
	}).Joins()
	if joins[0].NeedsImages() || !joins[1].NeedsImages() {
		t.Error("only a foreign field outside _id needs images")
	}
	if j := joins[1]; j.MayRelink(doc(`{"updatedFields":{"k.0.w":1}}`)) ||
		!j.MayRelink(doc(`{"updatedFields":{"k.0.v":1}}`)) || !j.MayRelink(nil) {
		t.Error("MayRelink must follow the foreign field through arrays")
	}
}

func TestKeepsID(t *testing.T) {
	for pipeline, want := range map[string]bool{
		``: true, `{"$project":{"a":1}}`: true, `{"$project":{"a":0}}`: true, `{"$set":{"a":1}},{"$unwind":"$a"}`: true,
		`{"$project":{"_id":0,"a":1}}`: false, `{"$project":{"_id.a":1}}`: false, `{"$project":{"_id":{"a":0}}}`: false,
		`{"$set":{"_id":"$a"}}`: false, `{"$unset":["a","_id"]}`: false, `{"$replaceRoot":{"newRoot":"$a"}}`: false,
		`{"$unwind":{"path":"$a","includeArrayIndex":"_id"}}`: false, lookup("f", "a", "b", "_id"): false,
	} {
		if got := compile(t, mapping.Definition{Pipeline: stages("[" + pipeline + "]")}).KeepsID(); got != want {
			t.Errorf("%s: got %v", pipeline, got)
		}
	}
}

// awkwardKeys lacks {$ne: null}, since $lookup itself fails on one inside a local array.
const awkwardKeys = `[1, 1.0, {"$numberDecimal":"1"}, 2, "a", null,
	{"$regularExpression":{"pattern":"a","options":""}}]`

// affected follows a join up to the source, as the service does.
func affected(t *testing.T, db *mongo.Database, j *mapping.Join, changed []bson.Raw) map[int32]bool {
	t.Helper()
	var values []bson.RawValue
	for _, joined := range changed {
		values = append(values, j.Links(joined)...)
	}
	if j.Parent == nil {
		return selected(t, db.Collection("products"), j.LinkedParents(values))
	}
	parents := aggregate(t, db.Collection(j.Parent.From), []bson.M{{"$match": j.LinkedParents(values)}})
	return affected(t, db, j.Parent, parents)
}

// embedded collects the ids of the documents marked "leaf" anywhere in v.
func embedded(v bson.RawValue, ids map[int32]bool) {
	if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		return
	}
	if id, ok := bson.Raw(v.Value).Lookup("leaf").Int32OK(); ok {
		ids[id] = true
		return
	}
	for _, inner := range must(bson.Raw(v.Value).Values()) {
		embedded(inner, ids)
	}
}

func TestParentsNeverMissWhatLookupJoins(t *testing.T) {
	t.Parallel()
	db, g := database(t), newGenerator(4, awkwardKeys)
	// Each shape of key stands once at a and once at a.b. The other fields, and the further documents, are random.
	shapes := must(value(`[1, 2.0, null, {"$undefined":true}, [], [[]], [1], [[1]], [[[1]]], [null], [1,2], [[1,2]], {},
		{"$regularExpression":{"pattern":"a","options":""}}, [{"b":1},{}], [{"b":1},5], [[{"b":1}]], [{"b":[]}],
		[{"b":[1,2]}], [{"b":1},{"b":2}], {"$ne":null}]`).Array().Values())
	fill := func(name string, random int) (docs []bson.Raw) {
		var all []bson.D
		for _, shape := range shapes {
			// A query cannot compare with undefined, so $lookup fails on it as a local value.
			if shape.Type != bson.TypeUndefined || name == "f" {
				all = append(all, bson.D{{Key: "a", Value: shape}, {Key: "b", Value: g.IntN(4)}},
					bson.D{{Key: "a", Value: bson.M{"b": shape}}, {Key: "b", Value: g.value(1)}})
			}
		}
		for range random {
			all = append(all, g.fields(3))
		}
		for id, d := range all {
			if d = append(bson.D{{Key: "_id", Value: id}}, d...); name == "f" {
				d = append(d, bson.E{Key: "leaf", Value: id})
			}
			docs = append(docs, raw(d))
		}
		must(db.Collection(name).InsertMany(t.Context(), docs))
		return docs
	}
	fill("products", 30)
	fill("middle", 0)
	leaves := fill("f", 10)

	middle := lookup("middle", "b", "_id", "m") + ","
	keep := `{"$unwind":{"path":"$m","preserveNullAndEmptyArrays":true}},`
	for _, pipeline := range []string{
		lookup("f", "a", "a", "a"), lookup("f", "a.b", "a.b", "x"), withPipeline(lookup("f", "a.b", "a", "x"), ""),
		correlated(`"$a"`, `{"$eq":["$a.b","$$v"]}`), correlated(`"$a.b"`, `{"$eq":["$$v","$a"]}`),
		correlated(`"$a.b"`, `{"$and":[{"$isArray":"$$v"},{"$in":["$a","$$v"]}]}`),
		correlated(`"$a.b"`, `{"$and":[{"$isArray":"$a"},{"$in":["$$v","$a"]}]}`),
		`{"$unwind":{"path":"$a","preserveNullAndEmptyArrays":true}},` + lookup("f", "a.b", "a", "x"),
		`{"$unwind":"$a"},` + lookup("f", "a", "a", "x"), `{"$set":{"k":"$a.b"}},` + lookup("f", "k", "a", "x"),
		withPipeline(lookup("middle", "b", "_id", "m"), lookup("f", "a.b", "a", "x")),
		middle + lookup("f", "m.a", "a", "x"), middle + keep + lookup("f", "m.a.b", "a", "x"),
		middle + `{"$set":{"m":{"$first":"$m"}}},` + lookup("f", "m.a", "a", "x"),
	} {
		// $and does not promise to stop early, so the guards above are rewritten for the server.
		served := strings.NewReplacer(`{"$and":[{"$isArray"`, `{"$cond":[{"$isArray"`, `"]}]}}}]`, `"]},false]}}}]`).
			Replace(pipeline)
		parents := map[int32][]bson.Raw{}
		for _, row := range aggregate(t, db.Collection("products"), stages("["+served+"]")) {
			ids := map[int32]bool{}
			embedded(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: row}, ids)
			for id := range ids {
				parents[id] = append(parents[id], row)
			}
		}
		if len(parents) < 5 {
			t.Errorf("%s joins only %d documents", pipeline, len(parents))
		}
		joins, narrowed := compile(t, mapping.Definition{Pipeline: stages("[" + pipeline + "]")}).Joins(), false
		for id, rows := range parents {
			found := map[int32]bool{}
			for _, j := range joins {
				if j.From == "f" {
					for parent := range affected(t, db, j, leaves[id:id+1]) {
						found[parent] = true
					}
				}
			}
			narrowed = narrowed || len(found) < 40
			for _, row := range rows {
				if parent := row.Lookup("_id"); !found[parent.Int32()] {
					source := aggregate(t, db.Collection("products"), []bson.M{{"$match": bson.M{"_id": parent}}})
					t.Errorf("%s: %s is joined by %s, which was missed", pipeline, leaves[id], source[0])
					break
				}
			}
		}
		if !narrowed {
			t.Errorf("%s: every query selects most documents", pipeline)
		}
	}
}

func TestOneOfTakesValuesLiterally(t *testing.T) {
	t.Parallel()
	c := database(t).Collection("c")
	values := must(value(`["a", {"$regularExpression":{"pattern":"a","options":""}}, {"$ne":null}, {"$undefined":true},
		{"$ref":"c","$id":1}, 1]`).Array().Values())
	for id, v := range values {
		must(c.InsertOne(t.Context(), bson.M{"_id": id, "v": v}))
	}
	for id := range values {
		if got := selected(t, c, mapping.OneOf("v", values[id:id+1])); len(got) != 1 || !got[int32(id)] {
			t.Errorf("%s selects %v", values[id], got)
		}
	}
	all, none := selected(t, c, mapping.OneOf("v", values)), selected(t, c, mapping.OneOf("v", nil))
	if len(all) != len(values) || len(none) != 0 {
		t.Errorf("all values select %v, and none selects %v", all, none)
	}
}
