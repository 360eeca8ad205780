package adopting

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestCheckChangesNothingAndNamesTheSnapshots(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	config := func(name, extra string) {
		w.Config(`
			source:
			  enable_images: true
			mappings:
			  - name: ` + name + `
			    collection: %name%.items
			    elasticsearch: {index: "%name%-` + name + `"}
			    redis: {key: "%name%:` + name + `:{{_id}}"` + extra + `}`)
	}
	config("items", "")
	w.Insert("items", `{"_id": 1}`)
	r := check(t, w)
	r.has(0, 0)
	r.fix("note", "snapshots", "items in elasticsearch would start a snapshot: the mapping is new")
	r.fix("note", "images", "enable_images will turn pre- and post-images on")
	state, err := w.StateDB.ListCollectionNames(t.Context(), bson.D{})
	testenv.Must(t, err)
	imaged, err := w.DB.ListCollectionNames(t.Context(), bson.M{"options.changeStreamPreAndPostImages.enabled": true})
	testenv.Must(t, err)
	if made := slices.Concat(state, imaged, w.Indexes(), w.Keys("%name%"), w.Keys("driftless:%name%")); len(made) > 0 {
		t.Fatalf("check created or changed %v", made)
	}

	w.MustRun("run", "--once")
	contains(t, w.MustRun("check").Stdout, "this config starts no snapshot", "0 errors")
	config("items", ", type: hash")
	if r = check(t, w); len(r.all("note", "snapshots", "")) != 1 {
		t.Error("want a snapshot of the changed sink alone")
	}
	r.has(0, 0)
	r.fix("note", "snapshots", "items in redis would start a snapshot: the mapping has changed")
	config("others", "")
	contains(t, check(t, w).fix("note", "snapshots", "items in redis has left"), "driftless retire items")
}

func TestCheckFindsMissingImagesAndIndexesAndItsFixesWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`
		mappings:
		  - collection: %name%.items
		    pipeline: [{$lookup: {from: brands, localField: brand, foreignField: code, as: maker}}]
		    redis: {key: "%name%:sku:{{sku}}"}
		  - collection: %name%.users
		    redis: {key: "%name%:mail:{{mail | lower}}"}`)
	w.Insert("items", `{"_id": 1, "sku": "a", "brand": "b"}`)
	w.Insert("brands", `{"_id": 1, "code": "b"}`)
	w.Insert("users", `{"_id": 1, "mail": "A"}`)
	// None of these does the job.
	command(t, w.DB, `{"createIndexes": "items",
		"indexes": [{"name": "a", "key": {"sku": 1, "brand": 1}, "unique": true}]}`)
	command(t, w.DB, `{"createIndexes": "users", "indexes": [{"name": "a", "key": {"mail": 1}, "unique": true}]}`)
	r := check(t, w)
	r.has(2, 4)
	contains(t, r.fix("error", "holds", `pre-images of \w+.users`), `collMod: "users"`)
	for _, pattern := range []string{`joins on code of \w+.brands`, `joins on brand of \w+.items`, `\{\{sku`, `\{\{mail`} {
		mongosh(t, w, r.fix("warning", "indexes", pattern))
	}
	for _, name := range []string{"items", "brands", "users"} {
		w.SetImages(name, true)
	}
	check(t, w).has(0, 0)
}

func TestCheckFindsSourcesThatCannotBeSynced(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`
		mappings:
		  - {collection: "%name%.typo", redis: {key: "%name%:a:{{_id}}"}}
		  - {collection: "%name%.cheap", redis: {key: "%name%:b:{{_id}}"}}
		  - {collection: "%name%.items", filter: {n: {$type: numbr}}, redis: {key: "%name%:c:{{_id}}"}}`)
	w.Insert("items", `{"_id": 1}`)
	command(t, w.DB, `{"create": "cheap", "viewOn": "items", "pipeline": []}`)
	r := check(t, w)
	r.has(2, 1)
	r.fix("warning", "collections", "typo, which does not exist")
	contains(t, r.fix("error", "holds", "is a view"), "name the collection behind it")
	contains(t, r.fix("error", "holds", `rejects the filter.*numbr`), "driftless preview")
}

