package faults

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

type counts struct{ Missing, Stale, Extra, Duplicates, Repaired int }

type sample struct {
	Kind, Key   string
	IDs, Fields []string
	Collections []string
}

type verification struct {
	counts
	Mapping, Sink, Skipped string
	Checked                int
	Samples                []sample
	Unreachable            []string
	NotCompared            []struct {
		Fields []string
		Reason string
	} `json:"not_compared"`
	DeadLetters       int            `json:"dead_letters"`
	RecentDeadLetters []drill.Letter `json:"recent_dead_letters"`
}

type report struct {
	harness.Result
	targets map[string]verification // by "mapping/sink"
}

// verify runs the command, and fails the test unless it exits with the code and finds just these differences.
func verify(t *testing.T, w drill.World, code int, want map[string]counts, args ...string) report {
	t.Helper()
	var printed struct{ Targets []verification }
	r := report{w.RunJSON(&printed, append([]string{"verify"}, args...)...), map[string]verification{}}
	found := map[string]counts{}
	for _, target := range printed.Targets {
		name := target.Mapping + "/" + target.Sink
		r.targets[name] = target
		if target.counts != (counts{}) {
			found[name] = target.counts
		}
	}
	drill.Equal(t, "differences", found, want)
	drill.Equal(t, "exit status", r.Code, code)
	return r
}

func repaired(found map[string]counts) map[string]counts {
	all := map[string]counts{}
	for name, c := range found {
		c.Repaired = c.Missing + c.Stale + c.Extra
		all[name] = c
	}
	return all
}

func TestVerifyNamesHandMadeDifferencesAndRepairMendsThem(t *testing.T) {
	t.Parallel()
	for name, serving := range map[string]bool{"beside a service": true, "alone": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.BothSinks)
			w.Insert("items", `{"_id": 1}`, `{"_id": 2, "same": 1.5, "sub": {"n": 2, "same": [1]}}`,
				`{"_id": 3}`, `{"_id": 4}`)
			service := w.Serve(2)
			ledger := w.Expand("driftless:%name%:ledger")
			record := w.Redis.HGet(t.Context(), ledger, w.Expand("%name%:items:4")).Val()
			w.Delete("items", 4)
			w.AwaitExact(drill.InBoth)
			if !serving {
				service.Stop()
			}
			w.Request("DELETE", "/%name%-items/_doc/1", "")
			w.Request("PUT", "/%name%-items/_doc/2", `{"same": 1.5, "sub": {"n": -2, "same": [1]}}`)
			w.Request("PUT", "/%name%-items/_doc/4", `{}`)
			w.Command("DEL", "%name%:items:1")
			w.Command("SET", "%name%:items:2", `{"_id":2,"same":1.5,"sub":{"n":-2,"same":[1]}}`)
			// A key is ours only by its record in the ledger, so that comes back with it.
			w.Command("SET", "%name%:items:4", `{"_id":4}`)
			w.Command("HSET", ledger, "%name%:items:4", record)
			w.Command("SET", "%name%:items:foreign", "theirs")
			target := drill.InBoth
			target.Foreign = func(key string) bool { return strings.HasSuffix(key, ":foreign") }
			damage := w.Compare(target).Err().Error()

			each := counts{Missing: 1, Stale: 1, Extra: 1}
			want := map[string]counts{"items/elasticsearch": each, "items/redis": each}
			r := verify(t, w, 3, want)
			prefixes := map[string]string{"items/elasticsearch": "", "items/redis": w.Expand("%name%:items:")}
			items := []string{w.Name + ".items"}
			for name, prefix := range prefixes {
				samples := r.targets[name].Samples
				slices.SortFunc(samples, func(a, b sample) int { return strings.Compare(a.Key, b.Key) })
				drill.Equal(t, "samples of "+name, samples, []sample{
					{Kind: "missing", Key: prefix + "1", IDs: []string{"1"}, Collections: items},
					{Kind: "stale", Key: prefix + "2", IDs: []string{"2"}, Collections: items, Fields: []string{"sub.n"}},
					{Kind: "extra", Key: prefix + "4"},
				})
				drill.Equal(t, "checked in "+name, r.targets[name].Checked, 3)
			}
			text := w.Fails(3, "verify items --sink redis", "3 places", "--repair").Stdout
			drill.Mentions(t, text, `stale .*:2.*sub\.n`)
			drill.Equal(t, "the targets after a plain verify", fmt.Sprint(w.Compare(target).Err()), damage)

			drill.Snapshots(t, verify(t, w, 0, repaired(want), "--repair").Stderr)
			w.AssertExact(target)
			drill.Equal(t, "the foreign key", w.Get("%name%:items:foreign"), "theirs")
			drill.Snapshots(t, service.Log(), "first_snapshot", "first_snapshot")
		})
	}
}

