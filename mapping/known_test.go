package mapping_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/mapping"
)

// randomID returns a value of any type that an _id can have.
func randomID(r *rand.Rand, depth int) any {
	data := make([]byte, []int{0, 3, 12, 16, 16, 600}[r.IntN(6)])
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	text := []string{"a", "A-1", "7", "null", "é/😀", `{"a":1}`, "\xff", strings.Repeat("long", 200), ""}[r.IntN(9)]
	kinds := []any{
		r.Int32() - math.MaxInt32/2, int64(r.Uint64()), math.Float64frombits(r.Uint64()), r.NormFloat64(),
		bson.NewDecimal128(uint64(6140+r.IntN(60))<<49|r.Uint64N(1<<40), r.Uint64()), r.IntN(2) == 0,
		text, text + string(rune('a'+r.IntN(26))), bson.Symbol(text), bson.JavaScript(text),
		bson.ObjectID(append(data, make([]byte, 12)...)), bson.DateTime(r.Int64N(4e12)), bson.DateTime(r.Uint64()),
		bson.Timestamp{T: 1 + r.Uint32N(1<<31), I: r.Uint32()}, bson.DBPointer{DB: "a.b"},
		bson.Binary{Subtype: 3, Data: data}, bson.Binary{Subtype: 4, Data: data},
		bson.Binary{Subtype: []byte{0, 1, 2, 5, 0x40, 0x80, 0xff}[r.IntN(7)], Data: data},
		bson.NewVector([]int8{int8(r.Uint32()), 2}).Binary(), nil, bson.MinKey{}, bson.MaxKey{}, math.NaN(), math.Inf(-1),
	}
	if depth > 0 && r.IntN(3) == 0 {
		return bson.D{{Key: "z", Value: randomID(r, depth-1)}, {Key: "a", Value: []any{1, bson.A{randomID(r, 0)}, randomID(r, 0)}[r.IntN(3)]}}
	}
	return kinds[r.IntN(len(kinds))]
}

func TestEveryIDThatIsWrittenLeadsBackToItsDocument(t *testing.T) {
	t.Parallel()
	c, r := database(t).Collection("c"), rand.New(rand.NewPCG(7, 0))
	for n := range 300 {
		_, err := c.InsertOne(t.Context(), bson.D{{Key: "_id", Value: randomID(r, 2)}, {Key: "n", Value: n}})
		if err != nil && !mongo.IsDuplicateKeyError(err) {
			t.Fatal(err)
		}
	}
	docs, types := aggregate(t, c, bson.A{}), map[bson.Type]bool{}
	mappings := []*mapping.Mapping{
		compile(t, def{Index: "i"}), compile(t, def{Index: "i", Key: "{{_id | typed}}"}),
		compile(t, def{Key: "k:{{$collection}}:{{_id}}"}), compile(t, def{Key: "n:{{n}}"}),
	}
	for _, source := range docs {
		types[source.Lookup("_id").Type] = true
		for _, m := range mappings {
			text := mapping.Spell(source.Lookup("_id")) // as in the dead letter of a document without a location
			if location, err := m.Locate(products, source); err == nil {
				text = location.Key
			}
			query, is := m.KnownAs(products, text)
			found := slices.DeleteFunc(aggregate(t, c, []bson.M{{"$match": query}}), func(d bson.Raw) bool { return !is(d) })
			if !slices.ContainsFunc(found, func(d bson.Raw) bool { return d.Lookup("n").Equal(source.Lookup("n")) }) {
				t.Errorf("%s: %.80q does not lead to %.200s", m.Definition().Key, text, source)
			}
			if m.Definition().Key == "n:{{n}}" && len(found) != 1 {
				t.Errorf("%s leads to %d documents", text, len(found))
			}
		}
	}
	if len(types) < 17 {
		t.Errorf("only the types %v were tried", types)
	}
}
