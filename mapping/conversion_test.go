package mapping_test

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/mapping"
)

const hexID = "65af0c0ffee0ddba11ad0b0e"

func convert(to, rest string) string {
	return `{"$convert":{"input":"$a","to":"` + to + `",` + rest + `}}`
}

func TestParentsAreFoundThroughConversions(t *testing.T) {
	t.Parallel()
	db := database(t)
	hexes := `{"$oid":"` + hexID + `"}, "` + hexID + `", "` + strings.ToUpper(hexID) + `", "65af0C0fFee0ddba11ad0b0E",
		{"$oid":"000000000000000000000001"}, "000000000000000000000001", null`
	others := `, "", "none", 7, "7", 7.0, {"$numberLong":"7"}, {"$numberDecimal":"7.50"}, "7.50", 2.5, "2.5", 1234567.891,
		"1.23457e+06", "1234567.891", true, "true", {"$date":"2024-01-02T03:04:05Z"}, "2024-01-02T03:04:05.000Z"`
	toID, lenient := `{"$toObjectId":"$a"}`, `"onError":"","onNull":""`
	for name, c := range map[string]struct{ pipeline, values string }{
		"to an id in let":    {correlated(toID, `{"$eq":["$a","$$v"]}`), hexes},
		"in the comparison":  {correlated(`"$a"`, `{"$eq":["$a",{"$toObjectId":"$$v"}]}`), hexes},
		"in an earlier $set": {`{"$set":{"k":` + toID + `}},` + lookup("f", "k", "a", "x"), hexes},
		"foreign to an id":   {correlated(`"$a"`, `{"$eq":[`+toID+`,"$$v"]}`), hexes},
		"local to text":      {correlated(`{"$toString":"$a"}`, `{"$eq":["$a","$$v"]}`), hexes + others},
		"foreign to text":    {correlated(`"$a"`, `{"$eq":[{"$toString":"$a"},"$$v"]}`), hexes + others},
		"both to text":       {correlated(`{"$toString":"$a"}`, `{"$eq":[{"$toString":"$a"},"$$v"]}`), hexes + others},
		"null on an error":   {correlated(convert("objectId", `"onError":null`), `{"$eq":["$a","$$v"]}`), hexes + others},
		"text on an error":   {correlated(convert("objectId", lenient), `{"$eq":["$a","$$v"]}`), hexes + others},
		"itself on an error": {correlated(convert("objectId", `"onError":"$a"`), `{"$eq":["$a","$$v"]}`), hexes + others},
		"a foreign error":    {correlated(`"$a"`, `{"$eq":[`+convert("objectId", lenient)+`,"$$v"]}`), hexes + others},
		"each of an array":   {correlated(`{"$map":{"input":"$list","as":"i","in":{"$toObjectId":"$$i"}}}`, `{"$in":["$a","$$v"]}`), hexes},
		"text in an array":   {correlated(`"$list"`, `{"$in":[{"$toString":"$a"},"$$v"]}`), hexes + others},
		"two fields":         {correlated(`"$$ROOT"`, `{"$and":[{"$eq":["$a","$$v.a"]},{"$eq":["$$v.b","$b"]}]}`), hexes + others},
	} {
		var docs []bson.Raw
		for i, v := range must(value("[" + c.values + "]").Array().Values()) {
			for b := range 2 {
				id := 2*i + b
				docs = append(docs, raw(bson.D{{Key: "_id", Value: id}, {Key: "a", Value: v}, {Key: "b", Value: b}, {Key: "list", Value: bson.A{v}}}))
			}
		}
		for _, name := range []string{"products", "f"} {
			must(db.Collection(name).DeleteMany(t.Context(), bson.M{}))
			must(db.Collection(name).InsertMany(t.Context(), docs))
		}
		join, pairs := compile(t, pipeline(c.pipeline)).Joins()[0], 0
		found := make([]map[int32]bool, len(docs))
		for i := range docs {
			found[i] = affected(t, db, join, docs[i:i+1])
		}
		for _, row := range aggregate(t, db.Collection("products"), stages("["+c.pipeline+"]")) {
			for _, joined := range must(row.Lookup("x").Array().Values()) {
				child, parent := joined.Document().Lookup("_id").Int32(), row.Lookup("_id").Int32()
				if pairs++; !found[child][parent] {
					t.Errorf("%s: %s is joined by %s, which was missed", name, docs[child], docs[parent])
				}
			}
		}
		if pairs < 8 || len(found[0]) > 8 {
			t.Errorf("%s: %d pairs are joined, and the first document has %d parents", name, pairs, len(found[0]))
		}
	}
}

