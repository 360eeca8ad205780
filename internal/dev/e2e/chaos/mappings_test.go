package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

// partsConfig maps collections that come and go, beside the first of parts, which stays.
const partsConfig = `  - name: parts
    collection: %name%.part_*
    elasticsearch: {index: "%name%-parts", id: "{{$collection}}:{{_id}}"}
    redis: {key: "%name%:parts:{{$collection}}:{{_id}}"}
`

// modelsConfig has the other kinds of target.
const modelsConfig = `  - name: semantic
    collection: %name%.items
    include: [sku, n]
    embed: {using: small, from: sku, to: vector}
    elasticsearch: {index: "%name%-semantic"}
    redis: {key: "%name%:ranks:{{region}}", type: zset, score: "{{n}}"}
  - name: tags
    collection: %name%.items
    redis: {key: "%name%:tags:{{tags | each}}", type: set, member: "{{brand}}"}
  - name: lookup
    collection: %name%.items
    redis: {key: "%name%:lookup:{{_id}}", value: "{{sku}}", expire_at: "{{ends}}"}
`

var parts = []string{"part_kept", "part_a", "part_b", "part_c"}

func targets() []harness.Target {
	key := func(d harness.Doc) string { return d.Collection + ":" + d.Text("_id") }
	items := []string{"items"}
	return append(shop.Targets(), []harness.Target{
		{Collections: parts, Index: "%name%-parts", KeyPrefix: "%name%:parts:", ID: key, Key: key},
		{
			Collections: items, Stages: `[{"$project": {"sku": 1, "n": 1}}]`, Index: "%name%-semantic", Embed: "sku",
			KeyPrefix: "%name%:ranks:", Sets: func(d harness.Doc) []string { return []string{d.Text("region")} }, Score: drill.Field("n"),
		},
		{Collections: items, KeyPrefix: "%name%:tags:", Sets: func(d harness.Doc) []string { return d.Items("tags") }, Member: drill.Field("brand")},
		{Collections: items, KeyPrefix: "%name%:lookup:", Value: drill.Field("sku"), ExpireAt: "ends"},
	}...)
}

// targetCount is the number of pairs of a mapping and a sink.
func targetCount() (count int) {
	for _, target := range targets() {
		count += min(len(target.Index), 1) + min(len(target.KeyPrefix), 1)
	}
	return count
}

func (w *world) failModel(random *rand.Rand) (string, bool) {
	how, before := oneOf(random, "503", "429", "400", "no vectors"), w.model.Calls.Load()
	status, _ := strconv.Atoi(how)
	w.model.Fail(cmp.Or(status, http.StatusOK), `{"data": []}`)
	defer w.model.Intercept(nil)
	w.whileSetAside(random) // its probe has a new text
	w.writer.AwaitWrites(5)
	return how, w.model.Calls.Load() > before
}

func (w *world) moveCollection(random *rand.Rand) (string, bool) {
	ctx, how := w.t.Context(), "renamed"
	from, to := w.Collection(oneOf(random, parts[1:]...)), w.Collection(oneOf(random, parts[1:]...))
	if from.Name() == to.Name() {
		how = "dropped"
	}
	for range 6 {
		id, document := bson.M{"_id": random.IntN(12)}, bson.M{"n": random.Int()}
		w.Eventually(func() error {
			_, err := from.ReplaceOne(ctx, id, document, options.Replace().SetUpsert(true))
			return err
		})
	}
	w.writer.AwaitWrites(random.IntN(5))
	w.Eventually(func() error {
		if err := to.Drop(ctx); err != nil || how == "dropped" {
			return err
		}
		err := w.Mongo.Database("admin").RunCommand(ctx, bson.D{
			{Key: "renameCollection", Value: w.Name + "." + from.Name()}, {Key: "to", Value: w.Name + "." + to.Name()},
		}).Err()
		if refusal, ok := errors.AsType[mongo.CommandError](err); ok && refusal.Name == "NamespaceNotFound" {
			return nil // an earlier try has got through
		}
		return err
	})
	return how, true
}

// whileSetAside has writes come through for another mapping, at times with a new leader.
func (w *world) whileSetAside(random *rand.Rand) {
	if w.writer.AwaitWrites(8); random.IntN(4) == 0 {
		w.kill(random)
	}
	w.shop.AwaitFlow()
}

func (w *world) blockIndex(random *rand.Rand) (string, bool) {
	name := oneOf(random, "skus", "joined", "region-east")
	set := func(blocked bool) {
		w.Eventually(func() error {
			path, body := "/%name%-"+name+".*/_settings?expand_wildcards=all", fmt.Sprintf(`{"blocks.write": %t}`, blocked)
			if status, reply := w.Search("PUT", path, body); status != http.StatusOK {
				return errors.New(reply)
			}
			return nil
		})
	}
	set(true)
	w.whileSetAside(random)
	set(false)
	return name, true
}

func (w *world) pauseMapping(random *rand.Rand) (string, bool) {
	mapping := oneOf(random, shop.Mappings[1:]...)
	run := func(command string) {
		w.Eventually(func() error {
			if result := w.Run(command, mapping); result.Code != 0 {
				return errors.New(result.Stderr)
			}
			return nil
		})
	}
	run("pause")
	w.whileSetAside(random)
	run("resume")
	return mapping, true
}
