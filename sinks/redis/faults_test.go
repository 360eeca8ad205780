package redis

import (
	"context"
	"math"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func TestFlushEndsTheTermAndTakesTheEcho(t *testing.T) {
	f := onPrivate(t)
	g := f.generation("a", 7, Options{})
	f.must(f.writer.Create(t.Context(), g, nil))
	f.must(f.writer.Echo(t.Context(), "before"))
	f.do("flushall")
	f.do("script", "flush")

	f.fails(f.check(g), sinks.ErrFenced, "flushed")
	f.fails(f.writeError(g, f.at("k", 3, `{}`)), sinks.ErrFenced, "flushed")
	f.equal(int64(0), f.do("dbsize"))
	_, _, err := f.sink.Lead(t.Context(), 1, 1)
	f.must(err)
	f.fails(f.writer.Echo(t.Context(), "after"), sinks.ErrFenced, "flushed")

	// The generation goes on without a new Create, in several calls none of which finds its script.
	f.lead("")
	f.write(g, sinks.Applied, append(f.many("k", 600, 3, `{}`), f.at("gone", 4, ""))...)
	survey, err := f.sink.Survey(t.Context(), 0)
	f.must(err)
	f.equal(sinks.Survey{Term: 2, Generation: 7}, survey)
	f.must(f.writer.Sweep(t.Context(), "a", math.MaxInt64))
	f.equal(int64(1), f.do("dbsize"))
}

// savePoint returns a function that takes the ledger back to now, as a failover to a lagging replica does.
func (f *fixture) savePoint() (rollBack func()) {
	dump := f.do("dump", f.sink.ledgers[0])
	return func() { f.do("restore", f.sink.ledgers[0], 0, dump, "replace") }
}

func TestLostChangeEndsTheTerm(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{})
	for name, change := range map[string]func() error{
		"upsert":       func() error { return f.writeError(g, f.at("k", 3, `{}`)) },
		"delete":       func() error { return f.writeError(g, f.at("k", 4, "")) },
		"invalidation": func() error { return f.writeError(invalidating(g), f.at("k", 5, "")) },
		"echo":         func() error { return f.writer.Echo(t.Context(), "lost") },
		"sweep":        func() error { return f.writer.Sweep(t.Context(), "a", 2) },
	} {
		f.must(f.writer.Echo(t.Context(), name))
		rollBack := f.savePoint()
		f.must(change())
		rollBack()
		f.fails(f.writeError(g, f.at("later", 3, `{}`)), sinks.ErrFenced, "failover")
		f.fails(f.check(g), sinks.ErrFenced, "failover")
		f.fails(f.writer.Echo(t.Context(), "too much"), sinks.ErrFenced, "failover")
		f.lead(name)
	}
}

// aroundPipeline is a client hook.
type aroundPipeline func(ctx context.Context, send func() error) error

func (aroundPipeline) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (aroundPipeline) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (h aroundPipeline) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		return h(ctx, func() error { return next(ctx, commands) })
	}
}

func TestWriteInFlightCannotStandInForALostOne(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{})
	f.write(g, sinks.Applied, f.at("first", 3, `{}`))
	type slowKey struct{}
	// The slow write stops twice: before it is sent, and before it learns its outcome.
	stopped, resume := make(chan struct{}), make(chan struct{})
	f.client.AddHook(aroundPipeline(func(ctx context.Context, send func() error) error {
		if ctx.Value(slowKey{}) == nil {
			return send()
		}
		pause := func() { stopped <- struct{}{}; <-resume }
		pause()
		defer pause()
		return send()
	}))
	written, echoed := make(chan error, 1), make(chan error, 1)
	go func() {
		ctx := context.WithValue(t.Context(), slowKey{}, true)
		_, err := f.writer.Write(ctx, g, []sinks.Write{f.at("slow", 3, `{}`)})
		written <- err
	}()

	<-stopped
	rollBack := f.savePoint()
	f.write(g, sinks.Applied, f.at("lost", 3, `{}`))
	rollBack()
	resume <- struct{}{}
	<-stopped
	go func() { echoed <- f.writer.Echo(t.Context(), "too much") }()
	f.eventually("Echo waits or has ended", func() bool {
		inFlight := &f.writer.(*writer).inFlight
		if !inFlight.TryRLock() {
			return true
		}
		inFlight.RUnlock()
		return len(echoed) > 0
	})
	resume <- struct{}{}
	f.must(<-written)
	f.fails(<-echoed, sinks.ErrFenced, "failover")
}