func TestCheckWarnsWhenAnIntegerFieldMeetsFractions(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	config := func(mappings string) {
		w.Config(`
			mappings:
			  - collection: %name%.items
			    rename: {cost: offer.price}
			    elasticsearch: {index: "%name%-items", mappings: ` + mappings + `}`)
	}
	config("{}")
	w.Insert("items", `{"_id": 1, "cost": 10, "stock": 3}`)
	w.MustRun("run", "--once")
	w.Insert("items", `{"_id": 2, "cost": 10.5, "stock": 4.0}`)
	r := check(t, w)
	r.has(0, 1)
	contains(t, r.fix("warning", "types", "offer.price .* type long"), `"offer.price": {type: double}`)
	config(`{properties: {"offer.price": {type: double}}}`)
	check(t, w).has(0, 0)
	config(`{properties: {offer: {properties: {price: {type: integer}}}}}`)
	check(t, w).fix("warning", "types", "offer.price .* type integer")

	w.Config(`mappings: [{collection: "%name%.items", elasticsearch: {index: "%name%-new"}}]`)
	check(t, w).fix("warning", "types", "cost .* both integers and fractions, and no type")
}

func TestCheckFindsForeignNamesAndTemplatesThatMiss(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`
		mappings:
		  - {name: a, collection: "%name%.items", elasticsearch: {index: "%name%-taken"}}
		  - {name: b, collection: "%name%.items", elasticsearch: {index: "%name%-by-{{_id}}"}}
		  - {name: c, collection: "%name%.items", elasticsearch: {index: "%name%-items", ingest_pipeline: "%name%"}}`)
	w.Insert("items", `{"_id": 1}`)
	search(t, w, "PUT", "/%name%-taken", `{"aliases": {"%name%-by-1": {}, "%name%-by-7": {}, "%name%-items-old": {}}}`)
	template := func(patterns string) {
		search(t, w, "PUT", "/_index_template/%name%", `{"index_patterns": `+patterns+`}`)
	}
	template(`["%name%-items"]`)
	defer w.Search("DELETE", "/_index_template/%name%", "")
	r := check(t, w)
	r.has(3, 2)
	r.fix("error", "elasticsearch", "ingest pipeline")
	contains(t, r.fix("error", "names", "-taken, so mapping a"), "driftless resnapshot a --take-over")
	r.fix("error", "names", "-by-1, so mapping b cannot")
	r.fix("warning", "names", "-by-7, so mapping b may")
	_, patterns, _ := strings.Cut(r.fix("warning", "templates", "mapping c"), `"index_patterns": `)
	template(patterns)
	check(t, w).has(3, 1)
}

func TestCheckFailsOnANameJustIfARunWould(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`mappings: [{collection: "%name%.items", elasticsearch: {index: "%name%-items"}}]`)
	w.Insert("items", `{"_id": 1}`)
	search(t, w, "PUT", "/%name%-other", `{"aliases": {"%name%-items": {}}}`)
	check(t, w).has(1, 0)
	if result := w.Run("run", "--once"); result.Code != 1 {
		t.Fatalf("run --once exited with %d", result.Code)
	}

	w.MustRun("resnapshot", "--take-over")
	search(t, w, "PUT", "/%name%-other/_alias/%name%-items", "")
	r := check(t, w)
	r.has(0, 1)
	r.fix("warning", "names", "also points at .*-other, so its next rebuild")
	w.MustRun("run", "--once")
}

func TestCheckReportsEveryServerThatIsDown(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.MongoURI = "mongodb://u:hunter2hunter2@" + testenv.FreeAddr(t) + "/?serverSelectionTimeoutMS=100"
	w.SearchURL = "http://u:hunter2hunter2@" + testenv.FreeAddr(t)
	w.RedisURL = "redis://u:hunter2hunter2@" + testenv.FreeAddr(t)
	w.Config(`mappings: [{collection: a.b, elasticsearch: {index: b}, redis: {key: "b:{{_id}}"}}]`)
	r := check(t, w)
	r.has(3, 0)
	for _, topic := range []string{"mongodb", "elasticsearch", "redis"} {
		r.fix("error", topic, "cannot reach")
	}
	if result := w.Run("check"); result.Code != 1 || strings.Contains(result.Stdout+result.Stderr, "hunter2") {
		t.Error("check did not fail, or showed a password")
	}
}

