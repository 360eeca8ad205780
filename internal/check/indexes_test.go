package check

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := bson.UnmarshalExtJSON([]byte(text), false, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestOnlyAnIndexThatKeepsLocationsApartBacksThem(t *testing.T) {
	const unique = `{"unique": true, "key": {"sku": 1}`
	filter := decode[bson.Raw](t, `{"live": true}`)
	for _, c := range []struct {
		key, index string
		backs      bool
	}{
		{"{{sku}}", unique + `}`, true},
		{"{{{ shop }}}:{{ sku | typed }}", unique + `}`, true},
		{`{{sku | default "lower date}"}}`, unique + `}`, true},
		{"{{sku}}", `{"key": {"sku": 1}}`, false},
		{"{{sku}}", `{"unique": true, "key": {"sku": 1, "shop": 1}}`, false},
		{"{{sku | lower}}", unique + `}`, false},
		{"{{sku | lower}}", unique + `, "collation": {"strength": 2}}`, true},
		{`{{sku | date "2006"}}`, unique + `}`, false},
		{"{{sku}}", unique + `, "partialFilterExpression": {"live": true, "sku": {"$exists": true}}}`, true},
		{"{{sku}}", unique + `, "partialFilterExpression": {"live": false}}`, false},
	} {
		if got := decode[index](t, c.index).keepsApart(shownFields(mapping.Definition{Key: c.key}), filter); got != c.backs {
			t.Errorf("%s backs %s: %v, want %v", c.index, c.key, got, c.backs)
		}
	}
}

func TestOnlyAnIndexThatStartsWithTheFieldServesAJoin(t *testing.T) {
	for text, finds := range map[string]bool{
		`{"key": {"a.b": -1, "c": 1}}`: true, `{"key": {"a.b": "hashed"}}`: true, `{"key": {"$**": 1}}`: true,
		`{"key": {"a.$**": 1}}`: true, `{"key": {"c.$**": 1}}`: false, `{"key": {"c": 1, "a.b": 1}}`: false,
		`{"key": {"a": 1}}`: false, `{"key": {"a.b": "2dsphere"}}`: false, `{"key": {"a.b": 1}, "hidden": true}`: false,
		`{"key": {"a.b": 1}, "partialFilterExpression": {"c": 1}}`: false,
	} {
		if got := decode[index](t, text).servesLookup("a.b"); got != finds {
			t.Errorf("%s finds a.b: %v, want %v", text, got, finds)
		}
	}
}

func TestNamesStayDataInFixes(t *testing.T) {
	if got, want := shellWord(`it's $HOME`), `'it'\''s $HOME'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	got := inMongosh(mapping.Namespace{DB: "a", Collection: `b").drop()`})
	if want := `db.getSiblingDB("a").getCollection("b\").drop()")`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