func TestLostReplyIsAnErrorAndNothingIsResent(t *testing.T) {
	t.Parallel()
	proxy := testenv.ProxyTCP(t, testenv.Redis(t))
	// A cluster client, which resends by default, is told that the one server holds every slot.
	options := connect(t, proxy.URL).Options()
	cluster := redis.NewClusterClient(&redis.ClusterOptions{
		MaxRetries: -1, Username: options.Username, Password: options.Password,
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: slotCount - 1, Nodes: []redis.ClusterNode{{Addr: proxy.Addr}}}}, nil
		},
	})
	t.Cleanup(func() { _ = cluster.Close() })
	for _, client := range []redis.UniversalClient{connect(t, proxy.URL), cluster} {
		f := newFixture(t, client)
		cleanUp(t, client, f.name)
		g := f.generation("a", 1, Options{})
		f.write(g, sinks.Applied, f.at("k", 3, `{}`))
		swallowed := proxy.SwallowReply("swallow")
		f.fails(f.writeError(g, f.at("k", 5, `{"swallow":1}`)), nil, "redis")
		<-swallowed
		f.holds("k", `{"swallow":1}`)
		ledger := f.sink.ledgerOf(f.key("k"))
		f.equal("2", f.do("hget", f.sink.ledgers[ledger], reserved+"calls:0"))
		f.equal(int64(2), f.writer.(*writer).calls[ledger].Load())
	}
}

func TestFullServerDefersUpsertsAndTakesTheRest(t *testing.T) {
	f := onPrivate(t)
	plain, hash := f.generation("a", 1, Options{}), f.generation("b", 2, Options{Hash: true, TTL: time.Hour})
	f.write(plain, sinks.Applied, f.at("kept", 3, `{}`), f.at("deleted", 3, `{}`), f.at("swept", 3, `{}`))
	f.write(hash, sinks.Applied, f.at("hash", 3, `{"a":1}`))
	f.do("config", "set", "maxmemory", 1)
	f.do("script", "flush")

	f.lead("")
	mixed := []sinks.Write{f.at("kept", 9, `{"a":1}`), f.at("deleted", 4, "")}
	results, err := f.writer.Write(t.Context(), plain, mixed)
	f.must(err)
	f.equal([]sinks.Result{{Outcome: sinks.Deferred, Reason: fullReason}, {Outcome: sinks.Applied}}, results)
	f.holds("kept", `{}`)
	f.holds("deleted", "")
	f.write(hash, sinks.Deferred, f.at("hash", 9, `{"b":1}`))
	f.equal("1", f.do("hget", f.key("hash"), "a"))
	f.equal(map[string]sinks.Version{"kept": 3, "swept": 3}, f.scan(plain))
	f.write(invalidating(plain), sinks.Applied, f.at("cached", 3, ""))
	f.must(f.writer.Echo(t.Context(), "full"))
	f.must(f.writer.Sweep(t.Context(), "a", 2))
	f.holds("swept", "")
	f.fails(f.check(hash), nil, "maxmemory")
	f.must(f.check(invalidating(plain)))

	f.do("config", "set", "maxmemory", 0)
	f.write(hash, sinks.Applied, f.at("hash", 5, `{"b":1}`))
	f.must(f.check(hash))
}

func TestReplicaIsAPlainError(t *testing.T) {
	f := onPrivate(t)
	g := f.generation("a", 1, Options{})
	host, port, err := net.SplitHostPort(testenv.FreeAddr(t))
	f.must(err)
	f.do("replicaof", host, port)
	f.fails(f.writeError(g, f.at("k", 3, `{}`)), nil, "READONLY")
	f.fails(f.check(), nil, "READONLY")
	f.do("replicaof", "no", "one")
	f.must(f.writer.Echo(t.Context(), "nothing was lost"))
}

func TestUnreadableLedgerIsLeftAlone(t *testing.T) {
	f := onShared(t)
	g := f.generation("a", 1, Options{})
	everythingFails := func(kind error, mention string) {
		_, err := f.sink.Survey(t.Context(), 0)
		f.fails(err, kind, mention)
		_, _, err = f.sink.Lead(t.Context(), 0, 9)
		f.fails(err, kind, mention)
		_, err = f.sink.Compare(t.Context(), g, []sinks.Write{f.at("k", 3, `{}`)})
		f.fails(err, kind, mention)
		f.fails(f.writeError(g, f.at("k", 3, `{}`)), kind, mention)
	}
	f.do("hset", f.sink.ledgers[0], reserved+"format", 3)
	everythingFails(sinks.ErrInvalid, "upgrade")
	f.do("set", f.sink.ledgers[0], "theirs")
	everythingFails(sinks.ErrNotOurs, "not a ledger")
}

