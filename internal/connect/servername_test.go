package connect

import (
	"fmt"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func named(ca *testenv.CA, name string) string {
	return fmt.Sprintf(", tls: {ca_file: %q, server_name: %q}", ca.File, name)
}

func TestRedisNodesThatAnnounceAddressesNeedOnlyACertificateForTheHost(t *testing.T) {
	t.Parallel()
	for name, extra := range map[string]string{
		"cluster": ", cluster: true", "sentinel": ", sentinel: " + testenv.SentinelMaster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ca := testenv.NewCAFor(t, "localhost")
			server := testenv.PrivateRedis(t, testenv.RedisOptions{Cluster: name == "cluster", Sentinel: name == "sentinel", TLS: ca})
			byAddress := fmt.Sprintf("url: %q%s", server.URL, extra)
			byHost := strings.Replace(byAddress, "127.0.0.1", "localhost", 1)
			for settings, works := range map[string]bool{
				byHost + mutualTLS(ca):             true,
				byAddress + named(ca, "localhost"): true,
				byAddress + mutualTLS(ca):          false,
				byHost + named(ca, "other.test"):   false,
			} {
				client := servers{redis: settings}.open(t).Redis
				for _, key := range []string{"a", "b", "c"} { // one for each master of a cluster
					if err := client.Set(t.Context(), key, name, 0).Err(); (err == nil) != works {
						t.Errorf("%s: got %v", settings, err)
					}
				}
			}
		})
	}
}

func TestRedisNodesMayHaveCertificatesForTheirOwnAddresses(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	server := testenv.PrivateRedis(t, testenv.RedisOptions{TLS: ca})
	dial := dialWithAnyName(ca.ClientConfig(), []string{"seed.test"}, dialTimeout)
	conn, err := dial(t.Context(), "tcp", server.Nodes[0].Addr)
	testenv.Must(t, err)
	testenv.Must(t, conn.Close())
}

func TestServerNameIsWhatMongoAndSearchCertificatesMustHave(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCAFor(t, "db.test")
	search := fmt.Sprintf("url: %q", testenv.ProxySearchTLS(t, testenv.Search(t), ca.ServerConfig(false)).URL)
	if _, err := analyze(t, servers{search: search + named(ca, "db.test")}.open(t).Search, "hello"); err != nil {
		t.Error(err)
	}
	if _, err := analyze(t, servers{search: search + mutualTLS(ca)}.open(t).Search, "hello"); err == nil {
		t.Error("the search client took a certificate for another name")
	}

	ca = testenv.NewCA(t)
	uri := testenv.PrivateMongo(t, testenv.MongoOptions{TLS: ca}).BareURI
	for _, suffix := range []string{"", "&tls=true"} {
		source := fmt.Sprintf("uri: %q", uri+suffix) + named(ca, "localhost")
		testenv.Must(t, servers{source: source}.open(t).Source.Ping(t.Context(), nil))
		source = fmt.Sprintf("uri: %q", uri+suffix+"&serverSelectionTimeoutMS=1000") + named(ca, "db.test")
		if err := (servers{source: source}).open(t).Source.Ping(t.Context(), nil); err == nil {
			t.Errorf("connected with %s", source)
		}
	}
}
