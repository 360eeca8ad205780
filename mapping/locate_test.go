package mapping_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

func TestTemplates(t *testing.T) {
	source := doc(`{"_id":7.0,"s":"Äc\"me","n":{"v":"1"},"at":{"$date":"2024-01-31T23:00:00Z"},"nil":null,` +
		`"list":[{"v":1}],"o":{"$oid":"65a1b2c3d4e5f60718293a4b"},"two words":true}`)
	for template, want := range map[string]string{
		`p:{{_id}}`:                                `p:7`,
		`{{{_id}}}:{x}`:                            `{7}:{x}`,
		`{{$db}}.{{$collection}}/{{ s }}`:          `Shop.Items/Äc"me`,
		`{{s|lower}}`:                              `äc"me`,
		`{{_id | typed}} {{n.v | typed}}`:          `number-7 string-1`,
		`{{n}} {{n | typed}}`:                      `{"v":"1"} object-{"v":"string-1"}`,
		`{{at}}`:                                   `2024-01-31T23:00:00.000Z`,
		`{{at | date "2006-Jan" | lower}}`:         `2024-jan`,
		`{{o}} {{o | date "2006"}}`:                `65a1b2c3d4e5f60718293a4b 2024`,
		`{{x | date "2006" | default "a|}}\""}}`:   `a|}}"`,
		`{{nil | default "NONE" | lower}}`:         `none`,
		`{{nil | lower | default "NONE"}}`:         `NONE`,
		`{{x | default "none" | date "2006"}}`:     `none`,
		`{{list.v | default "many"}}`:              `many`,
		`{{"two words" | default "none" | typed}}`: `bool-true`,
	} {
		m := compile(t, mapping.Definition{Key: template})
		got, err := m.Locate(mapping.Namespace{DB: "Shop", Collection: "Items"}, source)
		if err != nil || got != (mapping.Location{Key: want}) {
			t.Errorf("%s: got %+v, %v; want %s", template, got, err, want)
		}
	}
	for template, want := range map[string]string{
		`{{x}}`: `"x" is missing`, `{{s.x}}`: `"s.x" is missing`, `{{nil | typed}}`: `"nil" is null`,
		`{{list}}`: `"list" is an array`, `{{list.v}}`: `"list.v" is an array`, `{{s | date "2006"}}`: "needs a date",
	} {
		_, err := compile(t, mapping.Definition{Key: template}).Locate(products, source)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", template, err, want)
		}
	}
}

func TestValuesCannotAddressAnotherIndex(t *testing.T) {
	shown := compile(t, mapping.Definition{Index: "{{tenant}}"})
	hidden := compile(t, mapping.Definition{Index: "{{tenant}}", Exclude: []string{"tenant"}})
	bad := []string{"", ".", "..", "_secret", "-secret", "+secret", ".secret", "Secret", "secretÄ",
		"secret.driftless-1", strings.Repeat("secret", 34)}
	for _, c := range "*,/\\?\"<>|#: \n\x00\x7f\u0085" {
		bad = append(bad, "secret"+string(c))
	}
	for _, tenant := range bad {
		source := raw(bson.D{{Key: "_id", Value: 1}, {Key: "tenant", Value: tenant}})
		if l, err := shown.Locate(products, source); err == nil {
			t.Errorf("%q gave %+v", tenant, l)
		}
		if _, err := hidden.Locate(products, source); err == nil || strings.Contains(err.Error(), "ecret") {
			t.Errorf("%q, which is excluded, gave %v", tenant, err)
		}
	}
	_, err := shown.Locate(products, doc(`{"_id":1,"tenant":"Acme"}`))
	if err == nil || !strings.Contains(err.Error(), "| lower") || !strings.Contains(err.Error(), "Acme") {
		t.Errorf("got %v", err)
	}
}

