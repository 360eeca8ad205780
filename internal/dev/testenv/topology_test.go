//go:build matrix

package testenv

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestMongoVersionsKeepDataOverAKill(t *testing.T) {
	for _, version := range []string{MongoDB6, MongoDB7, MongoDB8} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			m := PrivateMongo(t, MongoOptions{Version: version, TinyOplog: true})
			var build struct{ Version string }
			Must(t, m.Command(t.Context(), m.Nodes[0], bson.D{{Key: "buildInfo", Value: 1}}, &build))
			equal(t, "mongodb-"+build.Version, version)
			insert(t, m.Client, 1)
			m.Kill()
			Must(t, m.Restart(t.Context()))
			equal(t, count(t, m.Client), 1)
			checkRollLosesHistory(t, m)
		})
	}
}

func TestStandaloneMongoHasNoChangeStreams(t *testing.T) {
	t.Parallel()
	m := PrivateMongo(t, MongoOptions{Standalone: true})
	insert(t, m.Client, 1)
	_, err := items(m.Client).Watch(t.Context(), bson.A{})
	equal(t, err != nil && strings.Contains(err.Error(), "replica sets"), true)
}

func TestMongoWithAuthAndTLSRefusesStrangers(t *testing.T) {
	t.Parallel()
	m := PrivateMongo(t, MongoOptions{Auth: true, TLS: NewCA(t), RequireClientCert: true})
	insert(t, m.Client, 1)
	Must(t, m.Restart(t.Context()))
	equal(t, count(t, m.Client), 1)
	_, err := items(connect(t, "mongodb://"+m.URI[strings.Index(m.URI, "@")+1:])).InsertOne(t.Context(), bson.M{})
	equal(t, err != nil && strings.Contains(err.Error(), "Unauthorized"), true)
}

func TestThreeMembersLagStepDownAndOutliveThePrimary(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), PrivateMongo(t, MongoOptions{Members: 3})
	secondary, err := m.Secondary(ctx)
	Must(t, err)
	Must(t, m.PauseReplication(ctx, secondary))
	insert(t, m.Client, 1)
	lagging := connect(t, "mongodb://"+secondary.Addr+"/?directConnection=true")
	equal(t, count(t, lagging), 0)
	Must(t, m.ResumeReplication(ctx, secondary))
	eventually(t, func(ctx context.Context) error { return items(lagging).FindOne(ctx, bson.M{}).Err() })

	first, err := m.Primary(ctx)
	Must(t, err)
	Must(t, m.StepDown(ctx))
	second, err := m.Primary(ctx)
	Must(t, err)
	equal(t, first != second, true)
	insert(t, m.Client, 2) // the driver retries a write once, so it must learn of one change at a time
	second.Kill()
	insert(t, m.Client, 3)
	Must(t, second.Restart(ctx))
	equal(t, count(t, m.Client), 3)
}

func TestTwoShardsShareACollection(t *testing.T) {
	t.Parallel()
	m := PrivateMongo(t, MongoOptions{Shards: 2, TinyOplog: true})
	Must(t, m.Client.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "shardCollection", Value: "shop.items"}, {Key: "key", Value: bson.M{"_id": "hashed"}},
	}).Err())
	for id := range 20 {
		insert(t, m.Client, id)
	}
	onFirst := count(t, connect(t, "mongodb://"+m.dataSets()[0].members[0].Addr))
	equal(t, 0 < onFirst && onFirst < 20, true)
	checkRollLosesHistory(t, m)
	Must(t, m.Restart(t.Context()))
	equal(t, count(t, m.Client), 20)
}

func TestRedisVersionsTakeACLs(t *testing.T) {
	for _, version := range []string{Redis7, Redis8, Valkey} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r := PrivateRedis(t, RedisOptions{Version: version, Args: []string{"--user", "sync", "on", ">pw", "+get"}})
			want := strings.Replace(version, "-", "_version:", 1)
			equal(t, strings.Contains(r.Client.Info(t.Context(), "server").Val(), want), true)
			Must(t, r.Client.Do(t.Context(), "AUTH", "sync", "pw").Err())
		})
	}
}

func TestClusterMovesASlotWithItsKeys(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), PrivateRedis(t, RedisOptions{Cluster: true, Password: "pw"})
	Must(t, r.Client.Set(ctx, "b", "v", 0).Err()) // slot 3300, of the first master
	Must(t, r.MoveSlot(ctx, "b"))
	Must(t, r.Restart(ctx))
	reply, err := r.Command(ctx, r.Nodes[1], "GET", "b")
	Must(t, err)
	equal(t, reply.Val(), any("v"))
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), PrivateRedis(t, RedisOptions{Sentinel: true})
	Must(t, r.Failover(ctx))
	master, err := r.Master(ctx)
	Must(t, err)
	equal(t, master, r.Nodes[1])
	eventually(t, func(ctx context.Context) error {
		written := r.Client.Set(ctx, "k", "v", 0).Err()
		_, err := r.Command(ctx, master, "GET", "k")
		return errors.Join(written, err)
	})
}

func TestSearchVersionsKeepDataOverAKill(t *testing.T) {
	for _, version := range []string{OpenSearch2, OpenSearch3, Elasticsearch8, Elasticsearch9} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := PrivateSearch(t, SearchOptions{Version: version})
			// The minimal Elasticsearch does not serve GET /.
			_, about := call(t, "GET", s.URL+"/_nodes?filter_path=nodes.*.version", "")
			if !strings.Contains(about, `"version":"`+parseRelease(version).number) { // a suffix may follow
				t.Errorf("the server is %s", about)
			}
			equal(t, status(t, "PUT", s.URL+"/items/_doc/1", `{"n":1}`), 201)
			s.Kill()
			Must(t, s.Restart(t.Context()))
			equal(t, status(t, "GET", s.URL+"/items/_doc/1", ""), 200)
		})
	}
}

func TestSearchProxyAsksForAClientCertificate(t *testing.T) {
	t.Parallel()
	ca := NewCA(t)
	proxy := ProxySearchTLS(t, Search(t), ca.ServerConfig(true))
	config := ca.ClientConfig()
	for _, want := range []bool{true, false} {
		response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config.Clone()}}).Get(proxy.URL)
		if equal(t, err == nil, want); err == nil {
			Must(t, response.Body.Close())
		}
		config.Certificates = nil
	}
}
