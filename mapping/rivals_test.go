package mapping_test

import (
	"cmp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/mapping"
)

// lookalikes holds values of every type that templates spell alike, or nearly.
var lookalikes = `[1, 1.0, "1", {"$numberLong":"1"}, {"$numberDecimal":"1.0"}, {"$symbol":"1"}, {"$code":"1"}, 11, -1,
	0.1, "0.1", {"$numberDecimal":"0.10"}, 1e22, "1e+22", "1E+22", {"$numberDecimal":"1E+22"}, 9007199254740993,
	9007199254740992, 9007199254740992.0, 1e19, "10000000000000000000", true, "true", "TRUE",
	null, "null", "none", "NONE",
	{"$undefined":true}, {"$minKey":1}, {"$maxKey":1}, {"$numberDouble":"NaN"}, {"$numberDecimal":"NaN"},
	{"$numberDouble":"Infinity"}, "", "-", "a", "A", "a-", "-a", "a-a", "1-1",
	"k", "K", "\u212a", "i", "İ", "a\n", "a\u0000",
	".*", {"$oid":"65a1b2c3d4e5f60718293a4b"}, "65a1b2c3d4e5f60718293a4b", "65A1B2C3D4E5F60718293A4B",
	{"$date":"2024-01-01T00:00:00Z"}, "2024-01-01T00:00:00.000Z", {"$date":"2024-01-31T23:59:59.999Z"},
	{"$date":"2024-01-11T00:00:00Z"}, {"$date":"2024-11-01T00:00:00Z"}, {"$date":"1924-01-01T00:00:00Z"},
	{"$date":{"$numberLong":"253402300800000"}}, "+10000-01-01T00:00:00.000Z",
	{"$date":{"$numberLong":"-62167219200001"}},
	{"$timestamp":{"t":1704067200,"i":2}}, {"t":1704067200,"i":2}, "{\"t\":1704067200,\"i\":2}", {"x":1}, {"x":1.0},
	{"x":"1"}, {"x":null}, {"x":{"$minKey":1}}, {"x":1,"y":[1]}, {"x.y":1},
	{"$regularExpression":{"pattern":"a","options":"i"}}, "/a/i", "AQID", "aqid", "[1,2]", ` +
	strings.Join([]string{
		binary("00", "AQID"), binary("02", "AQID"), binary("40", "AQID"), binary("81", "AQID"), binary("00", ""),
		binary("09", "AwABAg=="), binary("04", "c//SZESzTGmQ6OfR38A11A=="), `"73ffd264-44b3-4c69-90e8-e7d1dfc035d4"`,
		`"` + strings.Repeat("x", 1100) + `"`, `"` + strings.Repeat("X", 1100) + `"`,
		`"sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"`,
	}, ",") + `]`

func TestRivalsNeverMissADocumentAtTheSamePlace(t *testing.T) {
	t.Parallel()
	c, g := database(t).Collection("c"), newGenerator(3, lookalikes)
	g.leaves = append(g.leaves, value(`"\ufffd"`), raw(bson.D{{Key: "v", Value: "\xff"}}).Lookup("v"))
	var docs []bson.Raw
	add := func(a, b any) {
		docs = append(docs, raw(bson.D{{Key: "_id", Value: len(docs)}, {Key: "a", Value: a}, {Key: "b", Value: b}}))
	}
	for _, leaf := range g.leaves {
		add(leaf, "a")
		add(bson.D{{Key: "x", Value: leaf}, {Key: "y", Value: 1}}, 1)
	}
	for _, pair := range [][2]any{{"a-a", "a"}, {"a", "a-a"}, {1, -1}, {"1-", 1}, {11, ""}, {1, 1}, {bson.A{1}, nil}} {
		add(pair[0], pair[1])
	}
	for range 20 {
		add(g.fields(1), g.value(1))
	}
	must(c.InsertMany(t.Context(), docs))
	must(c.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"a": 1}}))

	for _, d := range []mapping.Definition{
		{Key: "k:{{a}}"}, {Index: "i", Key: "{{a}}"}, {Key: "{{a | lower}}"}, {Key: "{{a | typed}}"},
		{Key: "{{a | typed | lower}}"}, {Key: "{{a | lower | typed}}"}, {Key: `{{a | default "none"}}`},
		{Key: `{{a.b | default "NONE" | lower}}`}, {Key: `{{a | date "2006-01" | default "none"}}`},
		{Key: `{{a | date "200612"}}`}, {Key: `{{a | date "06-01"}}`}, {Key: `{{a | date "2006-JanT15" | lower}}`},
		{Key: "{{a}}-{{b}}"}, {Key: "{{a}}{{b}}"}, {Index: `i-{{a | date "2006"}}`, Key: "{{b}}"},
	} {
		m, places := compile(t, d), map[mapping.Location][]int32{}
		for id, source := range docs {
			if l, err := m.Locate(products, source); err == nil {
				places[l] = append(places[l], int32(id))
			}
		}
		for l, ids := range places {
			// Documents at one place give one query, except where the place is a digest.
			askers := ids[:1]
			if strings.HasPrefix(l.Key, "sha256:") {
				askers = ids
			}
			for _, asker := range askers {
				query, ok := m.Rivals(products, products, docs[asker:asker+1])
				if !ok {
					t.Fatalf("%s: %s is not its own rival", d.Key, docs[asker])
				}
				found := selected(t, c, query)
				for _, id := range ids {
					if !found[id] {
						t.Fatalf("%s: %s is at %q, and %v misses it", d.Key, docs[id], l, query)
					}
				}
			}
		}
		query, _ := m.Rivals(products, products, docs)
		found := selected(t, c, query)
		for _, ids := range places {
			if !found[ids[0]] {
				t.Fatalf("%s: the query for all documents misses %s", d.Key, docs[ids[0]])
			}
		}
	}
}

