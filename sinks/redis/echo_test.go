//go:build matrix

package redis

import (
	"context"
	"crypto/rand"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/sinks"
)

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func TestClusterTrafficFollowsTheChanges(t *testing.T) {
	server, _ := startCluster(t)
	var bytes atomic.Int64
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{server.Nodes[0].Addr}, MaxRetries: -1,
		Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return countedConn{conn, &bytes}, err
		},
	})
	t.Cleanup(func() { _ = client.Close() })
	f := newFixture(t, client)
	g := f.generation("a", 1, Options{})
	f.must(f.writer.Create(t.Context(), g, nil))
	f.write(g, sinks.Applied, f.many("k", 1000, 3, `{}`)...)

	// In half a minute an idle leader checks ten times and echoes three times, and a standby surveys six times.
	perDay := func(halfMinute func()) int64 {
		halfMinute() // It teaches the servers the scripts.
		bytes.Store(0)
		halfMinute()
		return bytes.Load() * 2880 / 1e6
	}
	leader := perDay(func() {
		for i := range 10 {
			if f.must(f.check(g)); i%4 == 0 {
				f.must(f.writer.Echo(t.Context(), rand.Text()))
			}
		}
	})
	standby := perDay(func() {
		for range 6 {
			_, err := f.sink.Survey(t.Context(), 0)
			f.must(err)
		}
	})
	f.write(g, sinks.Applied, f.at("k1", 5, `{}`))
	bytes.Store(0)
	f.must(f.writer.Echo(t.Context(), rand.Text()))
	t.Logf("leader %d MB a day, standby %d MB a day, an echo after one write %d bytes", leader, standby, bytes.Load())
	if leader >= 50 || standby >= 50 || bytes.Load() > 5000 {
		t.Error("that is too much")
	}
}

// snapshotOf returns a function that takes a master's ledgers back to now, as a restore or a failover does.
func snapshotOf(f *fixture, master *redis.Client) (restore func()) {
	ledgers, err := master.Keys(f.Context(), reserved+"*").Result()
	f.must(err)
	dumps, err := master.Pipelined(f.Context(), func(p redis.Pipeliner) error {
		for _, ledger := range ledgers {
			p.Dump(f.Context(), ledger)
		}
		return nil
	})
	f.must(err)
	return func() {
		_, err := master.Pipelined(f.Context(), func(p redis.Pipeliner) error {
			for i, ledger := range ledgers {
				p.RestoreReplace(f.Context(), ledger, 0, dumps[i].(*redis.StringCmd).Val())
			}
			return nil
		})
		f.must(err)
	}
}

func TestClusterNoticesAMasterThatWentBack(t *testing.T) {
	server, client := startCluster(t)
	f := newFixture(t, client)
	g := f.generation("a", 1, Options{})
	echo := func(names ...string) {
		for _, name := range names {
			f.must(f.writer.Echo(t.Context(), name))
		}
	}
	for i, url := range server.URLs {
		// The first master holds the counts too, so it goes back to an earlier echo as a whole.
		lostOne, lostMore := []string{"after", "before"}, []string{"", "after", "idle"}
		if i == 0 {
			lostOne, lostMore = []string{"before"}, []string{"before"}
		}
		for _, c := range []struct{ echoes, want []string }{
			{nil, []string{"before"}}, {[]string{"after"}, lostOne}, {[]string{"after", "idle"}, lostMore},
		} {
			echo("before")
			restore := snapshotOf(f, connect(t, url))
			f.write(g, sinks.Applied, f.many("k", 100, 3, `{}`)...)
			echo(c.echoes...)
			restore()
			if c.echoes != nil {
				f.fails(f.check(g), sinks.ErrFenced, "failover")
			}
			f.fails(f.writer.Echo(t.Context(), "too much"), sinks.ErrFenced, "failover")
			f.lead(c.want...)
		}
	}
}

func TestClusterNoticesOneLostLedgerAtTheNextTerm(t *testing.T) {
	_, client := startCluster(t)
	f := newFixture(t, client)
	f.write(f.generation("a", 1, Options{}), sinks.Applied, f.at("{tag}", 3, `{}`))
	f.must(f.writer.Echo(t.Context(), "first"))
	f.must(f.writer.Echo(t.Context(), "second"))
	f.do("unlink", f.sink.ledgers[slotOf("tag")])
	// A leader that dies before it has acted on the loss must not hide it from the next.
	f.lead("", "second")
	f.lead("", "second")
}

func TestClusterTakesOverTheEchoesOfTheFirstRelease(t *testing.T) {
	server, client := startCluster(t)
	f := newFixture(t, client)
	echoEverywhere := func(name string) {
		_, err := server.Client.Pipelined(t.Context(), func(p redis.Pipeliner) error {
			for _, ledger := range f.sink.ledgers {
				p.HSet(t.Context(), ledger, reserved+"echo:0", name)
			}
			return nil
		})
		f.must(err)
	}
	// Twice, as in a rolling update in which the lease goes back and forth.
	for range 2 {
		echoEverywhere("old")
		f.do("hset", f.sink.ledgers[77], reserved+"echo:0", "older")
		f.lead("old", "older")
		f.must(f.writer.Echo(t.Context(), "new"))
		f.lead("new")
	}
}