func (f *fixture) setUser(name, rules string) {
	words := []any{"acl", "setuser", name, "reset", "on", ">hunter2"}
	for rule := range strings.FieldsSeq(rules) {
		words = append(words, rule)
	}
	f.do(words...)
}

func TestWrongCredentialsAndRightsAreDenied(t *testing.T) {
	f := onPrivate(t)
	address := f.client.(*redis.Client).Options().Addr
	f.setUser("keyless", requiredACL)
	f.setUser("scriptless", "~* +@all -@scripting")
	f.setUser("limited", "~* +@all -mset")
	f.setUser("default", "~* +@all")
	for credentials, mention := range map[string]string{
		"":                    "wants a password",
		"limited:hunter3@":    "rejected the user or the password",
		"keyless:hunter2@":    requiredACL,
		"scriptless:hunter2@": requiredACL,
		"limited:hunter2@":    requiredACL,
	} {
		writer, _, err := New(connect(t, "redis://"+credentials+address), f.name).Lead(t.Context(), 0, 1)
		if err == nil {
			_, err = writer.Write(t.Context(), f.generation("a", 1, Options{}), []sinks.Write{f.at("k", 3, `{}`)})
		}
		f.fails(err, sinks.ErrDenied, mention)
		if strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q shows the password", err)
		}
	}
}

func TestDocumentedRightsAreEnough(t *testing.T) {
	admin := onPrivate(t)
	page, err := os.ReadFile("../../docs/privileges.md")
	admin.must(err)
	if !strings.Contains(strings.Join(strings.Fields(string(page)), " "), requiredACL) {
		t.Errorf("docs/privileges.md does not list %s", requiredACL)
	}
	admin.setUser("sync", "~t* "+requiredACL)
	client := connect(t, "redis://sync:hunter2@"+admin.client.(*redis.Client).Options().Addr)
	restricted := harness(admin.client)
	restricted.NewSink = func(_ *testing.T, deployment string) sinks.Sink { return New(client, deployment) }
	sinktest.Run(t, restricted)

	f := newFixture(t, client)
	for i, options := range []Options{{TTL: time.Hour}, {Hash: true, TTL: time.Hour}} {
		g, write := f.generation("a", int64(i+1), options), f.at("k", 3, `{"a":1}`)
		f.write(g, sinks.Applied, write)
		_, err = f.sink.Compare(t.Context(), g, []sinks.Write{write})
		f.must(err)
	}
	f.write(f.generation("b", 3, Options{}), sinks.Refused, f.at("k", 3, `{}`))
}

// Each of these passes by itself, so it must neither make a dead letter nor look like lost data.
func TestPassingRefusalsLoseNothing(t *testing.T) {
	f := onPrivate(t)
	g := f.generation("a", 1, Options{})
	f.write(g, sinks.Applied, f.at("k", 3, `{}`))
	host, port, err := net.SplitHostPort(testenv.FreeAddr(t))
	f.must(err)
	f.do("config", "set", "replica-serve-stale-data", "no")
	for code, commands := range map[string][2][]any{
		"NOREPLICAS": {{"config", "set", "min-replicas-to-write", 1}, {"config", "set", "min-replicas-to-write", 0}},
		"MASTERDOWN": {{"replicaof", host, port}, {"replicaof", "no", "one"}},
	} {
		f.must(f.writer.Echo(t.Context(), code))
		f.do(commands[0]...)
		_, surveyErr := f.sink.Survey(t.Context(), 0)
		_, _, leadErr := f.sink.Lead(t.Context(), 0, f.term+1)
		for _, err := range []error{
			f.writeError(g, f.at("k", 5, `{"a":1}`)), f.writeError(g, f.at("k", 6, "")), f.check(g), leadErr,
			f.writer.Sweep(t.Context(), "a", 2),
		} {
			f.fails(err, nil, "redis: ")
		}
		if code == "MASTERDOWN" {
			f.fails(surveyErr, nil, code)
		}
		f.do(commands[1]...)
		f.holds("k", `{}`)
		f.lead(code)
	}
}

func TestCollisionIsWorthAnotherTryAndAReservedKeyIsNot(t *testing.T) {
	f := onShared(t)
	f.write(f.generation("a", 1, Options{}), sinks.Applied, f.at("k", 3, `{}`))
	reservedKey := f.at("k", 3, `{}`)
	reservedKey.Location.Key = reserved + f.name
	results, err := f.writer.Write(t.Context(), f.generation("b", 2, Options{}), []sinks.Write{f.at("k", 3, `{}`), reservedKey})
	f.must(err)
	f.equal([]bool{true, false}, []bool{results[0].Retry, results[1].Retry})
}
