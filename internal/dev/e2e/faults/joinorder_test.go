package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// joinedWorld has parents that join six of twenty tags each, in the search sink, as Redis strings and as hashes.
func joinedWorld(t *testing.T, parents int, shape string) drill.World {
	w := drill.New(t, `
		source:
		  enable_images: true
		mappings:
		  - name: items
		    collection: %name%.items
		    elasticsearch: {index: "%name%-items"}
		    redis: {key: "%name%:items:{{_id}}"}`+shape+`
		  - name: hash
		    collection: %name%.items
		    redis: {key: "%name%:hash:{{_id}}", type: hash}`+shape)
	w.Insert("owners", drill.Numbered(0, 4)...)
	w.Insert("tags", drill.Documents(20, func(id int) bson.M {
		return bson.M{
			"name": fmt.Sprint("tag", id), "rank": id / 2, "rare": id%5 == 1, "steps": bson.A{1, 2, 3},
			"owners": bson.A{id % 5, (id + 1) % 5, (id + 3) % 5},
		}
	})...)
	w.Insert("items", drill.Documents(parents, func(id int) bson.M {
		return bson.M{"tags": bson.A{id % 20, (id + 1) % 20, (id + 2) % 20, (id + 3) % 20, (id + 7) % 20, (id + 12) % 20}}
	})...)
	_, err := w.Collection("items").Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"tags": 1}})
	testenv.Must(t, err)
	w.Once()
	return w
}

type body = map[string]any

// edit changes one parent by hand in all three targets.
func edit(t *testing.T, w drill.World, id int, change func(body)) {
	t.Helper()
	key := w.Expand(fmt.Sprint("%name%:items:", id))
	var document body
	testenv.Must(t, json.Unmarshal([]byte(w.Get(key)), &document))
	change(document)
	encode := func(value any) string {
		if text, ok := value.(string); ok {
			return text
		}
		text, err := json.Marshal(value)
		testenv.Must(t, err)
		return string(text)
	}
	w.Command("SET", key, encode(document))
	for field, value := range document {
		w.Command("HSET", fmt.Sprint("%name%:hash:", id), field, encode(value))
	}
	delete(document, "_id")
	w.Request("PUT", fmt.Sprint("/%name%-items/_doc/", id), encode(document))
}

func staleInAll(count int) map[string]counts {
	return map[string]counts{"items/elasticsearch": {Stale: count}, "items/redis": {Stale: count}, "hash/redis": {Stale: count}}
}

func wantFields(t *testing.T, r report, want ...string) {
	t.Helper()
	for name, target := range r.targets {
		var fields []string
		for _, sample := range target.Samples {
			fields = append(fields, sample.Fields...)
		}
		slices.Sort(fields)
		drill.Equal(t, "fields in "+name, fields, want)
	}
}

func TestVerifyTakesJoinedDocumentsInAnyOrder(t *testing.T) {
	t.Parallel()
	w := joinedWorld(t, 300, `
		    pipeline: [{$lookup: {from: tags, localField: tags, foreignField: _id, as: joined}}]`)
	for name, target := range verify(t, w, 0, nil).targets {
		drill.Equal(t, "not compared in "+name, target.NotCompared, nil)
	}
	joined := func(b body) []any { return b["joined"].([]any) }
	edit(t, w, 1, func(b body) { slices.Reverse(joined(b)) })
	edit(t, w, 2, func(b body) { slices.Reverse(b["tags"].([]any)) })
	edit(t, w, 3, func(b body) { slices.Reverse(joined(b)[2].(body)["steps"].([]any)) })
	edit(t, w, 4, func(b body) { joined(b)[4].(body)["name"] = "old" })
	edit(t, w, 5, func(b body) { b["joined"] = joined(b)[1:] })
	wantFields(t, verify(t, w, 3, staleInAll(4)), "joined", "joined.name", "joined.steps", "tags")
	verify(t, w, 0, repaired(staleInAll(4)), "--repair")
}

