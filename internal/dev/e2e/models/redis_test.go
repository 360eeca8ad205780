package models

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const setsConfig = `
source:
  enable_images: true
mappings:
  - name: tags
    collection: %name%.items
    redis: {key: "%name%:tag:{{tags | each}}", type: set}
  - name: top
    collection: %name%.items
    redis: {key: "%name%:top:{{category}}", type: zset, score: "{{sales}}"}
  - name: offers
    collection: %name%.items
    redis: {key: "%name%:offer:{{code}}", value: "{{_id}}", expire_at: "{{ends}}"}
`

func setTargets() []harness.Target {
	items := []string{"items"}
	return []harness.Target{
		{Collections: items, KeyPrefix: "%name%:tag:", Sets: func(d harness.Doc) []string { return d.Items("tags") }},
		{Collections: items, KeyPrefix: "%name%:top:", Sets: func(d harness.Doc) []string { return []string{d.Text("category")} }, Score: drill.Field("sales")},
		{Collections: items, KeyPrefix: "%name%:offer:", Key: drill.Field("code"), Value: drill.Field("_id"), ExpireAt: "ends"},
	}
}

func TestSetsAndLookupsKeepTheWholePromise(t *testing.T) {
	t.Parallel()
	w := drill.New(t, setsConfig)
	w.Insert("items",
		`{"_id": 1, "tags": ["red", "new"], "category": "tea", "sales": 5, "code": "A", "ends": {"$date": "2200-01-01T00:00:00Z"}}`,
		`{"_id": 2, "tags": ["red"], "category": "tea", "sales": 2.5, "code": "B", "ends": {"$date": "2001-01-01T00:00:00Z"}}`,
		`{"_id": 3, "category": "pots", "sales": 0, "code": "C"}`)
	w.Serve(3)
	w.AwaitExact(setTargets()...)
	w.MustRun("check")
	drill.Mentions(t, w.MustRun("preview", "tags", "--id", "1").Stdout, `1 in \S+:tag:red, \S+:tag:new\n`)
	drill.Mentions(t, w.MustRun("preview", "offers", "--id", "1").Stdout, `:offer:A until 2200-01-01T00:00:00Z\n"1"`)
	drill.Mentions(t, w.MustRun("explain", "offers", "--id", "2").Stdout, "in_sync: it is absent, as it expired at 2001")
	drill.Mentions(t, w.MustRun("explain", "tags", "--id", "3").Stdout, "filtered_out: .* has no item")

	w.Update("items", 1, `{"$set": {"tags.0": "blue", "category": "pots", "code": "D"}, "$inc": {"sales": 1}}`)
	w.Update("items", 2, `{"$unset": {"ends": 1, "tags": 1}}`)
	w.Update("items", 3, bson.M{"$push": bson.M{"tags": "new"}, "$set": bson.M{"ends": time.Now().Add(time.Second)}})
	w.Until("an offer has ended", func() bool { return w.Get("%name%:offer:C") == "" })
	w.AwaitExact(setTargets()...)

	w.Command("SADD", "%name%:tag:new", "foreign")
	w.MustRun("verify")
	w.Command("SREM", "%name%:tag:new", "1")
	w.Command("ZADD", "%name%:top:tea", "9", "2")
	w.Command("PERSIST", "%name%:offer:D")
	drill.Mentions(t, w.MustRun("explain", "tags", "--id", "1").Stdout, "differs: the sink lacks it")
	drill.Mentions(t, w.Run("verify", "--repair").Stdout, `missing 1 in \S+:tag:new`, `stale 2 in \S+:top:tea`, `stale \S+:offer:D`)
	w.MustRun("verify")
	w.MustRun("resnapshot")
	diff := w.Compare(setTargets()...)
	drill.Equal(t, "what is left over", append(diff.Extra, append(diff.Missing, diff.Stale...)...), []string{w.Expand("foreign in %name%:tag:new")})
}

func TestAMemberThatOneKeyRefusesStaysADeadLetter(t *testing.T) {
	t.Parallel()
	w := drill.New(t, setsConfig)
	w.Insert("items", `{"_id": 1, "tags": ["a", "taken", "z"], "category": "tea", "sales": 5, "code": "A"}`)
	w.Command("SET", "%name%:tag:taken", "text")
	w.Serve(3)
	drill.Contains(t, "the letter", w.Letters()[0].Reason, "holds a string, not a set")
	w.Command("DEL", "%name%:tag:taken")
	w.AwaitExact(setTargets()...)
	w.Until("the letter is cleared", func() bool { return len(w.Letters()) == 0 })
}

func TestTheTypeJSONSaysWhenItsModuleIsMissing(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `mappings: [{name: items, collection: "%name%.items", redis: {key: "%name%:{{_id}}", type: json}}]`)
	w.Insert("items", `{"_id": 1}`)
	drill.Mentions(t, w.Run("check").Stdout, "does not know JSON.SET")
	w.Fails(1, "run --once", "load its JSON module")
}

func TestAMemberStaysUntilItsLastHolderHasLeft(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
source:
  enable_images: true
mappings:
  - name: brands
    collection: %name%.items
    filter: {hidden: {$ne: true}}
    redis: {key: "%name%:brands", type: set, member: "{{brand}}"}
`)
	w.Insert("items", drill.Documents(3000, func(id int) bson.M { return bson.M{"brand": "acme", "hidden": id > 2 && id < 2500} })...)
	w.Once()
	for _, leaving := range []struct {
		from, until int
		members     string
	}{{0, 2, "[acme]"}, {2, 2500, "[acme]"}, {2500, 3001, "[]"}} {
		_, err := w.Collection("items").DeleteMany(t.Context(), bson.M{"_id": bson.M{"$gte": leaving.from, "$lte": leaving.until}, "hidden": false})
		testenv.Must(t, err)
		w.Once()
		drill.Equal(t, "members", fmt.Sprint(w.Redis.SMembers(t.Context(), w.Expand("%name%:brands")).Val()), leaving.members)
	}
}
