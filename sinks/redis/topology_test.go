//go:build matrix

package redis

import (
	"errors"
	"math"
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

// startCluster returns a cluster and a client of it that has only the documented rights.
func startCluster(t *testing.T) (*testenv.RedisServer, *redis.ClusterClient) {
	server := testenv.PrivateRedis(t, testenv.RedisOptions{Cluster: true, Volatile: true})
	for _, url := range server.URLs {
		(&fixture{TB: t, client: connect(t, url)}).setUser("sync", "~t* "+requiredACL+" "+strings.Join(sinkfacts.Rules(sinkfacts.MemberCalls...), " "))
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{server.Nodes[0].Addr}, Username: "sync", Password: "hunter2",
		MaxRetries: -1, ContextTimeoutEnabled: true,
	})
	t.Cleanup(func() { _ = client.Close() })
	return server, client
}

func TestClusterKeepsTheContract(t *testing.T) {
	server, client := startCluster(t)
	restricted := harness(server.Client)
	restricted.NewSink = func(_ *testing.T, deployment string) sinks.Sink { return New(client, deployment) }
	sinktest.Run(t, restricted)
}

func TestClusterAgreesOnSlots(t *testing.T) {
	server, client := startCluster(t)
	f := &fixture{TB: t, client: connect(t, server.URL)}
	for _, key := range []string{"", "a", "{a}b", "{}{a}", "a}b", "}{a}", "{{a}}", "{a", "a{b}{c}", "\xff\x00é"} {
		f.equal(f.do("cluster", "keyslot", key), int64(slotOf(key)))
	}
	for slot, ledger := range New(client, "shop").ledgers {
		f.equal(int64(slot), f.do("cluster", "keyslot", ledger))
	}
}

func TestClusterNoticesTheFlushOfAnyMaster(t *testing.T) {
	server, client := startCluster(t)
	f := newFixture(t, client)
	g := f.generation("a", 1, Options{})
	for _, url := range server.URLs {
		f.write(g, sinks.Applied, f.many("k", 100, 3, `{}`)...)
		f.must(f.writer.Echo(t.Context(), "before"))
		f.must(f.check(g))
		master := connect(t, url)
		f.must(errors.Join(master.FlushAll(t.Context()).Err(), master.ScriptFlush(t.Context()).Err()))
		f.fails(f.check(g), sinks.ErrFenced, "flushed")
		f.lead("", "before")
	}
}

func TestClusterSurvivesASlotMove(t *testing.T) {
	server, client := startCluster(t)
	f := newFixture(t, client)
	ctx, g := t.Context(), f.generation("a", 1, Options{})
	f.write(g, sinks.Applied, f.at("{tag}1", 3, `{}`), f.at("{tag}2", 3, `{}`))
	slot := slotOf("tag")

	owner, err := client.MasterForKey(ctx, "tag")
	f.must(err)
	from := &fixture{TB: t, client: connect(t, "redis://"+owner.Options().Addr)}
	address := server.Nodes[0].Addr
	if address == owner.Options().Addr {
		address = server.Nodes[1].Addr
	}
	to := &fixture{TB: t, client: connect(t, "redis://"+address)}
	host, port, err := net.SplitHostPort(address)
	f.must(err)
	to.do("cluster", "setslot", slot, "importing", from.do("cluster", "myid"))
	from.do("cluster", "setslot", slot, "migrating", to.do("cluster", "myid"))
	migrate := func(key string) { from.do("migrate", host, port, key, 0, 10000) }

	// With the ledger on one server and the key on the other, only the write has to wait.
	migrate(f.sink.ledgers[slot])
	f.write(g, sinks.Deferred, f.at("{tag}1", 5, `{"a":1}`))
	f.write(g, sinks.Applied, f.at("elsewhere", 5, `{}`))
	f.must(f.writer.Echo(ctx, "moving"))
	f.lead("moving")

	migrate(f.key("{tag}1"))
	f.write(g, sinks.Applied, f.at("{tag}1", 5, `{"a":1}`))
	migrate(f.key("{tag}2"))
	for _, node := range []*fixture{to, from} {
		node.do("cluster", "setslot", slot, "node", to.do("cluster", "myid"))
	}
	f.write(g, sinks.Superseded, f.at("{tag}1", 3, `{}`))
	f.must(f.check(g))
	f.must(f.writer.Echo(ctx, "moved"))
	f.equal(map[string]sinks.Version{"{tag}1": 5, "{tag}2": 3, "elsewhere": 5}, f.scan(g))
	f.must(f.writer.Sweep(ctx, "a", math.MaxInt64))
	f.holds("{tag}2", "")
}

func TestSentinelFailoverThatLosesWritesEndsTheTerm(t *testing.T) {
	server := testenv.PrivateRedis(t, testenv.RedisOptions{Sentinel: true})
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: testenv.SentinelMaster, SentinelAddrs: []string{server.Nodes[2].Addr},
		MaxRetries: -1, ContextTimeoutEnabled: true,
	})
	t.Cleanup(func() { _ = client.Close() })
	f := newFixture(t, client)
	g := f.generation("a", 1, Options{})
	f.write(g, sinks.Applied, f.at("k", 3, `{}`))
	f.must(f.writer.Echo(t.Context(), "replicated"))
	replica := &fixture{TB: t, client: connect(t, "redis://"+server.Nodes[1].Addr)}
	f.eventually("the replica has the echo", func() bool {
		return replica.do("hget", f.sink.ledgers[0], reserved+"echo:0") == "replicated"
	})

	// A replica that cannot log in again gets nothing more.
	replica.do("config", "set", "masteruser", "nobody", "masterauth", "wrong")
	f.do("client", "kill", "type", "replica")
	f.write(g, sinks.Applied, f.at("k", 5, `{"lost":1}`))
	f.must(server.Failover(t.Context()))
	f.eventually("the client is on the new master", func() bool {
		return client.Get(t.Context(), f.key("k")).Val() == `{}`
	})

	f.fails(f.check(g), sinks.ErrFenced, "failover")
	f.fails(f.writer.Echo(t.Context(), "too much"), sinks.ErrFenced, "failover")
	f.lead("replicated")
	f.write(g, sinks.Applied, f.at("k", 5, `{"lost":1}`))
	f.must(f.writer.Echo(t.Context(), "replayed"))
}

func TestClusterKeepsTheContractForSets(t *testing.T) {
	server, client := startCluster(t)
	restricted := setHarness(server.Client, "{{n}}")
	translate := restricted.NewSink(t, "unused").(translated).translate
	restricted.NewSink = func(_ *testing.T, deployment string) sinks.Sink {
		return translated{New(client, deployment), translate}
	}
	sinktest.Run(t, restricted)
}

func TestClusterKeepsTheContractForEvents(t *testing.T) {
	server, _ := startCluster(t)
	sinktest.RunEvents(t, eventHarness(server.Client))

	f := newFixture(t, server.Client)
	w, _, err := f.sink.OpenEvents(t.Context(), events.Definition{Name: "e"}, 1)
	f.must(err)
	for _, stream := range []string{"a", "b"} {
		_, err = f.publish(w, stream, stream)
		f.must(err)
	}
	f.equal(1, w.Together([]events.Record{{Topic: "a"}, {Topic: "b"}}))
	f.do("del", f.sink.positionKey("e", slotOf(f.key("a"))))
	_, err = f.publish(w, "a heartbeat")
	f.fails(err, sinks.ErrFenced, "records")
	_, _, err = f.sink.OpenEvents(t.Context(), events.Definition{Name: "e"}, 2)
	f.fails(err, sinks.ErrPositionLost, "")
}
