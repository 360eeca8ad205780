package harness

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func mustSearch(t *testing.T, w *World, method, path, body string) {
	t.Helper()
	if status, reply := w.Search(method, path, body); status >= 300 || strings.Contains(reply, `"errors":true`) {
		t.Fatalf("%s %s: %d %.500s", method, path, status, reply)
	}
}

func set(t *testing.T, w *World, key, value string) {
	t.Helper()
	testenv.Must(t, w.Redis.Set(t.Context(), w.Expand(key), value, 0).Err())
}

func wantDiff(t *testing.T, w *World, target Target, want string) {
	t.Helper()
	d := w.Compare(target)
	got := fmt.Sprintf("missing %v stale %v extra %v", d.Missing, d.Stale, d.Extra)
	if got = strings.ReplaceAll(got, w.Name, "N"); got != want {
		t.Fatalf("got  %s\nwant %s\n%v", got, want, d.Err())
	}
	if exact := want == "missing [] stale [] extra []"; exact != (d.Err() == nil) {
		t.Fatalf("Err is %v for %s", d.Err(), want)
	}
}

func TestOracleSeesMissingStaleAndLeftOver(t *testing.T) {
	t.Parallel()
	w := New(t)
	w.Insert("c", `{"_id": 1, "n": 1, "_version": 7}`, `{"_id": 2, "n": 2}`, `{"_id": ""}`)
	empty := fmt.Sprintf("sha256:%x", sha256.Sum256(nil))
	wantDiff(t, w, Items("c"), "missing [N-c/1 N-c/2 N-c/"+empty+" N:c: N:c:1 N:c:2] stale [] extra []")

	mustSearch(t, w, "PUT", "/%name%-c/_doc/1", `{"n": 1, "_version_": 7}`)
	mustSearch(t, w, "PUT", "/%name%-c/_doc/2", `{"n": 2}`)
	mustSearch(t, w, "PUT", "/%name%-c/_doc/"+empty, `{}`)
	set(t, w, "%name%:c:1", `{"_id": 1, "n": 1, "_version": 7}`)
	set(t, w, "%name%:c:2", `{"_id": 2, "n": 2}`)
	set(t, w, "%name%:c:", `{"_id": ""}`)
	w.AwaitExact(Items("c"))

	w.Update("c", 1, `{"$inc": {"n": 1}}`)
	w.Delete("c", 2)
	w.Replace("c", 3, `{}`)
	wantDiff(t, w, Items("c"), "missing [N-c/3 N:c:3] stale [N-c/1 N:c:1] extra [N-c/2 N:c:2]")
}

func TestOracleSeesCopiesAndMisplacedDocuments(t *testing.T) {
	t.Parallel()
	w := New(t)
	w.SetImages("c", true)
	w.Insert("c", `{"_id": 1, "sku": "a", "shop": "x"}`, `{"_id": 2, "sku": "b", "shop": "y"}`)
	target := Target{
		Collections: []string{"c"}, Stages: `[{"$match": {"_id": 1}}, {"$project": {"sku": 1}}]`,
		Index:   "%name%-*",
		IndexOf: func(d Doc) string { return "%name%-" + d.Text("shop") },
		ID:      func(d Doc) string { return d.Text("sku") },
		Routing: func(d Doc) string { return d.Text("shop") },
	}
	mustSearch(t, w, "PUT", "/%name%-x.1", `{"aliases": {"%name%-x": {}}}`)
	mustSearch(t, w, "PUT", "/%name%-y.1/_doc/a?routing=x", `{"sku": "a"}`)
	wantDiff(t, w, target, "missing [N-x/a] stale [] extra [N-y.1/a]")
	mustSearch(t, w, "DELETE", "/%name%-y.1/_doc/a?routing=x", "")
	mustSearch(t, w, "PUT", "/%name%-x/_doc/a?routing=other", `{"sku": "a"}`)
	wantDiff(t, w, target, "missing [] stale [N-x/a] extra []")
	mustSearch(t, w, "PUT", "/%name%-x/_doc/a?routing=x", `{"sku": "a"}`)
	wantDiff(t, w, target, "missing [] stale [] extra []")

	mustSearch(t, w, "PUT", "/%name%-y.1/_alias/%name%-x", "")
	mustSearch(t, w, "PUT", "/%name%-y.1/_doc/a?routing=x", `{"sku": "a"}`)
	target.Index, target.IndexOf = "%name%-x", nil
	wantDiff(t, w, target, "missing [] stale [] extra [N-x/a]")
}

func TestOracleReadsPastTheFirstPage(t *testing.T) {
	t.Parallel()
	w := New(t)
	var bulk strings.Builder
	for id := range 2001 {
		fmt.Fprintf(&bulk, "{\"index\":{\"_id\":\"%d\"}}\n{}\n", id)
	}
	mustSearch(t, w, "POST", "/%name%-c/_bulk", bulk.String())
	if extra := w.Compare(Items("c")).Extra; len(extra) != 2001 {
		t.Fatalf("saw %d of 2001 left-over documents", len(extra))
	}
}

