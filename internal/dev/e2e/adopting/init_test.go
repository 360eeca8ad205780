package adopting

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// The configs keep their state in the default database, so these tests have a server to themselves.
func TestInit(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateMongo(t, testenv.MongoOptions{})
	for name, test := range map[string]func(*testing.T, *harness.World){
		"ConfigRunsAsItIs":          configRunsAsItIs,
		"MapsFractionsAndPlaces":    mapsFractionsAndPlaces,
		"AwkwardNamesAndValuesSync": awkwardNamesAndValuesSync,
		"WritesNothingWhenItFails":  writesNothingWhenItFails,
		"BlankKeysGetAName":         blankKeysGetAName,
		"RefusedShapesAreReported":  refusedShapesAreReported,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, harness.WithMongo(server)))
		})
	}
}

func withDatabase(uri, database string) string {
	base, query, _ := strings.Cut(uri, "?")
	return strings.TrimSuffix(strings.TrimSuffix(base, "/")+"/"+database+"?"+query, "?")
}

func configRunsAsItIs(t *testing.T, w *harness.World) {
	w.Insert("items", `{"_id": 1, "name": "lamp", "at": {"$date": "2024-01-02T03:04:05Z"},
		"tags": ["a"], "size": {"h": 3}}`)
	command(t, w.DB, `{"create": "cheap", "viewOn": "items", "pipeline": []}`)
	uri := withDatabase(w.MongoURI, w.Name)
	args := []string{"init", "--uri", uri, "--elasticsearch", "%search%", "--redis", "%redis%"}
	write(t, w, "driftless.yaml", "mine")
	if result := w.Run(args...); result.Code != 2 || read(t, w.Dir, "driftless.yaml") != "mine" {
		t.Fatal("init did not refuse to overwrite the file")
	}
	contains(t, w.MustRun(append(args, "--force")...).Stdout, "with 1 mapping", `"cheap" is left out`,
		w.Expand("items goes to the index %name%-items and the keys %name%:items:{{_id}}"))
	contains(t, read(t, w.Dir, "driftless.yaml"), "at: {type: date}", "h: {type: long}", "name: {type: text")
	check(t, w).has(0, 0)
	w.MustRun("run", "--once")
	w.AssertExact(harness.Items("items"))
}

func mapsFractionsAndPlaces(t *testing.T, w *harness.World) {
	// So many that the sample most likely misses the one fraction.
	var whole []any
	for i := range 5000 {
		whole = append(whole, bson.M{"_id": i, "price": 10, "stock": i})
	}
	w.Insert("items", append(whole, bson.M{"_id": -1, "price": 10.5})...)
	command(t, w.DB, `{"createIndexes": "shops", "indexes": [
		{"name": "a", "key": {"pair.coordinates": "2dsphere"}},
		{"name": "b", "key": {"point": "2dsphere"}, "partialFilterExpression": {"open": true}},
		{"name": "c", "key": {"area": "2dsphere"}, "partialFilterExpression": {"open": true}}]}`)
	const point, none = `{"type": "Point", "coordinates": [13.4, 52.5]}`, `{"type": "Point", "coordinates": []}`
	w.Insert("shops",
		`{"_id": 1, "open": true, "pair": `+point+`, "point": `+point+`,
			"area": {"type": "Polygon", "coordinates": [[[13, 52], [14, 52], [14, 53], [13, 53], [13, 52]]]}}`,
		`{"_id": 2, "pair": `+none+`, "name": "findable"}`,
		`{"_id": 3, "point": `+none+`, "name": "findable"}`,
		`{"_id": 4, "point": {"coordinates": [], "type": "Point"}, "name": "findable"}`,
		`{"_id": 5, "point": {"coordinates": []}, "name": "findable"}`,
		`{"_id": 6, "area": `+none+`, "name": "findable"}`)
	w.MustRun("init", "--uri", "%mongo%", "--database", "%name%", "--elasticsearch", "%search%")
	contains(t, read(t, w.Dir, "driftless.yaml"), "price: {type: double}", "stock: {type: long}")
	w.MustRun("run", "--once")
	w.AssertExact(harness.Items("shops").SearchOnly())

	counts := func(index, query string, want int) {
		t.Helper()
		reply := search(t, w, "POST", "/%name%-"+index+"/_count", `{"query": `+query+`}`)
		contains(t, reply, fmt.Sprintf(`"count":%d,`, want))
	}
	counts("items", `{"range": {"price": {"gt": 10.2}}}`, 1)
	counts("shops", `{"match": {"name": "findable"}}`, 5)
	for _, field := range []string{"pair.coordinates", "point", "area"} {
		counts("shops", `{"geo_distance": {"distance": "10km", "`+field+`": {"lat": 52.5, "lon": 13.41}}}`, 1)
	}
}

func awkwardNamesAndValuesSync(t *testing.T, w *harness.World) {
	keyed := bson.M{}
	for i := range 1200 {
		keyed[fmt.Sprint("user", i)] = i
	}
	w.Insert("Odd: #{{x}}", bson.M{"_id": 1, "keyed": keyed}, `{"_id": "1", "no": 1, "a: b": "x", "<<": 1, "007": true,
		"line\nbreak": 1, "p.q": 1, "_version": "v", "${HOME}": 1, "blank": {"": 1}, "nothing": null, "empty": {}}`,
		`{"_id": 2, "either": {"a": 1}, "mixed": 1, "day": "2024-01-02", "list": [{"a": 1}, {"a": 2.5}]}`,
		`{"_id": 3, "either": "plain", "mixed": "one", "day": "soon", "t": {"$timestamp": {"t": 1, "i": 2}}}`)
	w.Insert("odd----x", `{"_id": 1}`)
	w.Insert("odd.-.-x", `{"_id": 1}`)
	command(t, w.DB, `{"create": "true"}`)
	w.MustRun("init", "--uri", "%mongo%", "--database", "%name%", "--elasticsearch", "%search%", "-c", "odd.yaml")
	contains(t, w.MustRun("run", "--once", "-c", "odd.yaml").Stdout, "with 0 dead letters")
	if hits := w.Hits("%name%-odd*"); len(hits) != 6 {
		t.Errorf("found %d documents, want 6", len(hits))
	}
}

func writesNothingWhenItFails(t *testing.T, w *harness.World) {
	w.Insert("items", `{"_id": 1}`)
	w.Insert("%name%_other.items", `{"_id": 1}`)
	down := "mongodb://sync:hunter2hunter2@" + testenv.FreeAddr(t) + "/shop?serverSelectionTimeoutMS=100"
	for _, c := range []struct {
		args    []string
		code    int
		message string
	}{
		{[]string{"--uri", "%mongo%"}, 2, "say which database to sync with --database"},
		{[]string{"--uri", "%mongo%", "--database", "admin"}, 2, "name a database of your own"},
		{[]string{"--uri", "%mongo%", "--database", "%name%_typo"}, 1, "has no collection to sync"},
		{[]string{"--uri", down}, 1, "cannot connect to MongoDB"},
	} {
		result := w.Run(append([]string{"init", "--elasticsearch", "%search%"}, c.args...)...)
		contains(t, result.Stderr, c.message)
		if _, err := os.Stat(filepath.Join(w.Dir, "driftless.yaml")); err == nil || result.Code != c.code ||
			strings.Contains(result.Stderr, "hunter2") {
			t.Errorf("init %v wrote a file, showed the password, or exited with %d", c.args, result.Code)
		}
	}
}