func TestVerifyAndRepairCoverEveryKindOfMapping(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		source:
		  enable_images: true
		mappings:
		  - name: filtered
		    collection: %name%.items
		    filter: {n: {$gt: 1}}
		    elasticsearch: {index: "%name%-filtered"}
		    redis: {key: "%name%:filtered:{{sku}}"}
		  - name: joined
		    collection: %name%.items
		    pipeline: [{$lookup: {from: brands, localField: brand, foreignField: _id, as: brand}}]
		    redis: {key: "%name%:joined:{{_id}}"}
		  - name: templated
		    collection: %name%.items
		    elasticsearch: {index: "%name%-by-{{brand}}", id: "{{sku}}"}
		  - name: routed
		    collection: %name%.items
		    elasticsearch: {index: "%name%-routed", routing: "{{brand}}", settings: {number_of_shards: 2}}
		  - name: hash
		    collection: %name%.items
		    redis: {key: "%name%:hash:{{_id}}", type: hash}
		  - name: ttl
		    collection: %name%.items
		    redis: {key: "%name%:ttl:{{_id}}", ttl: 1h}
		  - name: invalidated
		    collection: %name%.items
		    redis: {key: "%name%:cache:{{_id}}", mode: invalidate}`)
	w.Insert("brands", `{"_id": "a", "title": "A"}`, `{"_id": "b", "title": "B"}`)
	w.Insert("items", `{"_id": 1, "n": 1, "sku": "x", "brand": "a"}`, `{"_id": 2, "n": 2, "sku": "y", "brand": "a"}`,
		`{"_id": 3, "n": 3, "sku": "z", "brand": "b"}`)
	service := w.Serve(8)
	w.Command("SET", "%name%:cache:1", "the application's")
	clean := verify(t, w, 0, nil)
	drill.Mentions(t, clean.targets["invalidated/redis"].Skipped, "invalidate")
	drill.Equal(t, "checked behind the filter", clean.targets["filtered/redis"].Checked, 2)

	const first = `{"n": 1, "sku": "x", "brand": "a"}`
	w.Request("PUT", "/%name%-filtered/_doc/1", first)
	w.Command("DEL", "%name%:filtered:y")
	w.Command("SET", "%name%:joined:1", strings.Replace(w.Get("%name%:joined:1"), `"A"`, `"old"`, 1))
	w.Command("SET", "%name%:joined:2", "not JSON")
	w.Request("DELETE", "/%name%-by-a/_doc/x", "")
	w.Request("PUT", "/%name%-by-b/_doc/x", first)
	w.Request("PUT", "/%name%-routed/_doc/1?routing="+otherShard(t, w, "%name%-routed", "a"), first)
	w.Request("DELETE", "/%name%-routed/_doc/3?routing=b", "")
	w.Command("HSET", "%name%:hash:1", "added", "1")
	w.Command("HDEL", "%name%:hash:2", "n")
	w.Command("SET", "%name%:hash:3", "another type")
	w.Command("DEL", "%name%:ttl:1")
	w.Command("SET", "%name%:ttl:2", "{}")
	want := map[string]counts{
		"filtered/elasticsearch":  {Extra: 1},
		"filtered/redis":          {Missing: 1},
		"joined/redis":            {Stale: 2},
		"templated/elasticsearch": {Missing: 1, Extra: 1},
		"routed/elasticsearch":    {Missing: 1, Extra: 1},
		"hash/redis":              {Stale: 3},
		"ttl/redis":               {Stale: 1},
	}
	verify(t, w, 0, repaired(want), "--repair")

	items := []string{"items"}
	w.AssertExact(
		harness.Target{
			Collections: items, Stages: `[{"$match": {"n": {"$gt": 1}}}]`,
			Index: "%name%-filtered", KeyPrefix: "%name%:filtered:", Key: drill.Field("sku"),
		},
		harness.Target{
			Collections: items, KeyPrefix: "%name%:joined:",
			Stages: `[{"$lookup": {"from": "brands", "localField": "brand", "foreignField": "_id", "as": "brand"}}]`,
		},
		harness.Target{
			Collections: items, Index: "%name%-by-*", ID: drill.Field("sku"),
			IndexOf: func(d harness.Doc) string { return "%name%-by-" + d.Text("brand") },
		},
		harness.Target{Collections: items, Index: "%name%-routed", Routing: drill.Field("brand")},
		harness.Target{Collections: items, KeyPrefix: "%name%:hash:", Hash: true},
		harness.Target{Collections: items, KeyPrefix: "%name%:ttl:", Stages: `[{"$match": {"_id": {"$ne": 1}}}]`},
	)
	drill.Equal(t, "the repaired key expires", w.Redis.TTL(t.Context(), w.Expand("%name%:ttl:2")).Val() > 0, true)
	drill.Equal(t, "the application's key", w.Get("%name%:cache:1"), "the application's")
	drill.Equal(t, "snapshots", len(service.LogLines("snapshot started")), 8)
}

// otherShard returns a routing value that leads to another shard than the given one.
func otherShard(t *testing.T, w drill.World, index, routing string) string {
	t.Helper()
	shard := func(routing string) string {
		reply := w.Request("GET", "/"+index+"/_search_shards?routing="+routing, "")
		return regexp.MustCompile(`"shard":\d+`).FindString(reply)
	}
	for i := range 64 {
		if other := strconv.Itoa(i); shard(other) != shard(routing) {
			return other
		}
	}
	t.Fatalf("%s has one shard", index)
	return ""
}

func TestVerifyRaisesNoFalseAlarmUnderLiveWrites(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks+`
  - name: active
    collection: %name%.items
    filter: {active: true}
    elasticsearch: {index: "%name%-active", id: "{{sku}}"}
    redis: {key: "%name%:active:{{sku}}"}`)
	w.SetImages("items", true)
	w.Insert("items", drill.Products(30)...)
	service := w.Serve(4)
	steps, stop := w.Churn("items", 2, 20)
	w.Until("the writes are under way", func() bool { return steps.Load() > 20 })
	verify(t, w, 0, nil)

	// Real damage is still told from the noise.
	w.Request("DELETE", "/%name%-active/_doc/25-0", "")
	w.Command("SET", "%name%:items:26", "{}")
	damage := map[string]counts{"active/elasticsearch": {Missing: 1}, "items/redis": {Stale: 1}}
	verify(t, w, 0, repaired(damage), "--repair")
	stop()
	w.AwaitExact(drill.InBoth, harness.Target{
		Collections: []string{"items"}, Stages: `[{"$match": {"active": true}}]`,
		Index: "%name%-active", ID: drill.Field("sku"), KeyPrefix: "%name%:active:", Key: drill.Field("sku"),
	})
	drill.Equal(t, "snapshots", len(service.LogLines("snapshot started")), 4)
}

func TestVerifyAllowsForIgnoredAndExcludedFieldsOnly(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    elasticsearch:
		      index: "%name%-items"
		      verify_ignore: [added, sub.changed]
		      mappings: {_source: {excludes: [secret, "sub.hid*"]}}`)
	for id := range 2 {
		w.Insert("items", fmt.Sprintf(`{"_id": %d, "secret": 1, "sub": {"n": 1, "changed": 1, "hidden": 1}}`, id))
	}
	w.Insert("items", `{"_id": 2, "sub": {"hidden": 1}}`, `{"_id": 3, "sub": [{"hidden": 1}, {"n": 1, "hidden": 2}]}`)
	w.Fails(1, "verify", "not been published")
	w.Once()
	w.Request("PUT", "/%name%-items/_doc/0", `{"added": [1], "sub": {"changed": 2, "n": 1}}`)
	verify(t, w, 0, nil)
	w.Request("PUT", "/%name%-items/_doc/1", `{"added": [1], "sub": {"changed": 2, "n": 2}}`)
	r := verify(t, w, 3, map[string]counts{"items/elasticsearch": {Stale: 1}})
	drill.Equal(t, "fields", r.targets["items/elasticsearch"].Samples[0].Fields, []string{"sub.n"})
}

