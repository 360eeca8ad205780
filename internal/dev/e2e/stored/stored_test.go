package stored

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

var update = flag.Bool("update", false, "add a fixture for today's formats, unless there is one")

// config is that of every fixture. It uses each key that a definition stores, but ingest_pipeline.
const config = `
source:
  enable_images: true
mappings:
  - name: items
    collection: %name%.items
    exclude: [secret]
    on_drop: keep
    elasticsearch:
      index: "%name%-items"
      settings: {number_of_shards: 1, refresh_interval: 2s}
      mappings: {properties: {n: {type: long}}}
      verify_ignore: [added]
    redis: {key: "%name%:items:{{_id}}"}
  - name: shaped
    collection: %name%.items
    unique_ids: true
    filter: {active: true}
    pipeline:
      - $lookup: {from: brands, localField: brand, foreignField: _id, as: brand}
    include: [sku, brand.name]
    rename: {sku: code}
    elasticsearch: {index: "%name%-t-{{tenant | lower}}", id: "{{sku}}", routing: "{{tenant}}", max_indexes: 9}
    redis: {key: "%name%:skus:{{sku}}", type: hash, ttl: 24h}
  - name: pages
    collection: %name%.items
    redis: {key: "%name%:pages:{{_id}}", mode: invalidate}
`

const setsConfig = `  - name: tenants
    collection: %name%.items
    redis: {key: "%name%:tenants:{{tenant | each}}", type: set}
  - name: ranks
    collection: %name%.items
    redis: {key: "%name%:ranks:all", type: zset, member: "{{sku}}", score: "{{brand}}"}
  - name: lookup
    collection: %name%.items
    redis: {key: "%name%:lookup:{{sku}}", value: "{{_id}}", expire_at: "{{ends}}"}
`

func (a about) config() string {
	if a.HasSets {
		return config + setsConfig
	}
	return config
}

func (a about) targets() []harness.Target {
	if !a.HasSets {
		return targets()
	}
	items, sku := []string{"items"}, drill.Field("sku")
	return append(targets(), []harness.Target{
		{Collections: items, KeyPrefix: "%name%:tenants:", Sets: func(d harness.Doc) []string { return []string{d.Text("tenant")} }},
		{Collections: items, KeyPrefix: "%name%:ranks:", Sets: func(harness.Doc) []string { return []string{"all"} }, Member: sku, Score: drill.Field("brand")},
		{Collections: items, KeyPrefix: "%name%:lookup:", Key: sku, Value: drill.Field("_id"), ExpireAt: "ends"},
	}...)
}

// targets is what config should put in the sinks.
func targets() []harness.Target {
	indexed, cached := drill.InSearch, drill.InRedis
	indexed.Stages = `[{"$match": {"n": {"$type": "number"}}}, {"$unset": "secret"}]`
	cached.Stages = `[{"$unset": "secret"}]`
	return []harness.Target{indexed, cached, {
		Collections: []string{"items"},
		Stages: `[{"$match": {"active": true}},
			{"$lookup": {"from": "brands", "localField": "brand", "foreignField": "_id", "as": "brand"}},
			{"$project": {"code": "$sku", "brand.name": 1}}]`,
		Index: "%name%-t-*", ID: drill.Field("sku"), Routing: drill.Field("tenant"),
		IndexOf:   func(d harness.Doc) string { return "%name%-t-" + strings.ToLower(d.Text("tenant")) },
		KeyPrefix: "%name%:skus:", Key: drill.Field("sku"), Hash: true,
	}}
}

func item(id, tenant string, n any) bson.M {
	return bson.M{"_id": id, "sku": "sku-" + id, "tenant": tenant, "n": n, "active": true, "brand": 1, "secret": 1}
}

func TestTodaysFormatsHaveAFixture(t *testing.T) {
	t.Parallel()
	w := drill.New(t, config)
	w.Insert("brands", `{"_id": 1, "name": "first"}`)
	w.Insert("items", item("quiet", "A", 1), item("changes", "A", 2), item("goes", "B", 3), item("gone", "B", 4))
	w.Once()
	w.MustRun("resnapshot", "items")
	w.Insert("items", item("refused", "B", "text"))
	w.Delete("items", "gone")
	drill.Mentions(t, w.Once().Stdout, `\b1 dead letter\b`)
	w.AssertExact(targets()...)

	drill.Equal(t, "formats with nothing set aside", capture(t, w).formats(t), "state1-search1-redis1")

	w.MustRun("pause", "items", "--sink", "redis")
	w.Update("items", "quiet", `{"$set": {"n": 7}}`)
	w.Once()
	drill.Equal(t, "formats with no set", capture(t, w).formats(t), "state2-search1-redis1")

	w.Config(config + setsConfig)
	w.Once()
	f := capture(t, w)
	f.About.HasSets = true
	dir := filepath.Join("testdata", f.formats(t))
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && *update {
		f.save(t, dir)
	} else if err != nil {
		t.Fatalf("%v: add the fixture with -update", err)
	}
}

