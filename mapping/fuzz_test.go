package mapping_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/mapping"
)

func FuzzBSONToJSON(f *testing.F) {
	f.Add([]byte(product()))
	f.Add([]byte(doc(`{"updatedFields":{"a.0":1},"removedFields":["b"],"disambiguatedPaths":{"a.0":["a",0]}}`)))
	f.Add([]byte(doc(correlated(`{"$first":"$a"}`, `{"$eq":["$k","$$v"]}`))))
	for _, row := range valueTable {
		f.Add([]byte(doc(`{"_id":` + row[0] + `,"a":[{"a":` + row[0] + `}]}`)))
	}
	mappings, join := shapes(f), compile(f, pipeline(correlated(`"$a"`, `{"$eq":["$a.a","$$v"]}`))).Joins()[0]
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, m := range mappings {
			if got, err := m.AppendBody(nil, data); err == nil && (!json.Valid(got) || !utf8.Valid(got)) {
				t.Errorf("invalid JSON %q", got)
			}
			if _, err := m.Locate(products, data); err == nil {
				if _, ok := m.Rivals(products, products, []bson.Raw{data}); !ok {
					t.Error("the document is not its own rival")
				}
			}
			m.Uses(data)
			m.UsesJoined("c", data)
		}
		// Everything else that takes BSON must not panic either.
		join.Parents(join.Values(data))
		whole := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: data}
		mapping.Identity(whole)
		mapping.Spell(whole)
		d := complete(def{Filter: data, Pipeline: []bson.Raw{data, data}})
		d.Fingerprint()
		_, _ = mapping.Compile(d)
	})
}

func FuzzTemplate(f *testing.F) {
	f.Add(`p:{{{_id}}}`, "x")
	f.Add(`{{a | lower}}-{{$db}}{{b.c | default "n|}}" | typed}}`, "İ-*")
	f.Add(`m-{{at | date "2006-01"}}{{a}}`, "\xff")
	f.Fuzz(func(t *testing.T, template, text string) {
		source := raw(bson.D{{Key: "_id", Value: 1}, {Key: "a", Value: text}, {Key: "at", Value: bson.DateTime(1e12)}})
		for _, d := range []def{{Key: template}, {Index: template}} {
			m, err := mapping.Compile(complete(d))
			if err != nil {
				continue
			}
			l, err := m.Locate(products, source)
			if err != nil {
				continue
			}
			if !utf8.ValidString(l.String()) || strings.ContainsAny(l.Index, "*,/\"\n ") ||
				!strings.HasPrefix(l.String(), braces.Prefix(template)) {
				t.Errorf("got %q", l)
			}
			if _, ok := m.Rivals(products, products, []bson.Raw{source}); !ok {
				t.Error("the document is not its own rival")
			}
		}
	})
}

func FuzzFieldPaths(f *testing.F) {
	f.Add("a.b", "c", "a.c")
	f.Add("a", "a.b", "a.$id")
	f.Add("c.0", "a.a.b", "..")
	source := doc(`{"_id":1,"a":[{"a":{"b":1},"b":2},[{"b":[]}],3],"b":{"a":null},"c":{"0":1}}`)
	f.Fuzz(func(t *testing.T, first, second, third string) {
		paths, moves := []string{first, second}, []mapping.Rename{{From: first, To: third}, {From: second, To: first}}
		for _, d := range []def{{Include: paths, Rename: moves[:1]}, {Exclude: paths}, {Rename: moves}} {
			m, err := mapping.Compile(complete(d))
			if err != nil {
				continue
			}
			got, err := m.AppendBody(nil, source)
			if err == nil && !json.Valid(got) {
				t.Errorf("invalid JSON %q", got)
			}
			d.Rename = slices.Clone(d.Rename)
			slices.Reverse(d.Rename)
			if again, _ := compile(t, d).AppendBody(nil, source); string(again) != string(got) {
				t.Errorf("the order of renames matters: %s and %s", got, again)
			}
		}
	})
}
