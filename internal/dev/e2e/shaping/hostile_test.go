package shaping

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

func TestHostileValuesStayDataInIdsRoutingAndKeys(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - collection: %name%.items
		    elasticsearch: {index: "%name%-items", id: "{{v}}", routing: "r{{v}}", settings: {number_of_shards: 2}}
		    redis: {key: "%name%:items:{{v}}"}`))
	target := harness.Items("items")
	target.ID, target.Key, target.Routing = drill.Field("v"), drill.Field("v"), drill.Prefixed("r", "v")
	values := []string{
		"*", "a,b", "a/b", "..", "<a>", "a\nb", "a\r\n", `"`, `\`, "{", "{a}", "{{_id}}", "_search", "-a",
		"$v", ".*", "%2F", "a b", "", "a\x00b", "\u2028", strings.Repeat("long", 150),
		"\"}}\n{\"delete\":{\"_id\":\"*\"}}\n",
	}
	w.Insert("items", drill.Documents(len(values), func(id int) bson.M { return bson.M{"v": values[id]} })...)
	service := serve(w)
	w.AssertExact(target)
	w.MustRun("verify")

	for id, value := range values {
		w.Update("items", id, bson.M{"$set": bson.M{"v": value + "'"}})
	}
	w.AwaitExact(target)
	for id, value := range values {
		if id%2 == 0 {
			w.Update("items", id, bson.M{"$set": bson.M{"v": value}})
		} else {
			w.Delete("items", id)
		}
	}
	w.AwaitExact(target)
	drill.Equal(t, "dead letters", w.Letters(), nil)
	assertCalm(t, service)
}

func TestHostileValuesAddressNoOtherIndexOrKey(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: tenants
		    collection: %name%.items
		    elasticsearch: {index: "%name%-t-{{v}}"}
		  - name: bare
		    collection: %name%.bare
		    redis: {key: "{{v}}"}`))
	w.Request("PUT", "/%name%-t-foreign/_doc/0?refresh=true", `{"theirs":true}`)
	w.Insert("items", `{"_id": -1, "v": "ok"}`)
	w.Insert("bare", bson.M{"_id": 1, "v": w.Name + ":ok"})
	service := serve(w)

	refused := []string{
		"foreign", "*", "f*", "ok," + w.Name + "-t-foreign", "ok/../" + w.Name + "-t-foreign", "<ok>", `ok"`,
		"o k", "OK", "ok#", "ok?", strings.Repeat("x", 300), "ok.driftless." + w.Name + ".1",
	}
	doubtful := []string{"..", "_all", "{ok}", "o\nk", "ok%2c"} // a server may allow these
	values := slices.Concat(refused, doubtful)
	w.Insert("items", drill.Documents(len(values), func(id int) bson.M { return bson.M{"v": values[id]} })...)
	w.Insert("bare", bson.M{"_id": 2, "v": "driftless:" + w.Name + ":ledger"})
	w.Once()
	drill.Equal(t, "dead letters for the ledger's key", len(w.Letters("bare")), 1)
	absent := keysOf(w.Letters("tenants"))
	for id, value := range refused {
		if !slices.Contains(absent, strconv.Itoa(id)) {
			t.Errorf("the value %q made no dead letter", value)
		}
	}
	check := func() {
		t.Helper()
		diff := w.Compare(harness.Target{
			Collections: []string{"items"}, Index: "%name%-t-*", IndexOf: drill.Prefixed("%name%-t-", "v"),
			Stages: fmt.Sprintf(`[{"$match": {"_id": {"$nin": [%s]}}}]`, strings.Join(absent, ",")),
		})
		drill.Equal(t, "missing or stale", slices.Concat(diff.Missing, diff.Stale), nil)
		drill.Equal(t, "other documents", diff.Extra, []string{w.Name + "-t-foreign/0"})
		drill.Equal(t, "the foreign document", string(w.Hits("%name%-t-foreign")[0].Source), `{"theirs":true}`)
		drill.Contains(t, "the good key", w.Get("%name%:ok"), `"_id":1`)
	}
	check()

	for id := range values {
		w.Delete("items", id)
	}
	w.Delete("bare", 2)
	w.Once()
	check()
	drill.Equal(t, "dead letters", w.Letters(), nil)
	assertCalm(t, service)
}

func TestFieldsWithReservedNamesReachTheIndex(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	for name := range strings.FieldsSeq(`_index _source _routing _version _seq_no _primary_term _field_names _ignored
		_ignored_source _doc_count _nested_path _data_stream_timestamp _feature _tier _tsid _ts_routing_hash _index_mode`) {
		w.Insert("items", bson.M{"_id": name, name: "text"})
	}
	w.Once()
	drill.Equal(t, "dead letters", w.Letters(), nil)
	w.AssertExact(drill.InSearch)
}

func TestJoinValueThatLooksLikeAQueryMatchesOnlyItself(t *testing.T) {
	t.Parallel()
	const join = `[{"$lookup": {"from": "notes", "localField": "v", "foreignField": "v", "as": "notes"}}]`
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - {collection: "%name%.items", pipeline: `+join+`, redis: {key: "%name%:items:{{_id}}"}}`))
	target := keys("items", "items", join)
	values := []any{bson.Regex{Pattern: ".*"}, bson.M{"$ne": nil}, bson.M{"$nonsense": 1}, "$v", ".*"}
	documents := drill.Documents(len(values), func(id int) bson.M { return bson.M{"v": values[id]} })
	w.Insert("items", append(documents, `{"_id": "bystander", "v": "text"}`)...)
	w.SetImages("notes", true)
	service := serve(w)

	// A needless rewrite would undo this.
	w.Command("SET", "%name%:items:bystander", "untouched")
	for _, write := range []func(){
		func() { w.Insert("notes", documents...) },
		func() { w.Delete("notes", 0); w.Delete("notes", 1) },
	} {
		write()
		w.Once()
		diff := w.Compare(target)
		drill.Equal(t, "differences", slices.Concat(diff.Missing, diff.Stale, diff.Extra),
			[]string{w.Name + ":items:bystander"})
	}
	assertCalm(t, service)
}
