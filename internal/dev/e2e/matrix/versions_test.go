//go:build matrix

package matrix

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// TestVersions covers every version with three sets of servers, and the shared ones as the fourth.
func TestVersions(t *testing.T) {
	t.Parallel()
	t.Run("shared", func(t *testing.T) {
		t.Parallel()
		mainJob(t)
	})
	for _, set := range []struct {
		mongo, search, redis string
		suites               []string
	}{
		{testenv.MongoDB6, testenv.Elasticsearch8, testenv.Redis7, []string{"sinks/redis", "internal/dev/e2e/mainjob"}},
		{testenv.MongoDB7, testenv.OpenSearch2, testenv.Valkey, []string{"sinks/redis"}},
		{testenv.MongoDB8, testenv.Elasticsearch9, testenv.Redis8, []string{"internal/dev/e2e/mainjob"}},
	} {
		t.Run(set.search, func(t *testing.T) {
			t.Parallel()
			mongo := testenv.PrivateMongo(t, testenv.MongoOptions{Version: set.mongo})
			search := testenv.PrivateSearch(t, testenv.SearchOptions{Version: set.search, HeapMB: 1024})
			redis := testenv.PrivateRedis(t, testenv.RedisOptions{Version: set.redis, Volatile: true})
			servers := []harness.Option{harness.WithMongo(mongo), harness.WithSearch(search), harness.WithRedis(redis)}
			t.Run("scenario", func(t *testing.T) { mainJob(t, servers...) })
			for _, suite := range append([]string{"sinks/elasticsearch"}, set.suites...) {
				t.Run(strings.ReplaceAll(suite, "/", "-"), func(t *testing.T) {
					record(t, serverVersions(t, drill.New(t, "", servers...)))
					runSuite(t, suite, set.search,
						testenv.MongoVariable+"="+mongo.URI, "DRIFTLESS_TEST_MONGODB_VERSION="+set.mongo,
						testenv.SearchVariable+"="+search.URL, "DRIFTLESS_TEST_SEARCH_VERSION="+set.search,
						testenv.RedisVariable+"="+redis.URL, "DRIFTLESS_TEST_REDIS_VERSION="+set.redis)
				})
			}
		})
	}
}

// runSuite runs another package's tests on the servers that the variables name.
func runSuite(t *testing.T, dir, search string, variables ...string) {
	root, err := testenv.ModuleRoot()
	testenv.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-vet=off", "-parallel=4", "./"+dir)
	if strings.HasPrefix(search, "elasticsearch") {
		// Its minimal distribution has no ingest processors.
		cmd.Args = append(cmd.Args, "-skip=TestIngestPipelinesFailDropAndVanish|TestAFailureOfTheIndexsOwnPipeline")
	}
	cmd.Dir, cmd.Env = root, append(os.Environ(), variables...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, output)
	}
}

const oddCollections = `
  - collection: %name%.clustered
    elasticsearch: {index: "%name%-clustered"}
    redis: {key: "%name%:clustered:{{_id}}"}
  - collection: %name%.capped
    elasticsearch: {index: "%name%-capped"}
    redis: {key: "%name%:capped:{{_id}}"}
  - collection: %name%.collated
    filter: {shelf: TOP}
    elasticsearch: {index: "%name%-collated"}
    redis: {key: "%name%:collated:{{_id}}"}
  - collection: %name%.large
    elasticsearch: {index: "%name%-large", id: "{{sku}}", mappings: {dynamic: false}}
    redis: {key: "%name%:large:{{sku}}"}
snapshot: {rate: 400}
`

// oddID gives ids of many types, among them strings whose order depends on the collation.
func oddID(i int) any {
	return []any{
		i, float64(i) + 0.5, fmt.Sprint("a", i), fmt.Sprint("B", i), bson.DateTime(i), bson.ObjectID{11: byte(i)},
		bson.D{{Key: "part", Value: i}},
	}[i%7]
}

func mainJob(t *testing.T, servers ...harness.Option) {
	w := newWorld(t, shop.Config+oddCollections, servers...)
	ctx, odd := t.Context(), []string{"clustered", "capped", "collated"}
	clustered := options.CreateCollection().SetClusteredIndex(bson.M{"key": bson.M{"_id": 1}, "unique": true})
	for name, kind := range map[string]*options.CreateCollectionOptionsBuilder{
		"clustered": clustered,
		"capped":    options.CreateCollection().SetCapped(true).SetSizeInBytes(1 << 20).SetMaxDocuments(220),
		"collated":  options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2}),
	} {
		testenv.Must(t, w.DB.CreateCollection(ctx, name, kind))
	}
	fill := func(first, end int, collections ...string) {
		var documents []any
		for i := first; i < end; i++ {
			documents = append(documents, bson.M{"_id": oddID(i), "shelf": []string{"top", "Top", "low"}[i%3]})
		}
		for _, collection := range collections {
			w.Insert(collection, documents...)
		}
	}
	collated, large := harness.Items("collated"), harness.Items("large")
	collated.Stages = `[{"$match": {"shelf": "TOP"}}]`
	large.ID = func(d harness.Doc) string { return d.Text("sku") }
	large.Key = large.ID
	targets := append(shop.Targets(), harness.Items("clustered"), harness.Items("capped"), collated, large)

	t.Log("snapshot under writes")
	fill(0, 210, odd...)
	w.Insert("large", bson.M{"_id": 1, "sku": "small"})
	items := shop.Open(t, w.World)
	items.Stock(true)
	writer := items.Write(1)
	service := w.Serve(2 * len(targets))
	writer.Stop()
	w.AwaitExact(targets...)

	t.Log("tail")
	writer = items.Write(2)
	fill(210, 250, odd...)
	for i := 100; i < 107; i++ {
		for _, collection := range []string{"clustered", "collated"} {
			w.Update(collection, oddID(i), `{"$set": {"shelf": "tOp"}}`)
			w.Delete(collection, oddID(i+7))
		}
	}
	writer.AwaitWrites(150)
	writer.Stop()
	w.AwaitExact(targets...)

	t.Log("an event with two images of 9 MB, which MongoDB has to split")
	w.Replace("large", 1, bson.M{"sku": "first", "text": strings.Repeat("x", 9<<20)})
	w.Replace("large", 1, bson.M{"sku": "second", "text": strings.Repeat("y", 9<<20)})
	w.AwaitExact(large)
	w.Replace("large", 1, bson.M{"sku": "third"})
	w.AwaitExact(large)
	drill.Equal(t, "snapshots", len(service.LogLines("snapshot started")), 2*len(targets))

	t.Log("drop and re-create")
	testenv.Must(t, w.Collection("clustered").Drop(ctx))
	w.AwaitExact(harness.Items("clustered"))
	testenv.Must(t, w.DB.CreateCollection(ctx, "clustered", clustered))
	fill(200, 230, "clustered")
	w.AwaitExact(harness.Items("clustered"))

	t.Log("resnapshot and verify under writes")
	writer = items.Write(3)
	w.MustRun("resnapshot")
	w.MustRun("verify")
	writer.Stop()
	w.Once()
	w.AssertExact(targets...)

	t.Log("repair")
	w.Request("DELETE", "/%name%-clustered/_doc/203", "")
	w.Request("PUT", "/%name%-clustered/_doc/stray", "{}")
	w.Command("SET", "%name%:capped:203", "{}")
	drill.Equal(t, "exit status of verify", w.Run("verify").Code, 3)
	w.MustRun("verify", "--repair")
	service.Stop()
	w.AssertExact(targets...)
}
