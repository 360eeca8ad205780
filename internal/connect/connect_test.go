package connect

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// servers holds the settings of each section, as flow YAML without its braces.
type servers struct{ source, state, search, redis string }

func (s servers) config(t *testing.T) *config.Config {
	t.Helper()
	if s.source == "" {
		s.source = fmt.Sprintf("uri: %q", testenv.Mongo(t))
	}
	var sinks []string
	target := `redis: {key: "k{{_id}}"}`
	if s.search != "" {
		sinks, target = append(sinks, "elasticsearch: {"+s.search+"}"), "elasticsearch: {index: a}"
	}
	if s.redis != "" || s.search == "" {
		if s.redis == "" {
			s.redis = fmt.Sprintf("url: %q", testenv.Redis(t))
		}
		sinks = append(sinks, "redis: {"+s.redis+"}")
	}
	cfg, err := config.Parse("test.yaml", fmt.Appendf(nil,
		"source: {%s}\nstate: {%s}\nsinks: {%s}\nmappings: {collection: a.b, %s}",
		s.source, s.state, strings.Join(sinks, ", "), target), config.SearchType, config.RedisType)
	testenv.Must(t, err)
	return cfg
}

// opened has nil for a sink that the config lacks.
type opened struct {
	*Clients
	Search esapi.Transport
	Redis  redis.UniversalClient
}

func (s servers) open(t *testing.T) (o opened) {
	t.Helper()
	cfg := s.config(t)
	var err error
	o.Clients, err = Open(cfg)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, o.Close(context.Background())) })
	for _, sink := range cfg.Sinks {
		if sink.Type == config.Redis {
			o.Redis, err = Add(o.Clients, sink, Redis)
		} else {
			o.Search, err = Add(o.Clients, sink, Search)
		}
		testenv.Must(t, err)
	}
	return o
}

func mutualTLS(ca *testenv.CA) string {
	return fmt.Sprintf(", tls: {ca_file: %q, cert_file: %q, key_file: %q}", ca.File, ca.Client.CertFile,
		ca.Client.KeyFile)
}

// wrongTLS returns settings without the client certificate, and settings that do not trust the server.
func wrongTLS(ca *testenv.CA) []string {
	return []string{
		fmt.Sprintf(", tls: {ca_file: %q}", ca.File), fmt.Sprintf(", tls: {cert_file: %q}", ca.Client.BundleFile),
	}
}

func TestOpensWhileEveryServerIsDown(t *testing.T) {
	t.Parallel()
	address := fmt.Sprintf("%q", testenv.FreeAddr(t))
	clients := servers{"uri: " + address, "uri: " + address, "url: " + address, "url: " + address}.open(t)
	if clients.State.Client() == clients.Source {
		t.Error("the state has its own URI but the source's client")
	}
	if err := clients.Redis.Ping(t.Context()).Err(); err == nil {
		t.Error("Redis answered")
	}
}

func TestStateSharesTheSource(t *testing.T) {
	t.Parallel()
	clients := servers{state: "database: own"}.open(t)
	testenv.Must(t, clients.Source.Ping(t.Context(), nil))
	if clients.State.Client() != clients.Source || clients.State.Name() != "own" {
		t.Errorf("got %+v", clients)
	}
}

func TestCloseReportsEveryFailure(t *testing.T) {
	t.Parallel()
	clients := servers{}.open(t)
	testenv.Must(t, errors.Join(clients.Redis.Close(), clients.Source.Disconnect(t.Context())))
	if err := clients.Close(t.Context()); !errors.Is(err, redis.ErrClosed) || !strings.Contains(err.Error(), "source") {
		t.Errorf("got %v", err)
	}
}

