package redis

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/sinks"
)

// evictAll has Redis evict every key, and leaves it with a limit and a policy under which it could do so again.
func (f *fixture) evictAll() {
	f.do("config", "set", "maxmemory-policy", "allkeys-lru", "maxmemory", 1)
	f.eventually("all is evicted", func() bool { return f.do("dbsize") == int64(0) })
	f.do("config", "set", "maxmemory", "100mb")
}

func TestEvictedLedgerPausesUpsertsUntilTheLimitsChange(t *testing.T) {
	f := onPrivate(t)
	g := f.generation("a", 1, Options{})
	f.evictAll()
	f.lead("")
	if reason := f.write(g, sinks.Deferred, f.at("k", 3, `{}`)); !strings.Contains(reason, "allkeys-lru") {
		t.Errorf("the reason is %q", reason)
	}
	f.write(g, sinks.Applied, f.at("gone", 4, ""))
	f.write(invalidating(g), sinks.Applied, f.at("cached", 3, ""))
	f.fails(f.check(g), nil, "eviction")

	f.do("config", "set", "maxmemory", "200mb")
	f.must(f.check(g))
	f.write(g, sinks.Applied, f.at("k", 3, `{}`))

	// A flush is no eviction, whatever the policy.
	f.do("flushall")
	f.lead("")
	f.write(g, sinks.Applied, f.at("k", 3, `{}`))
}

func TestLedgerThatKeepsVanishingPausesUpsertsWithoutInfo(t *testing.T) {
	admin := onPrivate(t)
	admin.setUser("sync", "~t* "+requiredACL)
	f := newFixture(t, connect(t, "redis://sync:hunter2@"+admin.client.(*redis.Client).Options().Addr))
	g := f.generation("a", 1, Options{})
	for range lossesWithoutInfo {
		f.write(g, sinks.Applied, f.at("k", 3, `{}`))
		admin.evictAll()
		f.lead("")
	}
	f.write(g, sinks.Deferred, f.at("k", 3, `{}`))
	f.fails(f.check(g), nil, "eviction")
}

func TestEvictedKeysAreReportedAndCopiedAgainOnceThereIsRoom(t *testing.T) {
	f := onPrivate(t)
	g, next := f.generation("a", 1, Options{}), f.generation("a", 2, Options{})
	f.write(g, sinks.Applied, f.many("k", 3, 3, `{}`)...)
	f.do("config", "set", "maxmemory-policy", "allkeys-lru", "maxmemory", "100mb")
	f.do("del", f.key("k0"))
	f.must(f.check(g))

	keepLedger := f.savePoint()
	f.evictAll()
	keepLedger()
	f.fails(f.check(g), nil, "allkeys-lru")
	f.write(g, sinks.Applied, f.at("k1", 5, `{}`))
	f.fails(f.check(g), nil, "evicted")

	f.do("config", "set", "maxmemory", "200mb")
	wiped, err := f.writer.Check(t.Context(), []sinks.Generation{g})
	f.must(err)
	f.equal([]int64{1}, wiped)
	f.must(f.check(g, next))
}
