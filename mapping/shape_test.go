package mapping_test

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
)

func TestIncludeAndExcludeAgreeWithProject(t *testing.T) {
	t.Parallel()
	c, g := database(t).Collection("c"), newGenerator(1, `[1, "x", null]`)
	docs := g.documents(100, 4)
	must(c.InsertMany(t.Context(), docs))
	plain, compared := compile(t, mapping.Definition{}), 0
	for round := range 120 {
		var paths []string
		var project bson.D
		for range 1 + g.IntN(3) {
			p := g.path()
			paths, project = append(paths, p), append(project, bson.E{Key: p, Value: round % 2})
		}
		d := mapping.Definition{Exclude: paths}
		if round%2 == 1 {
			d = mapping.Definition{Include: paths}
		}
		pipeline := []bson.M{{"$project": project}}
		m, err := mapping.Compile(complete(d))
		if err != nil {
			if _, serverErr := c.Aggregate(t.Context(), pipeline); serverErr == nil {
				t.Fatalf("MongoDB accepts %v, and Compile says %v", project, err)
			}
			continue
		}
		for _, row := range aggregate(t, c, pipeline) {
			source := docs[row.Lookup("_id").Int32()]
			if got, want := body(t, m, source), body(t, plain, row); got != want {
				t.Fatalf("%v of %s\n got %s\nwant %s", project, body(t, plain, source), got, want)
			}
			compared++
		}
	}
	if compared < 5000 {
		t.Errorf("compared only %d documents", compared)
	}
}

// renames reads "a>b c>d".
func renames(text string) (all []mapping.Rename) {
	for pair := range strings.FieldsSeq(text) {
		from, to, _ := strings.Cut(pair, ">")
		all = append(all, mapping.Rename{From: from, To: to})
	}
	return all
}