func TestBadTLSFilesAreConfigProblems(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	_, err := Open(servers{
		source: "uri: 127.0.0.1, tls: {ca_file: none.pem}",
		search: fmt.Sprintf("url: 127.0.0.1, tls: {ca_file: %q}", ca.Client.KeyFile),
		redis: fmt.Sprintf("url: 127.0.0.1, tls: {cert_file: %q, key_file: %q}", ca.Client.CertFile,
			ca.Server.KeyFile),
	}.config(t))
	wants := []string{"test.yaml:1: source.tls: cannot read ca_file", "no PEM certificate", "does not match"}
	for _, want := range wants {
		if _, ok := errors.AsType[*config.Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	_, err = Open(servers{source: `uri: "mongodb://127.0.0.1/?tlsCAFile=none.pem"`}.config(t))
	if _, ok := errors.AsType[*config.Error](err); !ok {
		t.Errorf("got %v", err)
	}
}

func TestMongoURICannotBreakTheTail(t *testing.T) {
	t.Parallel()
	opts := mongoOptions("mongodb://h/?timeoutMS=5&readPreference=secondary", nil)
	if opts.Timeout != nil || opts.ReadPreference.Mode() != readpref.PrimaryMode ||
		*opts.AppName != "driftless" || *opts.ServerSelectionTimeout != 5*time.Second {
		t.Errorf("got %+v", opts)
	}
	opts = mongoOptions("mongodb://h/?serverSelectionTimeoutMS=7", nil)
	if *opts.ServerSelectionTimeout != 7*time.Millisecond {
		t.Errorf("got %v", opts.ServerSelectionTimeout)
	}

	uri, err := url.Parse(testenv.Mongo(t))
	testenv.Must(t, err)
	uri.RawQuery = strings.TrimPrefix(uri.RawQuery+"&timeoutMS=1&socketTimeoutMS=1", "&")
	db := servers{source: fmt.Sprintf("uri: %q", uri)}.open(t).Source.Database(testenv.Name(t))
	stream, err := db.Watch(t.Context(), bson.A{})
	testenv.Must(t, err)
	for range 2 {
		stream.TryNext(t.Context())
	}
	testenv.Must(t, errors.Join(stream.Err(), stream.Close(t.Context())))
}

func TestMongoWithPrivateCAAndClientCertificate(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	server := testenv.PrivateMongo(t, testenv.MongoOptions{TLS: ca, RequireClientCert: true})
	settings := fmt.Sprintf("uri: %q", server.BareURI)
	clients := servers{source: settings + mutualTLS(ca), state: settings + mutualTLS(ca)}.open(t)
	testenv.Must(t, clients.Source.Ping(t.Context(), nil))
	_, err := clients.State.Collection("c").InsertOne(t.Context(), bson.D{})
	testenv.Must(t, err)
	for _, wrong := range wrongTLS(ca) {
		source := fmt.Sprintf("uri: %q%s", server.BareURI+"&serverSelectionTimeoutMS=500", wrong)
		if err := (servers{source: source}).open(t).Source.Ping(t.Context(), nil); err == nil {
			t.Errorf("connected with %s", wrong)
		}
	}
}

func TestRedisTopologiesWithTLSAndPassword(t *testing.T) {
	t.Parallel()
	for name, extra := range map[string]string{
		"standalone": "", "cluster": ", cluster: true",
		"sentinel": ", sentinel_password: s3cret, sentinel: " + testenv.SentinelMaster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ca := testenv.NewCA(t)
			server := testenv.PrivateRedis(t, testenv.RedisOptions{
				Cluster: name == "cluster", Sentinel: name == "sentinel", Password: "s3cret", TLS: ca,
				RequireClientCert: true,
			})
			settings := `url: ["` + strings.Join(server.URLs, `", "`) + `"]` + extra
			client := servers{redis: settings + mutualTLS(ca)}.open(t).Redis
			for _, key := range []string{"a", "b", "c"} { // one for each master of a cluster
				testenv.Must(t, client.Set(t.Context(), key, name, 0).Err())
				if got := server.Client.Get(t.Context(), key).Val(); got != name {
					t.Errorf("%s holds %q", key, got)
				}
			}
			for _, wrong := range wrongTLS(ca) {
				if err := (servers{redis: settings + wrong}).open(t).Redis.Ping(t.Context()).Err(); err == nil {
					t.Errorf("connected with %s", wrong)
				}
			}
		})
	}
}

func TestRedisDoesNotResendWhenAReplyIsLost(t *testing.T) {
	t.Parallel()
	proxy, key := testenv.ProxyTCP(t, testenv.Redis(t)), testenv.Name(t)
	direct := servers{}.open(t).Redis
	defer direct.Del(t.Context(), key)
	client := servers{redis: fmt.Sprintf("url: %q", proxy.URL+"?max_retries=3")}.open(t).Redis
	proxy.SwallowReply(key)
	if err := client.Incr(t.Context(), key).Err(); err == nil {
		t.Error("the lost reply went unnoticed")
	}
	if got := direct.Get(t.Context(), key).Val(); got != "1" {
		t.Errorf("the command ran %s times", got)
	}
}

func TestRedisHonoursTheContextDeadline(t *testing.T) {
	t.Parallel()
	client := servers{}.open(t).Redis
	testenv.Must(t, client.Ping(t.Context()).Err()) // or else the deadline may pass before the command is sent
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	// Without the deadline on the socket, this would wait for the server's answer, which is redis.Nil.
	if err := client.BLPop(ctx, 3*time.Second, testenv.Name(t)).Err(); !os.IsTimeout(err) {
		t.Errorf("got %v, want a timeout", err)
	}
}
