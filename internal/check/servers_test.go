package check

import (
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/drivertest"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/wiring"
)

// None of these servers can be started here, so their replies are made up, after their docs and sources.
func TestImitationsOfMongoDBAreNamed(t *testing.T) {
	const fit = `{"ok": 1, "isWritablePrimary": true, "maxWireVersion": 21, "setName": "rs0"`
	for _, c := range []struct{ hello, build, want string }{
		{fit + `, "hosts": ["a.b.eu-west-1.docdb.amazonaws.com:27017"]}`, `{"ok": 1, "version": "8.0.0"}`, "Amazon DocumentDB"},
		{`{"ok": 0, "errmsg": "server at a.DOCDB-ELASTIC.amazonaws.com:27017 is too old"}`, `{"ok": 1}`, "Amazon DocumentDB"},
		{fit + `}`, `{"ok": 1, "_t": "BuildInfoResponse", "version": "7.0.0"}`, "Cosmos DB"},
		{fit + `, "internal": {"cosmos_versions": ["1"]}}`, `{"ok": 1, "version": "7.0.0"}`, "Cosmos DB"},
		{`{"ok": 1, "maxWireVersion": 21}`, `{"ok": 1, "ferretdb": {"version": "v2.5.0"}}`, "FerretDB"},
		{fit + `}`, `{"ok": 1, "ferretdbVersion": "v1.24.0"}`, "FerretDB"},
	} {
		connect := func() *mongo.Client {
			opts := options.Client()
			opts.Deployment = drivertest.NewMockDeployment(decode[bson.D](t, c.hello), decode[bson.D](t, c.build)) //nolint:staticcheck // The driver's own mock.
			client, err := mongo.Connect(opts)
			testenv.Must(t, err)
			return client
		}
		checked := &Checker{Report: &Report{}}
		if _, fit := checked.topology(t.Context(), connect(), "source.uri"); fit || checked.Errors != 1 ||
			!strings.Contains(checked.Findings[0].Message, c.want) || !strings.Contains(checked.Findings[0].Message, "not supported") {
			t.Errorf("%s: got %+v", c.want, checked.Findings)
		}
		unfit, _ := errors.AsType[source.UnfitError](source.New(connect(), nil, nil).Inspect(t.Context()))
		if !strings.Contains(unfit.Error(), c.want) {
			t.Errorf("%s: a run says %q", c.want, unfit)
		}
	}
}

func TestShardedRedisBehindOneAddressIsRefused(t *testing.T) {
	t.Parallel()
	nodes := testenv.PrivateRedis(t, testenv.RedisOptions{Cluster: true, Volatile: true}).Nodes
	one, other := testenv.PrivateRedis(t, testenv.RedisOptions{}), testenv.PrivateRedis(t, testenv.RedisOptions{})
	for want, client := range map[string]redis.UniversalClient{
		// One node of a cluster refuses such scripts as Redis Enterprise does, and a ring routes as simple proxies do.
		"CROSSSLOT": redis.NewClient(&redis.Options{Addr: nodes[0].Addr}),
		"shard of its first key": redis.NewRing(&redis.RingOptions{
			Addrs: map[string]string{"a": one.Nodes[0].Addr, "b": other.Nodes[0].Addr},
		}),
		"": redis.NewClient(&redis.Options{Addr: one.Nodes[0].Addr}),
	} {
		c := &Checker{Report: &Report{}, Deployment: &wiring.Deployment{Config: &config.Config{Name: "shop"}}}
		if fit := c.oneShard(t.Context(), client); fit != (want == "") ||
			!fit && (!strings.Contains(c.Findings[0].Message, want) || !strings.Contains(c.Findings[0].Fix, "OSS Cluster API")) {
			t.Errorf("want %q, got %+v", want, c.Findings)
		}
		testenv.Must(t, client.Close())
	}
}
