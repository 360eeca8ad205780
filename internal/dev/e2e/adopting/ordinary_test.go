package adopting

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

const (
	repeatedVertex = `{"type": "Polygon", "coordinates": [[[13, 52], [14, 52], [14, 52], [14, 53], [13, 53], [13, 52]]]}`
	insidePolygon  = `{"geo_shape": {"%s": {"shape": {"type": "Point", "coordinates": [13.5, 52.5]}}}}`
)

// finds fails the test unless a query finds so many documents.
func finds(t *testing.T, w *harness.World, index, query string, want int) {
	t.Helper()
	search(t, w, "POST", "/"+index+"/_refresh", "")
	contains(t, search(t, w, "POST", "/"+index+"/_count", `{"query": `+query+`}`), fmt.Sprintf(`"count":%d,`, want))
}

// recipe returns a world whose config has the mapping of a recipe, with the world's database and index name.
func recipe(t *testing.T, heading, database, index string) drill.World {
	t.Helper()
	text := fromDocs(t, "recipes.md", "(?s)## "+heading+"\n.*?\n(mappings:.*?)```", 1)[0]
	text = strings.NewReplacer(database+".", "%name%.", "index: "+index, "index: %name%").Replace(text)
	return drill.New(t, "source:\n  enable_images: true\n"+text)
}

func blankKeysGetAName(t *testing.T, w *harness.World) {
	w.Insert("items", `{"_id": 1, "": 7, "unnamed": "taken", "$a..${b}": "odd"}`, `{"_id": 2, "": 8, " ": {"c": true}}`, `{"_id": 3}`)
	contains(t, w.MustRun("init", "--uri", "%mongo%", "--database", "%name%", "--elasticsearch", "%search%").Stdout,
		`top-level keys that no index can hold, such as ""`)
	check(t, w).has(0, 0)
	contains(t, w.MustRun("run", "--once").Stdout, "with 0 dead letters")
	finds(t, w, "%name%-items", `{"match_all": {}}`, 3)
	for _, query := range []string{"unnamed:taken", "unnamed_2:8", "unnamed_3.c:true", "unnamed_4:odd"} {
		finds(t, w, "%name%-items", `{"query_string": {"query": "`+query+`"}}`, 1)
	}

	w.Config(drill.Search)
	contains(t, check(t, w).fix("warning", "types", "blank"), "$unsetField")
}

func refusedShapesAreReported(t *testing.T, w *harness.World) {
	command(t, w.DB, `{"createIndexes": "zones", "indexes": [
		{"name": "a", "key": {"checked": "2dsphere"}}, {"name": "b", "key": {"shop": "2dsphere"}},
		{"name": "c", "key": {"lenient": "2dsphere"}, "partialFilterExpression": {"open": true}}]}`)
	w.Insert("zones", `{"_id": 1, "checked": `+repeatedVertex+`}`, `{"_id": 2, "lenient": `+repeatedVertex+`}`,
		`{"_id": 3, "shop": {"type": "Point", "coordinates": [13.5, 52.5], "address": "High Street"}}`)
	w.MustRun("init", "--uri", "%mongo%", "--database", "%name%", "--elasticsearch", "%search%")
	drill.Mentions(t, read(t, w.Dir, "driftless.yaml"), `checked: \{type: geo_shape\} #.*dead letter`,
		`lenient: .*ignore_malformed: true\} #.*no geo query finds`)
	check(t, w).has(0, 0)
	w.MustRun("run", "--once")
	contains(t, w.MustRun("dead-letters", "list").Stdout, "duplicate consecutive coordinates")
	finds(t, w, "%name%-zones", fmt.Sprintf(insidePolygon, "shop"), 1)
	contains(t, check(t, w).fix("warning", "types", "no query on lenient finds 1 of"), "_ignored")
}

func TestThePolygonRecipeMakesARepeatedVertexSearchable(t *testing.T) {
	t.Parallel()
	w := recipe(t, "Polygons with repeated vertices", "maps", "zones")
	w.Insert("zones", `{"_id": 1, "area": `+repeatedVertex+`}`)
	w.Once()
	finds(t, w.World, "%name%", fmt.Sprintf(insidePolygon, "area"), 1)
}

func TestTheParentsAndChildrenRecipeAnswersJoinQueries(t *testing.T) {
	t.Parallel()
	w := recipe(t, "Parents and children", "forum", "threads")
	var questions, answers []bson.ObjectID
	for n := range 12 { // enough for every shard
		questions, answers = append(questions, bson.NewObjectID()), append(answers, bson.NewObjectID())
		w.Insert("questions", bson.M{"_id": questions[n]})
		w.Insert("answers", bson.M{"_id": answers[n], "question_id": questions[n]})
	}
	expect := func(answered, all int) {
		t.Helper()
		w.Once()
		finds(t, w.World, "%name%", `{"has_child": {"type": "answer", "query": {"match_all": {}}}}`, answered)
		finds(t, w.World, "%name%", `{"has_parent": {"parent_type": "question", "query": {"match_all": {}}}}`, all)
		finds(t, w.World, "%name%", `{"match_all": {}}`, len(questions)+all)
	}
	expect(12, 12)
	w.UpdateAll("answers", bson.M{"$set": bson.M{"question_id": questions[0]}})
	w.Delete("answers", answers[5])
	expect(1, 11)
	w.MustRun("verify")
}

func TestAnExcludedKeyWithDotsReachesNoSink(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - collection: "%name%.items"
		    exclude: [secret.token]
		    elasticsearch: {index: "%name%-items"}
		    redis: {key: "%name%:{{_id}}"}`)
	w.Insert("items", `{"_id": 1, "secret.token": "copied", "secret.kind": "a"}`)
	w.Once()
	w.Insert("items", `{"_id": 2, "secret.token": "tailed", "secret.kind": "b"}`)
	w.Once()
	finds(t, w.World, "%name%-items", `{"exists": {"field": "secret.kind"}}`, 2)
	finds(t, w.World, "%name%-items", `{"exists": {"field": "secret.token"}}`, 0)
	drill.Equal(t, "the value", w.Get("%name%:2"), `{"_id":2,"secret.kind":"b"}`)
}

func TestPreviewTakesTheIDsThatTheSinksShow(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	for n, id := range []string{
		`{"$binary": {"base64": "c//SZESzTGmQ6OfR38A11A==", "subType": "03"}}`, `{"$numberDecimal": "0.1"}`,
		`{"shop": {"$oid": "65a1b2c3d4e5f60718293a4b"}, "day": {"$date": "2024-01-01T00:00:00Z"}}`,
		`"` + strings.Repeat("long", 200) + `"`,
	} {
		w.Insert("items", fmt.Sprintf(`{"_id": %s, "n": %d}`, id, n))
	}
	w.Once()
	shown := append(w.IDs("%name%-items"), w.Keys("%name%:items:")...)
	drill.Equal(t, "ids and keys", len(shown), 8)
	for _, id := range shown {
		var report struct{ Documents []struct{ Key string } }
		w.RunJSON(&report, "preview", "items", "--id", id)
		if d := report.Documents; len(d) != 2 || d[0].Key != id && d[1].Key != id {
			t.Errorf("--id %.60s shows %v", id, d)
		}
	}
	w.Fails(1, "preview items --id AAAA", "no source document")
}
