package mapping_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-multierror"

	"github.com/driftless-sync/driftless/mapping"
)

type def = mapping.Definition

func filter(text string) def   { return def{Filter: doc(text)} }
func pipeline(text string) def { return def{Pipeline: stages("[" + text + "]")} }

func TestRefusalsNameTheCause(t *testing.T) {
	brand := lookup("f", "a", "_id", "x")
	sub := func(stages string) def {
		return pipeline(`{"$lookup":{"from":"f","as":"x","let":{"v":"$a"},"pipeline":[` + stages + `]}}`)
	}
	const equal, lost = `{"$match":{"$expr":{"$eq":["$k","$$v"]}}}`, "cannot be found"
	for _, c := range []struct {
		d           def
		field, says string
	}{
		{def{Collections: []string{}}, "collection", "no collection"},
		{def{Collections: []string{"products"}}, "collection", "database.collection"},
		{def{Collections: []string{"admin.users"}}, "collection", "belongs to MongoDB"},
		{def{Collections: []string{"shop.*"}}, "key", "add {{$collection}} to"},
		{def{Collections: []string{"a.c", "b.c"}, Key: "{{$collection}}{{_id}}"}, "key", "add {{$db}} to"},
		{def{Collections: []string{"*.*"}}, "key", "{{$db}} and {{$collection}}"},
		{def{Collections: []string{"s.a", "s.A"}, Index: "{{$collection}}"}, "key", "overwrite"},
		{def{Include: []string{"a"}, Exclude: []string{"b"}}, "exclude", "together"},
		{def{Include: []string{"a.b.c", "a"}}, "include", `"a.b.c" and "a" collide`},
		{def{Exclude: []string{"a", "a"}}, "exclude", "twice"},
		{def{Exclude: []string{"a..b"}}, "exclude", "empty part"},
		{def{Include: []string{"a.$"}}, "include", "$"},
		{def{Rename: renames("a>a")}, "rename", "itself"},
		{def{Rename: renames("a>c b>c.d")}, "rename", "collide"},
		{def{Rename: renames("a>x a.b>y")}, "rename", "overlap"},
		{def{Rename: renames("a>b"), Include: []string{"b"}}, "rename", "not included"},
		{def{Rename: renames("a.b>c"), Exclude: []string{"a"}}, "rename", "excluded"},
		{def{Rename: renames("a>_id"), Index: "i"}, "rename", "no _id"},
		{def{Key: "all"}, "key", "no field"},
		{def{Key: "{{$collection}}"}, "key", "no field"},
		{def{Key: "{{a}"}, "key", "not closed"},
		{def{Key: "{{}}"}, "key", "one field"},
		{def{Key: "{{.a}}"}, "key", "dot"},
		{def{Key: "{{a lower}}"}, "key", "|"},
		{def{Key: "{{a | upper}}"}, "key", "unknown"},
		{def{Key: "{{a | default none}}"}, "key", "quotes"},
		{def{Key: `{{a | date "YYYY-MM"}}`}, "key", "2006-01"},
		{def{Key: `{{a | lower | date "2006"}}`}, "key", "needs a date"},
		{def{Index: "i", Routing: "{{$coll}}"}, "routing", "$collection"},
		{def{Format: mapping.FormatSearch}, "index", "empty"},
		{def{Index: "Products"}, "index", "upper-case"},
		{def{Index: "_{{a}}"}, "index", "starts with"},
		{def{Index: "{{a}}*"}, "index", "characters"},
		{def{Index: "a.driftless"}, "index", ".driftless"},
		{def{Index: `a-{{a | date "2006/01"}}`}, "index", "characters"},
		{def{Index: `a-{{a | default "None"}}`}, "index", "upper-case"},
		{filter(`{"$or":[{"$expr":{"$lt":["$a","$$NOW"]}}]}`), "filter", "$$NOW"},
		{filter(`{"$expr":{"$in":["x","$$USER_ROLES.role"]}}`), "filter", "$$USER_ROLES"},
		{filter(`{"$expr":{"$lt":[{"$rand":{}},0.5]}}`), "filter", "$rand"},
		{filter(`{"$sampleRate":0.5}`), "filter", "$sampleRate"},
		{filter(`{"a":{"$not":{"$elemMatch":{"$where":"1"}}}}`), "filter", "$where"},
		{filter(`{"$text":{"$search":"x"}}`), "filter", "$text"},
		{filter(`{"a":{"$nearSphere":[0,0]}}`), "filter", "$geoWithin"},
		{filter(`{"a":{"$gtee":1}}`), "filter", "spelling"},
		{def{Filter: []byte{9, 0, 0, 0, 1, 1}}, "filter", "BSON"},
		{pipeline(`{"$set":{"a":{"b":["$$CLUSTER_TIME"]}}}`), "pipeline", "$$CLUSTER_TIME"},
		{pipeline(`{"$project":{"a":{"$meta":"textScore"}}}`), "pipeline", "$meta"},
		{pipeline(`{"$set":{"a":{"$function":{}}}}`), "pipeline", "$function"},
		{pipeline(`{"$group":{"_id":null}}`), "pipeline", "combines"},
		{pipeline(`{"$limit":1}`), "pipeline", "combines"},
		{pipeline(`{"$graphLookup":{}}`), "pipeline", "each level"},
		{pipeline(`{"$novelty":{}}`), "pipeline", "cannot be kept in sync"},
		{pipeline(`{"$set":{"a":1},"$limit":1}`), "pipeline", "one key"},
		{pipeline(withPipeline(brand, `{"$sample":{"size":1}}`)), "pipeline", "$sample"},
		{pipeline(withPipeline(brand, `{"$unionWith":"g"}`)), "pipeline", "$unionWith"},
		{pipeline(`{"$set":{"a":{"$toLower":"$a"}}},` + brand), "pipeline", lost},
		{pipeline(`{"$project":{"b":1}},` + brand), "pipeline", lost},
		{pipeline(lookup("f", "b", "k", "a") + "," + brand), "pipeline", lost},
		{pipeline(lookup("f", "a.0", "k", "x")), "pipeline", "position"},
		{pipeline(`{"$lookup":{"from":{"db":"d","coll":"c"},"as":"x"}}`), "pipeline", "same database"},
		{sub(``), "pipeline", lost},
		{sub(`{"$limit":1},` + equal), "pipeline", lost},
		{sub(`{"$set":{"k":1}},` + equal), "pipeline", lost},
		{sub(`{"$match":{"k":"$$v"}}`), "pipeline", lost},
		{sub(`{"$match":{"$expr":{"$eq":["$k","$j"]}}}`), "pipeline", lost},
		{sub(`{"$match":{"$expr":{"$or":[{"$eq":["$k","$$v"]},true]}}}`), "pipeline", lost},
	} {
		_, err := mapping.Compile(complete(c.d))
		var p *mapping.Problem
		if !errors.As(err, &p) || p.Field != c.field || !strings.Contains(p.Message, c.says) {
			t.Errorf("%+v: got %v, want %s: ...%s...", c.d, err, c.field, c.says)
		}
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	_, err := mapping.Compile(def{
		Collections: []string{"x"}, Filter: doc(`{"$where":"1"}`), Pipeline: stages(`[{"$out":"o"}]`),
		Include: []string{""},
		Rename:  renames("a>a"), Index: "I", Key: "k", Routing: "{{", Format: mapping.FormatSearch,
	})
	var all *multierror.Error
	if !errors.As(err, &all) {
		t.Fatal(err)
	}
	var fields []string
	for _, problem := range all.Errors {
		field, _, _ := strings.Cut(problem.Error(), ":")
		fields = append(fields, field)
	}
	slices.Sort(fields)
	if got := strings.Join(fields, " "); got != "collection filter include index key pipeline rename routing" {
		t.Errorf("got problems in %s", got)
	}
}

func TestDataThatLooksLikeAnOperatorIsAccepted(t *testing.T) {
	for _, d := range []def{
		filter(`{"a":"$$NOW","b":{"$in":["$$NOW",{"x":{"$rand":{}}}]},"c":{"$eq":{"$where":1}}}`),
		filter(`{"d":{"$ref":"c","$id":1}}`),
		filter(`{"a":{"$all":[{"$elemMatch":{"$gt":1}},{"$elemMatch":{"$or":[{"b":1}]}}]},"$comment":"$$NOW"}`),
		pipeline(`{"$set":{"a":{"$literal":{"$rand":"$$NOW"}},"b":"$NOW","c":"$$NOWHERE"}},{"$match":{"a":"$$NOW"}}`),
	} {
		if !compile(t, d).NeedsRead() {
			t.Errorf("%+v needs no read", d)
		}
	}
	if compile(t, filter(`{}`)).NeedsRead() {
		t.Error("an empty filter needs a read")
	}
}

func TestFingerprintChangesOnlyWithTheResult(t *testing.T) {
	// The definitions of a group are the same in effect, and differ from those of every other group.
	groups := [][]def{
		{{}, {Tuning: []byte(`{"a":1}`), KeepOnDrop: true, UniqueIDs: true}, filter(`{}`), {Options: []byte(`{}`)}, {Except: []string{}}},
		{{Name: "a"}}, {{Index: "a"}}, {{Key: "a"}}, {{Routing: "a"}}, {{Format: "a"}},
		{{Collections: []string{"a", "b"}}, {Collections: []string{"b", "a"}}},
		{{Include: []string{"a", "b"}}, {Include: []string{"b", "a"}}},
		{{Exclude: []string{"a", "b"}}},
		{{Except: []string{"a", "b"}}, {Except: []string{"b", "a", "b"}}}, {{Except: []string{"a"}}},
		{{Rename: renames("a>b c>d")}, {Rename: renames("c>d a>b")}},
		{{Rename: renames("a>d c>b")}},
		{{Options: []byte(`{"a":1,"b":{"c":2,"d":3}}`)}, {Options: []byte(`{"b":{"d":3, "c":2},"a":1}`)}},
		{
			filter(`{"a":1,"$or":[{"b":{"$gt":1,"$lt":5},"c":1}]}`),
			filter(`{"$or":[{"c":1,"b":{"$lt":5,"$gt":1}}],"a":1}`),
		},
		{filter(`{"a":{"$elemMatch":{"x":1,"y":2}}}`), filter(`{"a":{"$elemMatch":{"y":2,"x":1}}}`)},
		{filter(`{"a":{"x":1,"y":2}}`)}, {filter(`{"a":{"y":2,"x":1}}`)},
		{filter(`{"a":{"$in":[{"x":1,"y":2}]}}`)}, {filter(`{"a":{"$in":[{"y":2,"x":1}]}}`)},
		{filter(`{"$expr":{"$eq":["$a",{"x":1,"y":2}]}}`)}, {filter(`{"$expr":{"$eq":["$a",{"y":2,"x":1}]}}`)},
		{
			pipeline(`{"$set":{"a":{"x":1,"y":2},"b":{"$trim":{"input":"$b","chars":" "}}}}`),
			pipeline(`{"$set":{"b":{"$trim":{"chars":" ","input":"$b"}},"a":{"y":2,"x":1}}}`),
		},
		{pipeline(`{"$set":{"a":{"$objectToArray":{"x":1,"y":2}}}}`)},
		{pipeline(`{"$set":{"a":{"$objectToArray":{"y":2,"x":1}}}}`)},
		{
			pipeline(`{"$lookup":{"from":"f","let":{"a":"$a","b":"$b"},"pipeline":[{"$sort":{"a":1,"b":1}}]}}`),
			pipeline(`{"$lookup":{"pipeline":[{"$sort":{"a":1,"b":1}}],"let":{"b":"$b","a":"$a"},"from":"f"}}`),
		},
		{pipeline(`{"$lookup":{"from":"f","let":{"a":"$a","b":"$b"},"pipeline":[{"$sort":{"b":1,"a":1}}]}}`)},
		{pipeline(`{"$unset":"a"},{"$unset":"b"}`)}, {pipeline(`{"$unset":"b"},{"$unset":"a"}`)},
	}
	seen := map[string]bool{}
	for n, group := range groups {
		for _, d := range group {
			if seen[d.Fingerprint()] = true; len(seen) != n+1 || d.Fingerprint() != group[0].Fingerprint() {
				t.Fatalf("%+v is in the wrong group", d)
			}
		}
	}
}

// With another fingerprint, a service would refuse the requests of a command from another release.
func TestEqualLooksAtEveryField(t *testing.T) {
	for i := range reflect.TypeFor[def]().NumField() {
		var changed def
		switch field := reflect.ValueOf(&changed).Elem().Field(i); field.Kind() {
		case reflect.Bool:
			field.SetBool(true)
		case reflect.String:
			field.SetString("a")
		case reflect.Int64:
			field.SetInt(1)
		case reflect.Pointer:
			field.Set(reflect.New(field.Type().Elem()))
		default:
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		}
		if same := changed; changed.Equal(def{}) || !changed.Equal(same) {
			t.Errorf("Equal is wrong about %s", reflect.TypeFor[def]().Field(i).Name)
		}
	}
}

func TestFingerprintIsStableAcrossVersions(t *testing.T) {
	d := complete(def{
		Name: "p", Index: "p", Filter: doc(`{"a":{"$gt":1}}`), Pipeline: stages("[" + lookup("f", "a", "b", "c") + "]"),
		Include: []string{"a"}, Rename: renames("a>b"), Options: []byte(`{"x":1}`),
	})
	if got := d.Fingerprint(); got != "8334d3c464689270a90141c89d68133d" {
		t.Errorf("got %s", got)
	}
}