func TestSearchLocations(t *testing.T) {
	m := compile(t, mapping.Definition{Index: "{{$db}}-{{$collection}}", Routing: "{{r}}"})
	digest := func(s string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s))) }
	longest := strings.Repeat("é", 256)
	for id, key := range map[string]string{"": digest(""), longest: longest, longest + "x": digest(longest + "x")} {
		got, err := m.Locate(mapping.Namespace{DB: "Shop", Collection: "Items"}, doc(`{"r":1,"_id":"`+id+`"}`))
		if want := (mapping.Location{Index: "shop-items", Key: key, Routing: "1"}); err != nil || got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	empty := doc(`{"_id":1,"r":""}`)
	if _, err := m.Locate(products, empty); err == nil || !strings.Contains(err.Error(), "routing") {
		t.Errorf("an empty routing gave %v", err)
	}
	for _, fallback := range []string{"none", ""} {
		m := compile(t, mapping.Definition{Index: "i", Routing: `{{r | default "` + fallback + `"}}`})
		if got := must(m.Locate(products, empty)).Routing; got != fallback {
			t.Errorf("got the routing %q, want %q", got, fallback)
		}
	}
}

func TestWhatALocationNeeds(t *testing.T) {
	several := []string{"shop.a", "shop.b"}
	for _, c := range []struct {
		d                   mapping.Definition
		exclusive, preImage bool
	}{
		{mapping.Definition{}, true, false},
		{mapping.Definition{Key: "{{_id | typed}}"}, true, false},
		{mapping.Definition{Key: "{{_id | lower}}"}, false, false},
		{mapping.Definition{Key: "{{_id.a}}"}, false, false},
		{mapping.Definition{Key: "{{sku}}", Index: "i", Routing: "{{_id}}"}, false, true},
		{mapping.Definition{Index: "i", Routing: "{{r}}"}, true, true},
		{mapping.Definition{Collections: several, UniqueIDs: true}, false, false},
		{mapping.Definition{Collections: several, Index: "{{$collection}}"}, true, false},
		{mapping.Definition{Collections: []string{"t_*.orders"}, Key: "{{$db}}:{{_id}}"}, true, false},
	} {
		if m := compile(t, c.d); m.Exclusive() != c.exclusive || m.NeedsPreImage() != c.preImage {
			t.Errorf("%+v: Exclusive %v, NeedsPreImage %v", c.d, m.Exclusive(), m.NeedsPreImage())
		}
	}
	m := compile(t, mapping.Definition{Index: "{{t}}", Key: "{{t}}{{a.b}}", Routing: "{{r}}"})
	if !slices.Equal(m.LocationFields(), []string{"t", "a.b", "r"}) ||
		!slices.Equal(m.UniqueFields(), []string{"t", "a.b"}) {
		t.Errorf("got %v and %v", m.LocationFields(), m.UniqueFields())
	}
}

func TestWildcards(t *testing.T) {
	for _, c := range [][3]string{
		{"*.*", "shop.a shop.a.b shop.tmp shop.systems", "admin.a config.a local.a shop.system.views " +
			"shop.tmp.agg_out.1 shop.tmpAb1cD.renameCollection"},
		{"t_*.a*b*b", "t_.abb t_1.a.b.b", "t.abb t_1.ab t_1.abbc"},
		{"shop.a.b", "shop.a.b", "shop.aXb shop.a Shop.a.b"},
	} {
		m := compile(t, mapping.Definition{Collections: c[:1], UniqueIDs: true})
		for want, names := range map[bool]string{true: c[1], false: c[2]} {
			for name := range strings.FieldsSeq(names) {
				db, collection, _ := strings.Cut(name, ".")
				if m.Matches(mapping.Namespace{DB: db, Collection: collection}) != want {
					t.Errorf("%s against %s: want %v", c[0], name, want)
				}
			}
		}
	}
}

func TestExceptKeepsOnlyWildcardsFromACollection(t *testing.T) {
	m := compile(t, mapping.Definition{
		Collections: []string{"shop.*", "shop.tmp_kept", "t*.users"}, Except: []string{"shop.tmp_*", "*.a.b", "test.*"},
		Key: "{{$db}}.{{$collection}}.{{_id}}",
	})
	for name, want := range map[string]bool{
		"shop.tmp": true, "shop.tmp_": false, "shop.tmp_1": false, "shop.TMP_1": true, "shop.tmp_kept": true,
		"shop.a.b": false, "shop.x.a.b": true, "t1.users": true, "test.users": false, "other.users": false,
	} {
		db, collection, _ := strings.Cut(name, ".")
		if got := m.Matches(mapping.Namespace{DB: db, Collection: collection}); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