func eachFixture(t *testing.T, test func(*testing.T, drill.World, *fixture)) {
	t.Helper()
	dirs, err := os.ReadDir("testdata")
	if len(dirs) == 0 {
		t.Fatalf("there is no fixture: %v", err)
	}
	for _, dir := range dirs {
		t.Run(dir.Name(), func(t *testing.T) {
			t.Parallel()
			w, f := restore(t, filepath.Join("testdata", dir.Name()))
			test(t, w, f)
		})
	}
}

func resume(t *testing.T, w drill.World, f *fixture) {
	t.Helper()
	for _, target := range f.About.Targets {
		if target.Phase == "paused" {
			drill.Snapshots(t, w.MustRun("resume", target.Mapping).Stderr)
		}
	}
}

// change makes writes that only a deployment which knows the stored documents and keys as its own gets right.
func change(w drill.World) {
	w.Update("items", "changes", `{"$set": {"n": 0, "sku": "other", "tenant": "C"}}`)
	w.Delete("items", "goes")
	w.Update("items", "refused", `{"$set": {"n": 5}}`)
}

func TestFixtureGoesOnWithoutARebuild(t *testing.T) {
	t.Parallel()
	eachFixture(t, func(t *testing.T, w drill.World, f *fixture) {
		drill.Equal(t, "targets", w.Status(), f.About.Targets)
		drill.Equal(t, "dead letters", undated(w.Letters()), undated(f.About.DeadLetters))
		drill.Mentions(t, w.MustRun("check").Stdout, "starts no snapshot")
		resume(t, w, f)
		w.MustRun("verify")

		change(w)
		w.Update("brands", 1, `{"$set": {"name": "second"}}`)
		drill.Snapshots(t, w.Once().Stderr)
		w.AssertExact(f.About.targets()...)
		drill.Equal(t, "dead letters once the document is mended", w.Letters(), nil)
		for name, target := range w.Status() {
			want := f.About.Targets[name]
			want.DeadLetters, want.Phase, want.Jobs = 0, "tailing", nil
			drill.Equal(t, name, target, want)
		}
	})
}

func undated(letters []drill.Letter) []drill.Letter {
	for i := range letters {
		letters[i].At = ""
	}
	return letters
}

// No tail of the new layout sees the changes, so what they leave behind goes only if the sweep takes it for its own.
func TestFixtureIsRebuiltAndSweptWithThreePartitions(t *testing.T) {
	t.Parallel()
	eachFixture(t, func(t *testing.T, w drill.World, f *fixture) {
		resume(t, w, f)
		change(w)
		w.Config(f.About.config() + "partitions: 3")
		log := w.MustRun("run", "--once", "--partition", "0").Stderr
		drill.Snapshots(t, log, slices.Repeat([]string{"partitions_changed"}, len(f.About.Targets))...)
		w.AssertExact(f.About.targets()...)
		drill.Equal(t, "dead letters", w.Letters(), nil)
		stored := slices.DeleteFunc(w.Indexes(), func(name string) bool { return f.Search[name].UUID == "" })
		drill.Equal(t, "stored indexes that are left", stored, []string{controlIndex(w.Name)})
	})
}

// The state's documents have their own test of this, among those of the main job.
func TestSinkOfANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const marker = `"_meta": {"driftless": {"format": 3}}`
	for name, c := range map[string]struct {
		config string
		raise  func(drill.World)
	}{
		"index": {drill.Search, func(w drill.World) {
			w.Request("PUT", "/"+w.Physical("%name%-items")+"/_mapping", "{"+marker+"}")
		}},
		"control index": {drill.Search, func(w drill.World) {
			w.Request("PUT", "/"+controlIndex(w.Name)+"/_mapping", `{"enabled": false, `+marker+"}")
		}},
		"ledger": {drill.Redis, func(w drill.World) { w.Command("HSET", ledgerKey(w.Name), "driftless:format", "3") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, c.config)
			w.Insert("items", drill.Numbered(1, 2)...)
			w.Once()
			c.raise(w)
			w.Delete("items", 1)
			search, redis := captureSearch(t, w), captureRedis(t, w)
			for _, command := range []string{"run --once", "resnapshot --take-over"} {
				w.Fails(1, command+" --give-up-after 3s", `format "?3`, "upgrade")
			}
			drill.Equal(t, "indexes", captureSearch(t, w), search)
			drill.Equal(t, "keys", captureRedis(t, w), redis)
		})
	}
}
