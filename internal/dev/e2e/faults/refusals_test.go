package faults

import (
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const longN = `
mappings:
  - name: items
    collection: %name%.items
    elasticsearch: {index: "%name%-items", mappings: {properties: {n: {type: long}}}}
`

func names(letters []drill.Letter) (names []string) {
	for _, letter := range letters {
		names = append(names, letter.Mapping+"/"+letter.Sink+"/"+letter.Key)
	}
	return slices.Sorted(slices.Values(names))
}

func TestRefusedDocumentIsADeadLetterUntilALaterWrite(t *testing.T) {
	t.Parallel()
	w := drill.New(t, longN)
	w.Insert("items", drill.Numbered(4, 5)...)
	service := w.Serve(1)
	w.Insert("items", `{"_id": 1, "n": 1}`, `{"_id": 2, "n": {"x": 1}}`, `{"_id": 3, "n": 2}`)
	w.Update("items", 4, `{"$set": {"n": "text"}}`)
	drill.Mentions(t, w.Once().Stdout, `\b2 dead letters\b`)
	drill.Equal(t, "ids", w.IDs("%name%-items"), []string{"1", "3", "5"})
	letters := w.Letters()
	drill.Equal(t, "dead letters", names(letters), []string{"items/elasticsearch/2", "items/elasticsearch/4"})
	for _, letter := range letters {
		drill.Mentions(t, letter.Reason, `\[n\].*long`)
		drill.Mentions(t, letter.At, `^\d{4}-.*Z$`)
	}
	verify(t, w, 0, nil)

	w.Update("items", 2, `{"$set": {"n": 3}}`)
	w.Delete("items", 4)
	drill.Mentions(t, w.Once().Stdout, `\b0 dead letters\b`)
	w.AssertExact(drill.InSearch)
	drill.Equal(t, "dead letters", w.Letters(), nil)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot")
}

func TestBatchesAreSplitAndOnlyAnOversizedDocumentIsADeadLetter(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    elasticsearch: {index: "%name%-items", mappings: {dynamic: false}}`)
	proxy := w.ProxySearch()
	proxy.LimitBody(1 << 20)
	write := func(first int) {
		var documents []any
		for i := range 11 {
			size := 200_000
			if i == 5 {
				size = 2_000_000
			}
			documents = append(documents, bson.M{"_id": first + i, "text": strings.Repeat("x", size)})
		}
		w.Insert("items", documents...)
	}
	write(100)
	w.Once()
	write(200)
	drill.Snapshots(t, w.Once().Stderr)
	small := drill.InSearch
	small.Stages = `[{"$match": {"_id": {"$nin": [105, 205]}}}]`
	w.AssertExact(small)
	letters := w.Letters()
	drill.Equal(t, "dead letters", names(letters), []string{"items/elasticsearch/105", "items/elasticsearch/205"})
	drill.Mentions(t, letters[0].Reason, "(?i)large|413")

	proxy.LimitBody(0)
	drill.Mentions(t, w.MustRun("dead-letters", "retry").Stdout, "Retried 2 dead letters; 0 left")
	w.AssertExact(drill.InSearch)
}

func TestDeadLettersAreListedAndRetriedByMappingAndSink(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: a
		    collection: %name%.items
		    elasticsearch: {index: "%name%-a", mappings: {dynamic: strict}}
		    redis: {key: "%name%:a:{{_id}}:{{absent}}"}
		  - name: b
		    collection: %name%.items
		    elasticsearch: {index: "%name%-b", mappings: {dynamic: strict}}`)
	w.SetImages("items", true)
	w.Insert("items", `{"_id": 1, "n": 1}`)
	service := w.Serve(3)
	for filter, want := range map[string][]string{
		"":                       {"a/elasticsearch/1", "a/redis/1", "b/elasticsearch/1"},
		"a":                      {"a/elasticsearch/1", "a/redis/1"},
		"--sink redis":           {"a/redis/1"},
		"b --sink elasticsearch": {"b/elasticsearch/1"},
	} {
		drill.Equal(t, "list "+filter, names(w.Letters(strings.Fields(filter)...)), want)
	}
	w.Fails(2, "dead-letters list c", `"c"`)
	retry := func(filter string, retried, remaining int) {
		t.Helper()
		var got map[string]int
		result := w.RunJSON(&got, strings.Fields("dead-letters retry "+filter)...)
		drill.Equal(t, "retry "+filter, got, map[string]int{"retried": retried, "remaining": remaining})
		drill.Equal(t, "exit status", result.Code, 0)
	}
	retry("", 3, 3)

	w.Request("PUT", "/%name%-a,%name%-b/_mapping", `{"properties": {"n": {"type": "long"}}}`)
	retry("a --sink elasticsearch", 1, 0)
	drill.Equal(t, "left", names(w.Letters()), []string{"a/redis/1", "b/elasticsearch/1"})
	drill.Equal(t, "ids in b", w.IDs("%name%-b"), nil)
	service.Stop()
	retry("b", 1, 0)
	items := []string{"items"}
	w.AssertExact(harness.Target{Collections: items, Index: "%name%-a"},
		harness.Target{Collections: items, Index: "%name%-b"})
}