func TestOracleComparesHashesOnACluster(t *testing.T) {
	t.Parallel()
	w := New(t, WithRedis(testenv.PrivateRedis(t, testenv.RedisOptions{Cluster: true})))
	target := Target{Collections: []string{"c"}, KeyPrefix: "[k]", Hash: true}
	for _, id := range []string{"{a}", "{b}", "{c}"} { // one on each master
		w.Insert("c", bson.M{"_id": id, "n": 1.0, "tags": bson.A{"x"}})
		testenv.Must(t, w.Redis.HSet(t.Context(), "[k]"+id, "_id", id, "n", "1.0", "tags", `["x"]`).Err())
	}
	wantDiff(t, w, target, "missing [] stale [] extra []")
	testenv.Must(t, w.Redis.HSet(t.Context(), "[k]{a}", "old", "1").Err())
	testenv.Must(t, w.Redis.HSet(t.Context(), "[k]{b}", "n", "1").Err())
	set(t, w, "[k]{c}", "a string")
	set(t, w, "[k]left", "1")
	set(t, w, "[k]theirs", "1")
	target.Foreign = func(key string) bool { return key == "[k]theirs" }
	wantDiff(t, w, target, "missing [] stale [[k]{a} [k]{b} [k]{c}] extra [[k]left]")
}

func TestValuesFollowTheTable(t *testing.T) {
	const id = "0123456789abcdef01234567"
	for _, c := range []struct{ source, right, wrong string }{
		{`"1"`, `"1"`, `1`},
		{`{"$symbol": "s"}`, `"s"`, `"t"`},
		{`{"$code": "f"}`, `"f"`, `null`},
		{`true`, `true`, `{}`},
		{`1`, `1`, `1.0`},
		{`{"$numberLong": "-9007199254740993"}`, `-9007199254740993`, `-9007199254740992`},
		{`10.0`, `1e1`, `10`},
		{`0.30000000000000004`, `0.30000000000000004`, `0.3`},
		{`{"$numberDouble": "NaN"}`, `null`, `"NaN"`},
		{`{"$numberDecimal": "1.0000000000000000000001"}`, `1.0000000000000000000001`, `1.0`},
		{`{"$numberDecimal": "10"}`, `10.0`, `10`},
		{`{"$numberDecimal": "-Infinity"}`, `null`, `0.0`},
		{`{"$date": "2024-01-02T03:04:05Z"}`, `"2024-01-02T03:04:05.000Z"`, `"2024-01-02T03:04:05Z"`},
		{`{"$date": {"$numberLong": "253402300800000"}}`, `"+10000-01-01T00:00:00.000Z"`, `"10000-01-01T00:00:00.000Z"`},
		{`{"$date": {"$numberLong": "-62198755200000"}}`, `"-0001-01-01T00:00:00.000Z"`, `"0001-01-01T00:00:00.000Z"`},
		{`{"$oid": "` + id + `"}`, `"` + id + `"`, `{"$oid": "` + id + `"}`},
		{`{"$uuid": "00112233-4455-6677-8899-aabbccddeeff"}`, `"00112233-4455-6677-8899-aabbccddeeff"`, `""`},
		{`{"$binary": {"base64": "AwB//w==", "subType": "09"}}`, `[127, -1]`, `[127, 255]`},
		{`{"$binary": {"base64": "JwAAAMA/", "subType": "09"}}`, `[1.5]`, `[1.25]`},
		{`{"$binary": {"base64": "AQI=", "subType": "00"}}`, `"AQI="`, `"AQI"`},
		{`{"$timestamp": {"t": 1, "i": 2}}`, `{"t": 1, "i": 2}`, `{"t": 2, "i": 1}`},
		{`{"$regularExpression": {"pattern": "a", "options": "i"}}`, `"/a/i"`, `"/a/"`},
		{`{"$minKey": 1}`, `null`, `[]`},
		{`{"$dbPointer": {"$ref": "c", "$id": {"$oid": "` + id + `"}}}`, `{"$ref": "c", "$id": "` + id + `"}`, `{}`},
		{`{"a": null}`, `{"a": null}`, `{}`},
		{`[1, [2]]`, `[1, [2]]`, `[1, [2, 3]]`},
		{`[]`, `[]`, `[] []`},
	} {
		var document bson.Raw
		testenv.Must(t, bson.UnmarshalExtJSON([]byte(`{"v": `+c.source+`}`), false, &document))
		want := expect(document.Lookup("v"))
		if err := matchJSON(want, c.right); err != nil {
			t.Errorf("%s as %s: %v", c.source, c.right, err)
		}
		if matchJSON(want, c.wrong) == nil {
			t.Errorf("%s passes as %s", c.source, c.wrong)
		}
	}
	if matchJSON("a\xff\xfeb", `"a\ufffd\ufffdb"`) != nil || matchJSON("a\xffb", `"ab"`) == nil {
		t.Error("invalid UTF-8 must become U+FFFD")
	}
}

func TestEqualNumbersHaveOneTemplateText(t *testing.T) {
	var d Doc
	source := `{"a": {"int": 1, "double": 1.0, "decimal": {"$numberDecimal": "1.00"}, "half": 0.5}}`
	testenv.Must(t, bson.UnmarshalExtJSON([]byte(source), false, &d.Raw))
	got := []string{d.Text("a.int"), d.Text("a.double"), d.Text("a.decimal"), d.Text("a.half"), d.Text("b")}
	if diff := cmp.Diff([]string{"1", "1", "1", "0.5", ""}, got); diff != "" {
		t.Fatal(diff)
	}
}
