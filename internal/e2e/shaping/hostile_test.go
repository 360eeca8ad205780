package shaping

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
)

func TestHostileValuesStayDataInIdsRoutingAndKeys(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	setConfig(w, `
		source:
		  enable_images: true
		mappings:
		  - collection: %name%.items
		    elasticsearch: {index: "%name%-items", id: "{{v}}", routing: "r{{v}}", settings: {number_of_shards: 2}}
		    redis: {key: "%name%:items:{{v}}"}`)
	target := harness.Items("items")
	target.ID, target.Key, target.Routing = field("v"), field("v"), indexBy("r", "v")
	values := []string{
		"*", "a,b", "a/b", "..", "<a>", "a\nb", "a\r\n", `"`, `\`, "{", "{a}", "{{_id}}", "_search", "-a",
		"$v", ".*", "%2F", "a b", "", "a\x00b", "\u2028", strings.Repeat("long", 150),
		"\"}}\n{\"delete\":{\"_id\":\"*\"}}\n",
	}
	w.Insert("items", numbered(len(values), func(id int) bson.M { return bson.M{"v": values[id]} })...)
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
	equal(t, "dead letters", letters(w), nil)
	assertCalm(t, service)
}

func TestHostileValuesAddressNoOtherIndexOrKey(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	setConfig(w, `
		source:
		  enable_images: true
		mappings:
		  - name: tenants
		    collection: %name%.items
		    elasticsearch: {index: "%name%-t-{{v}}"}
		  - name: bare
		    collection: %name%.bare
		    redis: {key: "{{v}}"}`)
	mustSearch(t, w, "PUT", "/%name%-t-foreign/_doc/0?refresh=true", `{"theirs":true}`)
	w.Insert("items", `{"_id": -1, "v": "ok"}`)
	w.Insert("bare", bson.M{"_id": 1, "v": w.Name + ":ok"})
	service := serve(w)

	refused := []string{
		"foreign", "*", "f*", "ok," + w.Name + "-t-foreign", "ok/../" + w.Name + "-t-foreign", "<ok>", `ok"`,
		"o k", "OK", "ok#", "ok?", strings.Repeat("x", 300), "ok.driftless." + w.Name + ".1",
	}
	doubtful := []string{"..", "_all", "{ok}", "o\nk", "ok%2c"} // a server may allow these
	values := slices.Concat(refused, doubtful)
	w.Insert("items", numbered(len(values), func(id int) bson.M { return bson.M{"v": values[id]} })...)
	w.Insert("bare", bson.M{"_id": 2, "v": "driftless:" + w.Name + ":ledger"})
	catchUp(w)
	equal(t, "dead letters for the ledger's key", len(letters(w, "bare")), 1)
	absent := keysOf(letters(w, "tenants"))
	for id, value := range refused {
		if !slices.Contains(absent, strconv.Itoa(id)) {
			t.Errorf("the value %q made no dead letter", value)
		}
	}
	check := func() {
		t.Helper()
		diff := w.Compare(harness.Target{
			Collections: []string{"items"}, Index: "%name%-t-*", IndexOf: indexBy("%name%-t-", "v"),
			Stages: fmt.Sprintf(`[{"$match": {"_id": {"$nin": [%s]}}}]`, strings.Join(absent, ",")),
		})
		equal(t, "missing or stale", slices.Concat(diff.Missing, diff.Stale), nil)
		equal(t, "other documents", diff.Extra, []string{w.Name + "-t-foreign/0"})
		equal(t, "the foreign document", string(w.Hits("%name%-t-foreign")[0].Source), `{"theirs":true}`)
		contains(t, "the good key", w.Get("%name%:ok"), `"_id":1`)
	}
	check()

	for id := range values {
		w.Delete("items", id)
	}
	w.Delete("bare", 2)
	catchUp(w)
	check()
	equal(t, "dead letters", letters(w), nil)
	assertCalm(t, service)
}

func TestJoinValueThatLooksLikeAQueryMatchesOnlyItself(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	const join = `[{"$lookup": {"from": "notes", "localField": "v", "foreignField": "v", "as": "notes"}}]`
	setConfig(w, `
		source:
		  enable_images: true
		mappings:
		  - {collection: "%name%.items", pipeline: `+join+`, redis: {key: "%name%:items:{{_id}}"}}`)
	target := keys("items", "items", join)
	values := []any{bson.Regex{Pattern: ".*"}, bson.M{"$ne": nil}, bson.M{"$nonsense": 1}, "$v", ".*"}
	documents := numbered(len(values), func(id int) bson.M { return bson.M{"v": values[id]} })
	w.Insert("items", append(documents, `{"_id": "bystander", "v": "text"}`)...)
	w.SetImages("notes", true)
	service := serve(w)

	// A needless rewrite would undo this.
	setKey(t, w, "%name%:items:bystander", "untouched")
	for _, write := range []func(){
		func() { w.Insert("notes", documents...) },
		func() { w.Delete("notes", 0); w.Delete("notes", 1) },
	} {
		write()
		catchUp(w)
		diff := w.Compare(target)
		equal(t, "differences", slices.Concat(diff.Missing, diff.Stale, diff.Extra),
			[]string{w.Name + ":items:bystander"})
	}
	assertCalm(t, service)
}