func TestManyRefusedDocumentsMakeFewLogLines(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - collection: %name%.items
		    redis: {key: "%name%:items:{{sku}}"}`)
	w.SetImages("items", true)
	w.Insert("items", drill.Numbered(1, 2100)...)
	service := w.Serve(1)
	for id := 3000; id < 3040; id++ {
		w.Insert("items", bson.M{"_id": id})
	}
	w.Insert("items", `{"_id": 0, "sku": "good"}`)
	drill.Mentions(t, w.Once().Stdout, `\b2140 dead letters\b`)
	drill.Equal(t, "keys", w.Keys("%name%:"), []string{w.Expand("%name%:items:good")})
	drill.Equal(t, "distinct letters", len(slices.Compact(names(w.Letters()))), 2140)
	if lines := service.LogLines("dead letters"); len(lines) == 0 || len(service.LogLines("")) > 20 {
		t.Fatalf("%d lines about dead letters, and %d in all", len(lines), len(service.LogLines("")))
	}
}

func TestBusySearchServerIsWaitedForWhileRedisStaysCurrent(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 10)...)
	proxy := w.ProxySearch()
	service := w.Serve(2)
	proxy.SetHook(func(testenv.SearchRequest) testenv.Fault {
		return testenv.Fault{RejectItem: func(testenv.BulkItem) bool { return true }}
	})
	before := proxy.Bulks()
	w.Insert("items", drill.Numbered(11, 50)...)
	w.Until("the write was tried again", func() bool { return proxy.Bulks() >= before+5 })
	w.Delete("items", 1)
	w.Update("items", 11, `{"$set": {"n": 0}}`)
	w.AwaitExact(drill.InRedis)
	service.AwaitLog("retrying.*(429|rejected)")
	w.Fails(1, "run --once --give-up-after 2s", "gave up", "elasticsearch")
	if tries, lines := proxy.Bulks()-before, len(service.LogLines("retrying")); tries > 100 || lines > 5 {
		t.Fatalf("%d tries and %d log lines", tries, lines)
	}

	proxy.SetHook(nil)
	drill.Mentions(t, w.Once().Stdout, `\b0 dead letters\b`)
	w.AssertExact(drill.InBoth)
	service.AwaitLog("recovered")
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot")
}

func TestOneSinkStaysCurrentWhileTheOtherIsDownOrRefusing(t *testing.T) {
	t.Parallel()
	type outage func(*testing.T, drill.World) (begin, end func())
	viaProxy := func(proxy func(*harness.World) *testenv.TCPProxy, fault func(*testenv.TCPProxy)) outage {
		return func(t *testing.T, w drill.World) (begin, end func()) {
			p := proxy(w.World)
			return func() { fault(p) }, func() { testenv.Must(t, p.Heal()) }
		}
	}
	for name, c := range map[string]struct {
		outage     outage
		down, well harness.Target
	}{
		"search is down": {
			viaProxy((*harness.World).ProxySearchTCP, (*testenv.TCPProxy).Refuse), drill.InSearch, drill.InRedis,
		},
		"Redis is silent": {
			viaProxy((*harness.World).ProxyRedis, (*testenv.TCPProxy).BlackHole), drill.InRedis, drill.InSearch,
		},
		"the index is read-only": {func(_ *testing.T, w drill.World) (begin, end func()) {
			return func() { w.Request("PUT", "/%name%-items/_settings", `{"blocks.write": true}`) },
				func() { w.Request("PUT", "/%name%-items/_settings", `{"blocks.write": false}`) }
		}, drill.InSearch, drill.InRedis},
		"Redis is full": {func(_ *testing.T, w drill.World) (begin, end func()) {
			return func() { w.Command("CONFIG", "SET", "maxmemory", "1") },
				func() { w.Command("CONFIG", "SET", "maxmemory", "0") }
		}, drill.InRedis, drill.InSearch},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.BothSinks, harness.WithRedis(testenv.PrivateRedis(t, testenv.RedisOptions{})))
			w.Insert("items", drill.Numbered(1, 3)...)
			begin, end := c.outage(t, w)
			service := w.Serve(2)
			begin()
			w.Update("items", 1, `{"$set": {"n": 0}}`)
			service.AwaitLog("retrying")
			w.Delete("items", 2)
			w.Insert("items", `{"_id": 4}`)
			w.AwaitExact(c.well)
			drill.Equal(t, "missing in the failed sink", len(w.Compare(c.down).Missing), 1)
			end()
			drill.Mentions(t, w.Once().Stdout, `\b0 dead letters\b`)
			w.AssertExact(drill.InBoth)
			drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot")
		})
	}
}

func TestResnapshotCuresAWriteBlockedIndex(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	w.Insert("items", drill.Numbered(1, 3)...)
	service := w.Serve(1)
	w.Request("PUT", "/"+w.Physical("%name%-items")+"/_settings", `{"index.blocks.write": true}`)
	w.Delete("items", 1)
	service.AwaitLog("retrying.*(takes no|refuses) writes")
	w.MustRun("resnapshot")
	w.Insert("items", drill.Numbered(4, 4)...)
	w.AwaitExact(drill.InSearch)
}