func TestCheckNamesTheTLSSettingThatIsMissing(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	source := testenv.PrivateMongo(t, testenv.MongoOptions{TLS: ca})
	cache := testenv.PrivateRedis(t, testenv.RedisOptions{TLS: ca})
	w := newWorld(t, harness.WithMongo(source), harness.WithRedis(cache))
	w.MongoURI, w.RedisURL = source.BareURI+"&serverSelectionTimeoutMS=2000", cache.Nodes[0].Addr
	for tls, fix := range map[string]string{"false": "wants TLS", "true": ".tls.ca_file"} {
		w.Config(`
			source: {uri: "%mongo%", tls: ` + tls + `}
			sinks: {redis: {url: "%redis%", tls: ` + tls + `}}
			mappings: [{collection: a.b, redis: {key: "b:{{_id}}"}}]`)
		r := check(t, w)
		r.has(2, 0)
		contains(t, r.fix("error", "mongodb", "cannot reach"), fix)
		contains(t, r.fix("error", "redis", "cannot reach"), fix)
	}
}

func TestCheckRefusesAStandaloneAndWarnsOfEviction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, harness.WithMongo(testenv.PrivateMongo(t, testenv.MongoOptions{Standalone: true})),
		harness.WithRedis(testenv.PrivateRedis(t, testenv.RedisOptions{Args: []string{"--maxmemory-policy", "allkeys-lru"}})))
	w.Config(`mappings: [{collection: a.b, redis: {key: "b:{{_id}}"}}]`)
	r := check(t, w)
	r.has(1, 1)
	contains(t, r.fix("error", "mongodb", "standalone"), "--replSet")
	contains(t, r.fix("warning", "eviction", "allkeys-lru"), "CONFIG SET maxmemory-policy noeviction")

	testenv.Must(t, w.Redis.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	check(t, w).has(1, 0)
	w.Config(`mappings: [{collection: a.b, redis: {key: "b:{{_id}}", expire_at: "{{ends}}"}}]`)
	contains(t, check(t, w).fix("warning", "eviction", "before their expire_at"), "noeviction")
}

func TestCheckWarnsOfAShortOplogAndExpiringImages(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
	w := newWorld(t, harness.WithMongo(server))
	w.Config(`mappings: [{collection: "%name%.items", redis: {key: "%name%:{{sku}}"}}]`)
	w.SetImages("items", true)
	w.MustRun("run", "--once")
	command(t, w.Mongo.Database("admin"),
		`{"setClusterParameter": {"changeStreamOptions": {"preAndPostImages": {"expireAfterSeconds": 600}}}}`)
	testenv.Must(t, server.RollOplog(t.Context()))
	r := check(t, w)
	contains(t, r.fix("warning", "oplog", "reaches back"), "minRetentionHours")
	r.fix("warning", "images", "expire after 600 s")
	r.fix("note", "snapshots", "every mapping in redis would start a snapshot")
}

// The shared search server is neither secured nor too old, so these replies are made up, after Elasticsearch's API.
func TestCheckReadsVersionsAndRightsOfTheSearchServer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ version, topic, message string }{
		"Login":         {"", "rights", "refuses the login"},
		"Elasticsearch": {`"number": "7.17.3"`, "elasticsearch", "Elasticsearch 7.17.3 is too old"},
		"OpenSearch":    {`"number": "2.9.0", "distribution": "opensearch"`, "elasticsearch", "OpenSearch 2.9.0 is too old"},
		"Rights":        {`"number": "9.0.0"`, "rights", `lacks manage, read or write on items\*$`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
				switch {
				case c.version == "":
					reply.WriteHeader(http.StatusUnauthorized)
				case request.URL.Path == "/":
					_, _ = reply.Write([]byte(`{"version": {` + c.version + `}}`))
				case request.URL.Path == "/_security/user/_has_privileges":
					_, _ = reply.Write([]byte(w.Expand(`{"index": {"items*": {"manage": true, "read": true, "write": false},
						"driftless-%name%.*": {"manage": true, "read": true, "write": true}}}`)))
				default:
					reply.WriteHeader(http.StatusForbidden)
				}
			}))
			defer server.Close()
			w.SearchURL = server.URL
			w.Config(`mappings: [{collection: "%name%.items", elasticsearch: {index: items}}]`)
			r := check(t, w)
			r.has(1, 1) // The collection does not exist.
			r.fix("error", c.topic, c.message)
		})
	}
}