func TestVerifyFollowsAnOpenOrderThroughTheMapping(t *testing.T) {
	t.Parallel()
	w := joinedWorld(t, 20, `
		    rename: {nested: deep.er}
		    pipeline:
		      - $lookup:
		          {from: tags, localField: tags, foreignField: _id, as: nested, pipeline: [
		            {$lookup: {from: owners, localField: owners, foreignField: _id, as: owners}}]}
		      - $lookup:
		          {from: tags, localField: tags, foreignField: _id, as: groups, pipeline: [
		            {$group: {_id: $rare, all: {$push: $name}, ranks: {$addToSet: $rank}}}]}
		      - $set:
		          names: {$map: {input: $nested, in: {$toUpper: $$this.name}}}
		          flags: $nested.rare
		          union: {$setUnion: [$tags, [100]]}`)
	var reverseAll func(any)
	reverseAll = func(value any) {
		switch v := value.(type) {
		case []any:
			slices.Reverse(v)
			for _, item := range v {
				reverseAll(item)
			}
		case body:
			for key, inner := range v {
				if key != "steps" && key != "tags" {
					reverseAll(inner)
				}
			}
		}
	}
	for id := range 20 {
		edit(t, w, id, func(b body) {
			reverseAll(b)
			flags := b["flags"].([]any)
			b["flags"] = append(flags[1:], flags[0])
		})
	}
	for name, target := range verify(t, w, 0, nil).targets {
		drill.Equal(t, "not compared in "+name, target.NotCompared, nil)
	}
	edit(t, w, 1, func(b body) { b["names"].([]any)[0] = "OLD" })
	edit(t, w, 2, func(b body) { b["deep"].(body)["er"].([]any)[0].(body)["owners"].([]any)[1].(body)["n"] = -1 })
	edit(t, w, 3, func(b body) { b["flags"].([]any)[0] = b["flags"].([]any)[0] == false })
	wantFields(t, verify(t, w, 3, staleInAll(3)), "deep.er.owners.n", "flags", "names")
}

func TestVerifyRequiresTheOrderOfASortButNotOfItsTies(t *testing.T) {
	t.Parallel()
	w := joinedWorld(t, 20, `
		    pipeline:
		      - $lookup:
		          {from: tags, localField: tags, foreignField: _id, as: sorted, pipeline: [
		            {$sort: {rank: 1}}, {$project: {_id: 0, name: 1}}]}
		      - $lookup: {from: tags, localField: tags, foreignField: _id, as: any}
		      - $set: {any: {$first: $any.name}}`)
	swap := func(i, j int) func(body) {
		return func(b body) {
			sorted := b["sorted"].([]any)
			sorted[i], sorted[j] = sorted[j], sorted[i]
		}
	}
	// The tags of parent 0 have the ranks 0, 0, 1, 1, 3 and 6, and those of parent 2 have 1, 1, 2, 2, 4 and 7.
	edit(t, w, 0, swap(2, 3))
	edit(t, w, 2, swap(1, 2))
	edit(t, w, 4, func(b body) { b["any"] = "old" })
	r := verify(t, w, 3, staleInAll(1))
	for name, target := range r.targets {
		drill.Equal(t, "the stale parent in "+name, target.Samples[0].IDs, []string{"2"})
		drill.Equal(t, "not compared in "+name, target.NotCompared[0].Fields, []string{"any"})
		drill.Mentions(t, target.NotCompared[0].Reason, `\$sort`)
	}
}

func TestVerifyTakesNoLiveChangeForAnOpenOrder(t *testing.T) {
	t.Parallel()
	w := joinedWorld(t, 20, `
		    pipeline: [{$lookup: {from: tags, localField: tags, foreignField: _id, as: joined}}]`)
	w.Serve(0)
	steps, stop := w.Repeat(func(ctx context.Context) error {
		_, err := w.Collection("tags").UpdateByID(ctx, 0, bson.M{"$inc": bson.M{"rank": 1}})
		return err
	})
	w.Until("the writes are under way", func() bool { return steps.Load() > 20 })
	for name, target := range verify(t, w, 0, nil).targets {
		drill.Equal(t, "not compared in "+name, target.NotCompared, nil)
	}
	stop()
}