func TestRepairDoesNotClaimToBeatAVersionFromTheFuture(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Serve(1)
	for _, id := range []string{"1", "9"} {
		w.Request("PUT", "/%name%-items/_doc/"+id+"?version_type=external&version=9000000000000000000", `{"n": -1}`)
	}
	w.Request("DELETE", "/%name%-items/_doc/2", "")
	verify(t, w, 3, map[string]counts{"items/elasticsearch": {Missing: 1, Stale: 1, Extra: 1}})
	partly := map[string]counts{"items/elasticsearch": {Missing: 1, Stale: 1, Extra: 1, Repaired: 1}}
	r := verify(t, w, 3, partly, "--repair")
	drill.Mentions(t, r.Stderr, "re-snapshot is needed")
	w.MustRun("resnapshot")
	w.AssertExact(drill.InSearch)
}

func TestRepairNeverUndoesANewerWrite(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.Insert("items", drill.Numbered(1, 2)...)
	proxy := w.ProxySearch()
	w.Serve(1)
	w.Request("PUT", "/%name%-items/_doc/1", `{"n": -1}`)
	w.Request("DELETE", "/%name%-items/_doc/2", "")
	w.Request("PUT", "/%name%-items/_doc/3", `{"n": -3}`)
	late := holdWrites(w, proxy, "1", "2", "3")
	repair := w.Start("verify", "--repair")
	late.await()
	w.Update("items", 1, `{"$set": {"n": 10}}`)
	w.Delete("items", 2)
	w.Insert("items", `{"_id": 3, "n": 30}`)
	late.release()
	drill.Equal(t, "exit status", repair.Wait().Code, 0)
	w.Once()
	w.AssertExact(drill.InSearch)
	late.repeat()
	w.AssertExact(drill.InSearch)
}
