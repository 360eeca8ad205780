package changestream

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

func TestStreamFilterIsFlatAndNamesDatabasesAsAtlasAllows(t *testing.T) {
	const unnamed = `{"operationType":{"$in":["rename","dropDatabase","invalidate"]}}`
	for _, c := range []struct {
		collections      []string
		database, filter string
	}{
		{[]string{"shop.b", "shop.a"}, "shop", `[{"$match":{"$or":[{"ns.coll":{"$in":["a","b"]}},` + unnamed + `]}}]`},
		{[]string{"x.a", "y.b"}, "", `[{"$match":{"$or":[{"$or":[{"ns.db":"x"},{"ns.db":"y"}],"ns.coll":{"$in":["a","b"]}},` + unnamed + `]}}]`},
		{[]string{"x.a*", "y.b"}, "", `[{"$match":{"$or":[{"$or":[{"ns.db":"x"},{"ns.db":"y"}]},` + unnamed + `]}}]`},
		{[]string{"t*.a"}, "", `[{"$match":{"$or":[{"ns.coll":{"$in":["a"]}},` + unnamed + `]}}]`},
		{[]string{"shop.*"}, "shop", `null`},
	} {
		m := compiled(t, mapping.Definition{Collections: c.collections, Key: "{{$db}}:{{$collection}}:{{_id}}"})
		s := NewScope([]*mapping.Mapping{m}, snapshot.Partition{}, false)
		filter, err := bson.MarshalExtJSON(bson.M{"f": s.filter()}, false, false)
		if err != nil || s.database() != c.database || string(filter) != `{"f":`+c.filter+`}` {
			t.Errorf("%v watches %q with %s (%v)", c.collections, s.database(), filter, err)
		}
	}
}

func TestImagesAreAskedForOnlyWhereTheyHelp(t *testing.T) {
	for name, c := range map[string]struct {
		definition        mapping.Definition
		behind, pre, post bool
	}{
		"by id":              {mapping.Definition{Key: "{{_id}}"}, false, false, true},
		"by id, far behind":  {mapping.Definition{Key: "{{_id}}"}, true, false, false},
		"kept, far behind":   {mapping.Definition{Key: "{{_id}}", KeepOnDrop: true}, true, false, true},
		"filtered":           {mapping.Definition{Key: "{{_id}}", Filter: fromJSON(t, `{"n": 1}`)}, false, false, false},
		"by sku, far behind": {mapping.Definition{Key: "{{sku}}"}, true, true, true},
	} {
		s := NewScope([]*mapping.Mapping{compiled(t, c.definition)}, snapshot.Partition{}, c.behind)
		if s.PreImages != c.pre || s.PostImages != c.post {
			t.Errorf("%s asks for pre-images: %t, post-images: %t", name, s.PreImages, s.PostImages)
		}
	}
}