func TestAnIndexFindsTheParentsOfEverydayJoins(t *testing.T) {
	t.Parallel()
	c := database(t).Collection("products")
	hex := func(i int) string { return fmt.Sprintf("65af0c0ffee0ddba11ad%04x", i) }
	var docs []bson.M
	for i := range 2000 {
		id := must(bson.ObjectIDFromHex(hex(i)))
		docs = append(docs, bson.M{"text": hex(i), "id": id, "texts": bson.A{hex(i)}, "ids": bson.A{id}, "tenant": i % 2, "sku": i / 2})
	}
	must(c.InsertMany(t.Context(), docs))
	for _, keys := range []string{`{"text":1}`, `{"id":1}`, `{"texts":1}`, `{"ids":1}`, `{"tenant":1,"sku":1}`} {
		must(c.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: doc(keys)}))
	}
	joined := doc(`{"_id":{"$oid":"` + hex(7) + `"},"text":"` + hex(7) + `","tenant":1,"sku":3}`)
	for _, stage := range []string{
		correlated(`{"$toObjectId":"$text"}`, `{"$eq":["$_id","$$v"]}`),
		correlated(`"$text"`, `{"$eq":[{"$toString":"$_id"},"$$v"]}`),
		correlated(`{"$toString":"$id"}`, `{"$eq":["$text","$$v"]}`),
		correlated(`"$id"`, `{"$eq":[{"$toObjectId":"$text"},"$$v"]}`),
		correlated(`"$ids"`, `{"$in":["$_id","$$v"]}`),
		correlated(`{"$map":{"input":"$texts","in":{"$toObjectId":"$$this"}}}`, `{"$in":["$_id","$$v"]}`),
		correlated(`"$$ROOT"`, `{"$and":[{"$eq":["$sku","$$v.sku"]},{"$eq":["$tenant","$$v.tenant"]}]}`),
	} {
		join := compile(t, pipeline(stage)).Joins()[0]
		if got := examined(t, c, join.LinkedParents(join.Links(joined))); got != 1 {
			t.Errorf("%s: %d documents were examined for one parent", stage, got)
		}
	}
}

func TestAPlainEqualityLeadsBeforeAConvertedOne(t *testing.T) {
	stage := correlated(`"$$ROOT"`, `{"$and":[{"$eq":["$text",{"$toString":"$$v.id"}]},{"$eq":["$_id","$$v.sku"]}]}`)
	if join := compile(t, pipeline(stage)).Joins()[0]; join.Foreign != "_id" || join.NeedsImages() {
		t.Errorf("the join is on %s", join.Foreign)
	}
}

func TestOtherConversionsAreRefusedWithOneThatWorks(t *testing.T) {
	for _, v := range []string{
		`{"$toLower":"$a"}`, `{"$toString":{"$toObjectId":"$a"}}`, convert("int", `"onError":0`),
		convert("string", `"onNull":"$b"`), `{"$map":{"input":"$a","in":{"$toObjectId":"$b"}}}`,
	} {
		_, err := mapping.Compile(complete(pipeline(correlated(v, `{"$eq":["$a","$$v"]}`))))
		if err == nil || !strings.Contains(err.Error(), "one $toObjectId") {
			t.Errorf("%s: %v", v, err)
		}
	}
	two := correlated(`"$$ROOT"`, `{"$and":[{"$eq":["$a","$$v.a"]},{"$eq":["$b","$$v.b"]}]}`)
	if !compile(t, pipeline(two)).Joins()[0].MayRelink(doc(`{"updatedFields":{"b":1}}`)) {
		t.Error("the second field relinks too")
	}
}
