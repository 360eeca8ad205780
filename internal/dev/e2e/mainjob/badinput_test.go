package mainjob

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestBadConfigExitsWith2AndListsEveryProblem(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - collection: %name%.items
		    filtre: {n: 1}
		    redis: {key: "%name%:{{_id"}
		  - collection: nodot
		    redis: {key: "${NOT_SET_ANYWHERE}"}`)
	for _, command := range []string{"run", "run --once", "resnapshot"} {
		result := w.Fails(2, command, `\b3\b.*filtre.*filter`, `\b4\b.*\}\}`, `\b5\b.*nodot`, `\b6\b.*NOT_SET_ANYWHERE`)
		drill.Equal(t, "standard output", result.Stdout, "")
	}
	w.Fails(2, "run --config absent.yaml", "absent.yaml")
	w.Fails(2, "run --twice", "--twice")
	drill.Mentions(t, w.MustRun("version").Stdout, `^driftless \S`)
	collections, err := w.StateDB.ListCollectionNames(t.Context(), bson.M{})
	testenv.Must(t, err)
	drill.Equal(t, "state collections", collections, nil)
}

func TestNewerStateFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.Insert("items", `{"_id": 1}`)
	w.Once()
	w.Insert("items", `{"_id": 2}`)
	for _, name := range []string{"driftless_leases", "driftless_catalogs", "driftless_lanes"} {
		collection := w.StateDB.Collection(name)
		setFormat := func(format int) string {
			stored, err := collection.FindOneAndUpdate(t.Context(), bson.M{}, bson.M{"$set": bson.M{"format": format}},
				options.FindOneAndUpdate().SetReturnDocument(options.After)).Raw()
			testenv.Must(t, err)
			return stored.String()
		}
		before := setFormat(99)
		for _, command := range []string{"run", "run --once"} {
			w.Fails(1, command, "newer release", "upgrade")
		}
		after, err := collection.FindOne(t.Context(), bson.M{}).Raw()
		testenv.Must(t, err)
		drill.Equal(t, name, after.String(), before)
		drill.Equal(t, "keys", len(w.Keys("%name%:items:")), 1)
		setFormat(1)
	}
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InRedis)
}

func TestStandaloneMongoDBGetsOneMessageWithTheFix(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis, harness.WithMongo(testenv.PrivateMongo(t, testenv.MongoOptions{Standalone: true})))
	for _, command := range []string{"run", "run --once", "resnapshot"} {
		result := w.Fails(1, command, "standalone", "replSet")
		drill.Equal(t, "lines of "+result.Stderr, strings.Count(result.Stderr, "\n"), 1)
	}
}

func TestViewAndTimeSeriesAreHeldWhileOtherMappingsRun(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis+`
  - collection: %name%.view
    redis: {key: "%name%:view:{{_id}}"}
  - collection: %name%.series
    redis: {key: "%name%:series:{{_id}}"}`)
	w.Insert("items", `{"_id": 1}`)
	testenv.Must(t, w.DB.CreateView(t.Context(), "view", "items", bson.A{}))
	series := options.CreateCollection().SetTimeSeriesOptions(options.TimeSeries().SetTimeField("at"))
	testenv.Must(t, w.DB.CreateCollection(t.Context(), "series", series))
	w.Insert("series", bson.M{"at": time.Now()})
	service := w.Serve(1)
	w.Insert("items", `{"_id": 2}`)
	w.AwaitExact(drill.InRedis)
	drill.Equal(t, "keys", len(w.Keys("%name%:")), 2)
	drill.Equal(t, "messages about the view", len(service.LogLines("is a view")), 1)
	drill.Equal(t, "messages about the time series", len(service.LogLines("is a time-series")), 1)
	w.Fails(1, "run --once", "is a view.*collection behind it", "is a time-series.*ordinary collection")
}

func TestWrongPasswordIsNamedButNeverShown(t *testing.T) {
	t.Parallel()
	const wrong = "n0t-the-s3cret"
	refused := func(t *testing.T, w drill.World, patterns ...string) {
		for _, command := range []string{"run", "run --once", "resnapshot"} {
			result := w.Fails(1, command, patterns...)
			drill.Equal(t, "the password is shown", strings.Contains(result.Stdout+result.Stderr, wrong), false)
			drill.Equal(t, "it was retried", strings.Contains(result.Stderr, "retrying"), false)
		}
	}
	t.Run("MongoDB", func(t *testing.T) {
		t.Parallel()
		// A server that needs no login still refuses a wrong one.
		w := drill.New(t, drill.Redis)
		w.MongoURI = strings.Replace(w.MongoURI, "://", "://nobody:"+wrong+"@", 1)
		refused(t, w, "MongoDB refused the login", "password", "source.uri")
	})
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		server := testenv.PrivateRedis(t, testenv.RedisOptions{Password: "right-secret"})
		w := drill.New(t, drill.Redis, harness.WithRedis(server))
		w.RedisURL = strings.Replace(w.RedisURL, "right-secret", wrong, 1)
		refused(t, w, "(?i)redis", "password")
	})
}

func TestServiceWaitsForServersThatAreDownAtTheStart(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 3)...)
	source, search, cache := w.ProxyMongo(), w.ProxySearchTCP(), w.ProxyRedis()
	for _, proxy := range []*testenv.TCPProxy{source, search, cache} {
		proxy.Refuse()
	}
	service := w.Start("run", "--give-up-after", "1s")
	service.AwaitLog("retrying")
	testenv.Must(t, source.Heal())
	service.AwaitLog("retrying.*sink=elasticsearch")
	service.AwaitLog("retrying.*sink=redis")
	testenv.Must(t, cache.Heal())
	w.AwaitExact(drill.InRedis)
	testenv.Must(t, search.Heal())
	w.AwaitExact(drill.InBoth)
	service.AwaitLog("recovered.*sink=elasticsearch")
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot")
}

func TestOneShotCommandsGiveUpAndNameTheServer(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]struct {
		config string
		proxy  func(*harness.World) *testenv.TCPProxy
	}{
		"mongo":         {drill.Redis, (*harness.World).ProxyMongo},
		"elasticsearch": {drill.Search, (*harness.World).ProxySearchTCP},
		"redis":         {drill.Redis, (*harness.World).ProxyRedis},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, server.config)
			server.proxy(w.World).Refuse()
			for _, command := range []string{"run --once", "resnapshot"} {
				w.Fails(1, command+" --give-up-after 1s", "gave up after 1s", "(?i)"+name)
			}
		})
	}
}