func TestIdentityAndTypedAgreeWithMongoDB(t *testing.T) {
	t.Parallel()
	c, typed := database(t).Collection("c"), compile(t, mapping.Definition{Key: "{{v | typed}}"})
	var docs []bson.Raw
	for _, leaf := range newGenerator(0, lookalikes).leaves {
		if leaf.Type != bson.TypeNull && leaf.Type != bson.TypeUndefined {
			docs = append(docs, raw(bson.D{{Key: "v", Value: leaf}}),
				raw(bson.D{{Key: "v", Value: bson.M{"n": bson.A{leaf}}}}))
		}
	}
	must(c.InsertMany(t.Context(), docs))
	groups := aggregate(t, c, stages(`[{"$group":{"_id":"$v","all":{"$push":"$$ROOT"}}}]`))
	identities, keys := map[string]int{}, map[string]int{} // the first group that has each
	for n, group := range groups {
		for _, member := range must(group.Lookup("all").Array().Values()) {
			identity := mapping.Identity(member.Document().Lookup("v"))
			key := must(typed.Locate(products, member.Document())).Key
			identities[identity], keys[key] = cmp.Or(identities[identity], n+1), cmp.Or(keys[key], n+1)
			if len(identities) != n+1 || len(keys) != n+1 || identities[identity] != n+1 || keys[key] != n+1 {
				t.Fatalf("%d groups, %d identities and %d keys at %s", n+1, len(identities), len(keys), group)
			}
		}
	}
}

func TestRivalsInOtherCollections(t *testing.T) {
	a, ab := mapping.Namespace{DB: "shop", Collection: "a"}, mapping.Namespace{DB: "shop", Collection: "a-b"}
	m := compile(t, mapping.Definition{Collections: []string{"shop.*"}, Key: "{{$collection}}-{{sku}}"})
	if query, ok := m.Rivals(ab, a, []bson.Raw{doc(`{"sku":"x"}`), doc(`{}`)}); ok {
		t.Errorf("a-x cannot be in a-b, but got %v", query)
	}
	query, ok := m.Rivals(ab, a, []bson.Raw{doc(`{"sku":"b-x"}`)})
	if !ok || !strings.Contains(query.String(), `["x"]`) {
		t.Errorf("a-b-x can be in a-b, but got %v", query)
	}
}

// examined returns how many documents the server reads for a query.
func examined(t *testing.T, c *mongo.Collection, query bson.D) int64 {
	t.Helper()
	explain := bson.D{{Key: "explain", Value: bson.D{{Key: "find", Value: c.Name()}, {Key: "filter", Value: query}}}}
	reply := must(c.Database().RunCommand(t.Context(), explain).Raw())
	return reply.Lookup("executionStats", "totalDocsExamined").AsInt64()
}

func TestQueriesUseIndexes(t *testing.T) {
	t.Parallel()
	c := database(t).Collection("c")
	var docs []bson.Raw
	for id := range 500 {
		docs = append(docs, raw(bson.D{
			{Key: "_id", Value: id}, {Key: "tenant", Value: "acme"}, {Key: "n", Value: id},
			{Key: "sku", Value: bson.NewObjectID().Hex()}, {Key: "at", Value: bson.DateTime(id * 86400_000)},
			{Key: "items", Value: bson.A{bson.M{"id": id}}},
			{Key: "pair", Value: bson.D{{Key: "tenant", Value: "acme"}, {Key: "n", Value: id}}},
		}))
	}
	must(c.InsertMany(t.Context(), docs))
	for _, keys := range []string{`{"sku":1}`, `{"at":1}`, `{"tenant":1,"n":1}`, `{"items.id":1}`} {
		must(c.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: doc(keys)}))
	}
	for _, key := range []string{
		"{{sku}}", "{{sku | lower}}", "{{_id | typed}}", `{{at | date "2006-01-02"}}`, "{{tenant}}:{{n}}",
	} {
		query, _ := compile(t, mapping.Definition{Key: key}).Rivals(products, products, docs[100:103])
		if n := examined(t, c, query); n < 3 || n > 20 {
			t.Errorf("%s reads %d documents: %v", key, n, query)
		}
	}
	query, _ := compile(t, mapping.Definition{Key: "{{pair}}"}).Rivals(products, products, docs[100:103])
	if found := selected(t, c, query); len(found) != 3 {
		t.Errorf("a subdocument key selects %d documents: %v", len(found), query)
	}
	for _, pipeline := range []string{
		lookup("f", "items.id", "k", "x"), lookup("f", "_id", "k", "x"),
		correlated(`"$items.id"`, `{"$in":["$k","$$v"]}`),
	} {
		j := compile(t, mapping.Definition{Pipeline: stages("[" + pipeline + "]")}).Joins()[0]
		if query := j.Parents(j.Values(doc(`{"k":7}`))); examined(t, c, query) != 1 {
			t.Errorf("%s reads %d documents: %v", pipeline, examined(t, c, query), query)
		}
	}
}

func TestRivalsQueryStaysSmallWhenKeysSplitInManyWays(t *testing.T) {
	var docs []bson.Raw
	for range 300 {
		a := strings.Repeat(bson.NewObjectID().Hex()[8:]+"-", 60)
		docs = append(docs, raw(bson.D{{Key: "a", Value: a}, {Key: "b", Value: 1}}))
	}
	query, ok := compile(t, mapping.Definition{Key: "{{a}}-{{b}}"}).Rivals(products, products, docs)
	if size := len(raw(query)); !ok || size > 4<<20 {
		t.Errorf("the query has %d bytes (ok: %v)", size, ok)
	}
}
