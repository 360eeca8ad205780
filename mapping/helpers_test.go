package mapping_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
)

var products = mapping.Namespace{DB: "shop", Collection: "products"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// doc reads extended JSON.
func doc(text string) bson.Raw {
	var d bson.D
	if err := bson.UnmarshalExtJSON([]byte(text), false, &d); err != nil {
		panic(text + ": " + err.Error())
	}
	return raw(d)
}

func raw(d bson.D) bson.Raw { return must(bson.Marshal(d)) }

func value(text string) bson.RawValue { return doc(`{"v":` + text + `}`).Lookup("v") }

func stages(text string) (all []bson.Raw) {
	for _, stage := range must(value(text).Array().Values()) {
		all = append(all, stage.Document())
	}
	return all
}

// complete fills in what a test does not care about.
func complete(d mapping.Definition) mapping.Definition {
	if d.Collections == nil {
		d.Collections = []string{products.String()}
	}
	if d.Key == "" {
		d.Key = "{{_id}}"
	}
	if d.Index != "" {
		d.Format = mapping.FormatSearch
	} else if d.Format == "" {
		d.Format = mapping.FormatJSON
	}
	return d
}

func compile(tb testing.TB, d mapping.Definition) *mapping.Mapping {
	tb.Helper()
	m, err := mapping.Compile(complete(d))
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func body(tb testing.TB, m *mapping.Mapping, source bson.Raw) string {
	tb.Helper()
	b, err := m.AppendBody(nil, source)
	if err != nil {
		tb.Fatal(err)
	}
	return string(b)
}

func database(t *testing.T) *mongo.Database {
	t.Helper()
	client := must(mongo.Connect(options.Client().ApplyURI(testenv.Mongo(t))))
	db := client.Database(testenv.Name(t))
	t.Cleanup(func() {
		if err := db.Drop(context.Background()); err != nil {
			t.Error(err)
		}
		_ = client.Disconnect(context.Background())
	})
	return db
}

func aggregate(t *testing.T, c *mongo.Collection, pipeline any) (rows []bson.Raw) {
	t.Helper()
	cursor, err := c.Aggregate(t.Context(), pipeline)
	if err == nil {
		err = cursor.All(t.Context(), &rows)
	}
	if err != nil {
		t.Fatalf("%v: %v", pipeline, err)
	}
	return rows
}

// selected returns the integer ids of the documents that a query selects.
func selected(t *testing.T, c *mongo.Collection, query bson.D) map[int32]bool {
	t.Helper()
	ids := map[int32]bool{}
	for _, row := range aggregate(t, c, []bson.M{{"$match": query}, {"$project": bson.M{"_id": 1}}}) {
		ids[row.Lookup("_id").Int32()] = true
	}
	return ids
}

// generator makes documents of the fields a, b and c, nested in each other and in arrays.
type generator struct {
	*rand.Rand
	leaves []bson.RawValue
}

func newGenerator(seed uint64, leaves string) generator {
	return generator{rand.New(rand.NewPCG(seed, 0)), must(value(leaves).Array().Values())}
}

func (g generator) value(depth int) any {
	switch n := g.IntN(10); {
	case depth > 0 && n < 3:
		return g.fields(depth - 1)
	case depth > 0 && n < 6:
		array := bson.A{}
		for range g.IntN(3) {
			array = append(array, g.value(depth-1))
		}
		return array
	default:
		return g.leaves[g.IntN(len(g.leaves))]
	}
}

func (g generator) fields(depth int) bson.D {
	d := bson.D{}
	for _, name := range []string{"a", "b", "c"} {
		if g.IntN(5) > 0 {
			d = append(d, bson.E{Key: name, Value: g.value(depth)})
		}
	}
	return d
}

// documents returns n documents whose ids are their positions.
func (g generator) documents(n, depth int) (docs []bson.Raw) {
	for id := range n {
		docs = append(docs, raw(append(bson.D{{Key: "_id", Value: id}}, g.fields(depth)...)))
	}
	return docs
}

func (g generator) path() string {
	p := string("abc"[g.IntN(3)])
	for range g.IntN(3) {
		p += "." + string("abc"[g.IntN(3)])
	}
	return p
}