func TestRename(t *testing.T) {
	for _, c := range [][3]string{
		{"a>b", `{"a":1,"c":2}`, `{"c":2,"b":1}`},
		{"a>b", `{"b":2,"a":1}`, `{"b":1}`},
		{"a>b", `{"b":2}`, `{"b":2}`},
		{"a>b b>a", `{"a":1,"b":2}`, `{"b":1,"a":2}`},
		{"b>a a>b", `{"a":1,"b":2}`, `{"b":1,"a":2}`},
		{"a>b b>c", `{"a":1,"b":2}`, `{"b":1,"c":2}`},
		{"a.b>c", `{"a":{"b":1,"x":2}}`, `{"a":{"x":2},"c":1}`},
		{"a.b>a", `{"a":{"b":1}}`, `{"a":1}`},
		{"a>a.b", `{"a":1}`, `{"a":{"b":1}}`},
		{"a>x.y.z", `{"a":1,"x":null}`, `{"x":{"y":{"z":1}}}`},
		{"a.b>a.c", `{"a":[{"b":1},2,[{"b":3,"c":4}],{}]}`, `{"a":[{"c":1},2,[{"c":3}],{}]}`},
		{"a.b>c", `{"a":[{"b":1}]}`, `{"a":[{"b":1}]}`},
		{"a.0>a.x", `{"a":[1,{"0":2}]}`, `{"a":[1,{"x":2}]}`},
	} {
		if got := body(t, compile(t, mapping.Definition{Rename: renames(c[0])}), doc(c[1])); got != c[2] {
			t.Errorf("%s of %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestRenameDoesNotOverwriteAValueOnItsWay(t *testing.T) {
	_, err := compile(t, mapping.Definition{Rename: renames("a>b.c")}).AppendBody(nil, doc(`{"a":1,"b":[2]}`))
	if err == nil || !strings.Contains(err.Error(), `"b.c"`) {
		t.Errorf("got %v", err)
	}
}

func TestShapingStepsRunInOrder(t *testing.T) {
	source := doc(`{"_id":{"x":1,"y":2},"a":1,"b":2}`)
	for want, d := range map[string]mapping.Definition{
		`{"_id":{"x":1,"y":2},"a":1}`: {Include: []string{"a"}},
		`{"_id":{"x":1}}`:             {Include: []string{"_id.x"}},
		`{"a":1,"b":2}`:               {Exclude: []string{"_id"}},
		`{"id":{"x":1,"y":2},"_version_":1}`: {
			Index: "i", Include: []string{"a"}, Rename: renames("_id>id a>_version"),
		},
	} {
		if got := body(t, compile(t, d), source); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestUpdateDescriptions(t *testing.T) {
	include := compile(t, mapping.Definition{Key: "{{k.v}}", Include: []string{"a.b", "n.0"}})
	exclude := compile(t, mapping.Definition{Key: "{{k.v}}", Exclude: []string{"a.b", "k", "views"}})
	for _, c := range []struct {
		description                  string
		move, byInclude, byExclusion bool
	}{
		{`{"updatedFields":{"views":1}}`, false, false, false},
		{`{"updatedFields":{"ab":1}}`, false, false, true},
		{`{"updatedFields":{"k":1}}`, true, true, true},
		{`{"updatedFields":{"k.v.x":1}}`, true, true, true},
		{`{"updatedFields":{"k.w":1},"disambiguatedPaths":{}}`, false, false, false},
		{`{"updatedFields":{"k.w":1}}`, false, false, true},
		{`{"updatedFields":{"k.w":1},"disambiguatedPaths":{"k.w":["k.w"]}}`, false, false, true},
		{`{"updatedFields":{"a.3.b":1},"disambiguatedPaths":{}}`, false, true, false},
		{`{"updatedFields":{"a.3.b":1},"disambiguatedPaths":{"a.3.b":["a","3","b"]}}`, false, true, true},
		{`{"updatedFields":{"a.3.c":1}}`, false, false, true},
		{`{"updatedFields":{"n.0.0":1}}`, false, true, true},
		{`{"updatedFields":{},"removedFields":["k.v"]}`, true, true, true},
		{`{"updatedFields":{},"truncatedArrays":[{"field":"a","newSize":1}]}`, false, true, true},
		{`{"updatedFields":{},"novelty":[]}`, true, true, true},
		{`{}`, true, true, true},
	} {
		d := doc(c.description)
		if include.MayMove(d) != c.move || include.MayChange(d) != c.byInclude ||
			exclude.MayChange(d) != c.byExclusion {
			t.Errorf("%+v: got %v %v %v", c, include.MayMove(d), include.MayChange(d), exclude.MayChange(d))
		}
	}
	if !include.MayMove(nil) || !include.MayChange(nil) {
		t.Error("no description must count as a change")
	}
	for _, d := range []mapping.Definition{
		{}, {Include: []string{"a"}, Filter: doc(`{"x":1}`)}, {Include: []string{"a"}, Format: mapping.FormatNone},
	} {
		if m := compile(t, d); m.Narrows() || !m.MayChange(doc(`{"updatedFields":{"views":1}}`)) {
			t.Errorf("%+v narrows", d)
		}
	}
}

func TestSkippedUpdatesChangeNothing(t *testing.T) {
	t.Parallel()
	c, g := database(t).Collection("c"), newGenerator(2, `[1, 2, "x", null]`)
	docs := g.documents(300, 3)
	must(c.InsertMany(t.Context(), docs))
	stream := must(c.Watch(t.Context(), bson.A{}, options.ChangeStream().SetShowExpandedEvents(true)))
	defer stream.Close(t.Context())
	// A pipeline update is reported as the difference between two documents, if that is shorter than the new one.
	padding := bson.E{Key: "padding", Value: strings.Repeat("x", 2000)}
	must(c.UpdateMany(t.Context(), bson.D{}, bson.M{"$set": bson.D{padding}}))
	for id := range 30 {
		var change bson.M
		if change = (bson.M{"$unset": g.path()}); id%3 > 0 {
			change = bson.M{"$set": bson.M{g.path(): bson.M{"$literal": g.value(1)}}}
		}
		must(c.UpdateMany(t.Context(), bson.M{"_id": bson.M{"$mod": bson.A{30, id}}}, []bson.M{change}))
	}
	after := aggregate(t, c, []bson.M{{"$sort": bson.M{"_id": 1}}, {"$unset": "padding"}})
	must(c.InsertOne(t.Context(), bson.M{"_id": -1}))

	var mappings []*mapping.Mapping
	for range 20 {
		key := "{{" + g.path() + ` | typed | default "none"}}`
		mappings = append(mappings, compile(t, mapping.Definition{Key: key, Include: []string{g.path()}}),
			compile(t, mapping.Definition{Exclude: []string{g.path()}}))
	}
	skipped := 0
	for stream.Next(t.Context()) && stream.Current.Lookup("operationType").StringValue() == "update" {
		id := stream.Current.Lookup("documentKey", "_id").Int32()
		description := stream.Current.Lookup("updateDescription")
		if _, err := description.Document().LookupErr("updatedFields", "padding"); err == nil {
			continue
		}
		for _, m := range mappings {
			moved := must(m.Locate(products, docs[id])) != must(m.Locate(products, after[id]))
			changed := moved || body(t, m, docs[id]) != body(t, m, after[id])
			if moved && !m.MayMove(description.Document()) || changed && !m.MayChange(description.Document()) {
				t.Fatalf("%+v misses %s of %s", m.Definition(), description, docs[id])
			}
			if !m.MayChange(description.Document()) {
				skipped++
			}
		}
	}
	if skipped < 500 || stream.Err() != nil {
		t.Errorf("only %d updates were skipped (%v)", skipped, stream.Err())
	}
}

func TestAKeyWithDotsCountsAsAPath(t *testing.T) {
	const source = `{"a.b":1,"a":{"b":2,"c.d":3},"a.c":{"d":4,"e":5},"a.bb":6,"x":[{"y.z":7}],"_id.k":8}`
	for _, c := range []struct {
		d    mapping.Definition
		want string
	}{
		{def{Exclude: []string{"a.b", "x.y.z"}}, `{"a":{"c.d":3},"a.c":{"d":4,"e":5},"a.bb":6,"x":[{}],"_id.k":8}`},
		{def{Exclude: []string{"a.c.d", "x"}}, `{"a.b":1,"a":{"b":2},"a.c":{"e":5},"a.bb":6,"_id.k":8}`},
		{def{Exclude: []string{"a", "x.y"}}, `{"x":[{}],"_id.k":8}`},
		{def{Include: []string{"a.b"}}, `{"a.b":1,"a":{"b":2}}`},
		{def{Include: []string{"a.c.d", "x.y"}}, `{"a":{"c.d":3},"a.c":{"d":4},"x":[{"y.z":7}]}`},
		{def{Include: []string{"a.b.deeper"}}, `{"a":{}}`},
		{def{Include: []string{"a.bb"}, Rename: renames("a.bb>n")}, `{"a":{},"n":6}`},
		{def{Include: []string{"a.bb"}, Rename: renames("a.bb>a.n")}, `{"a":{},"a.n":6}`},
		{def{Include: []string{"a.b"}, Rename: renames("a>n")}, `{"n.b":1,"n":{"b":2}}`},
		{def{Include: []string{"a.c"}, Rename: renames("a.c>n")}, `{"a":{},"n.d":3,"n":{"d":4,"e":5}}`},
		{def{Include: []string{"a.c"}, Rename: renames("a.c.d>a.c.n")}, `{"a":{"c.n":3},"a.c":{"e":5,"n":4}}`},
		{def{Include: []string{"x"}, Rename: renames("x.y.z>x.n")}, `{"x":[{"n":7}]}`},
	} {
		if got := body(t, compile(t, c.d), doc(source)); got != c.want {
			t.Errorf("include %v, exclude %v, rename %v:\n got %s\nwant %s", c.d.Include, c.d.Exclude, c.d.Rename, got, c.want)
		}
	}
	update := doc(`{"updatedFields":{"a.b":1},"disambiguatedPaths":{"a.b":["a.b"]}}`)
	if !compile(t, def{Include: []string{"a"}}).MayChange(update) || !compile(t, def{Key: "{{a.b}}{{_id}}"}).MayMove(update) {
		t.Error("an update of such a key is skipped")
	}
}

func TestTemplatesReadAKeyWithDotsOrSayWhyNot(t *testing.T) {
	m := compile(t, def{Index: "i-{{a.b.c}}", Routing: "{{a.b.c}}"})
	for _, fields := range []string{`"a.b.c":"x"`, `"a":1,"a.b":{"c":"x"}`, `"a":{"b.c":"x"}`, `"a.b.c":"y","a":{"b":{"c":"x"}}`} {
		if got, err := m.Locate(products, doc(`{"_id":1,`+fields+`}`)); got != (mapping.Location{Index: "i-x", Key: "1", Routing: "x"}) {
			t.Errorf("%s: got %+v, %v", fields, got, err)
		}
	}
	_, err := compile(t, def{Key: "{{a.b}}"}).Locate(products, doc(`{"_id":1,"a.b":"x"}`))
	if err == nil || !strings.Contains(err.Error(), "key with dots") {
		t.Errorf("a location without _id gives %v", err)
	}
}
