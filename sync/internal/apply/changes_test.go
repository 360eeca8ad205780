package apply

import (
	"errors"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

var (
	items       = mapping.Namespace{DB: "shop", Collection: "items"}
	errInjected = errors.New("injected fault")
)

func toBSON(value bson.M) bson.Raw {
	raw, err := bson.Marshal(value)
	if err != nil {
		panic(err)
	}
	return raw
}

func compiled(tb testing.TB, definition mapping.Definition) *mapping.Mapping {
	tb.Helper()
	definition.Name, definition.Format, definition.Collections = "items", mapping.FormatJSON, []string{"shop.items"}
	m, err := mapping.Compile(definition)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func TestEventThatDoesNotTellEnoughIsAGapAndNeverADelete(t *testing.T) {
	key := toBSON(bson.M{"_id": 1})
	updateOf := func(field string) changestream.Event {
		return changestream.Event{Kind: changestream.Updated, Key: key, Update: toBSON(bson.M{"updatedFields": bson.M{field: 1}, "removedFields": bson.A{}})}
	}
	byID, bySKU := mapping.Definition{Key: "{{_id}}"}, mapping.Definition{Key: "{{sku}}"}
	filtered := mapping.Definition{Key: "{{sku}}", Filter: toBSON(bson.M{"n": 0})}
	for name, c := range map[string]struct {
		definition mapping.Definition
		event      changestream.Event
		gap        bool
	}{
		"no image, by id":          {byID, changestream.Event{Kind: changestream.Updated, Key: key}, false},
		"no image, sku untouched":  {bySKU, updateOf("n"), false},
		"no image, sku changed":    {bySKU, updateOf("sku"), true},
		"no image, no description": {bySKU, changestream.Event{Kind: changestream.Updated, Key: key}, true},
		"no image, may be leaving": {filtered, updateOf("n"), true},
		"no image of a delete":     {bySKU, changestream.Event{Kind: changestream.Deleted, Key: key}, true},
		"no key":                   {byID, changestream.Event{Kind: changestream.Deleted}, true},
	} {
		g := &Generation{Mapping: compiled(t, c.definition)}
		changes := newChanges(g.Mapping)
		if gap := g.collect(changes, &c.event, collectionRole{source: true}); (gap != nil) != c.gap {
			t.Errorf("%s: the gap is %v", name, gap)
		}
		if c.event.Kind == changestream.Updated && !changes.documents[0].mustRead {
			t.Errorf("%s: the document is not read", name)
		}
	}
}
