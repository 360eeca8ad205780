package chaos

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// production is the servers that all worlds of that topology share. A fault of theirs is one world's to inject, and
// meets the others in whatever fault they are in.
type production struct {
	t      *testing.T
	mongo  *testenv.MongoServer
	search *testenv.SearchServer
	redis  *testenv.RedisServer

	// turns is held for each server from the start of a fault until the server is whole again. With two nodes down,
	// it would promise nothing itself.
	turns   map[string]*sync.RWMutex
	mending sync.WaitGroup
	// A world may have to rebuild after another has rolled the oplog, or has made Redis lose writes.
	historyLoss, redisLoss loss
}

func startProduction(t *testing.T) *production {
	p := &production{t: t, turns: map[string]*sync.RWMutex{inMongo: {}, inSearch: {}, inRedis: {}}}
	p.mongo = testenv.PrivateMongo(t, testenv.MongoOptions{Members: 3, TinyOplog: true, Args: []string{keepOplog}})
	p.redis = testenv.PrivateRedis(t, testenv.RedisOptions{Sentinel: true})
	// By default a paused node stays in the cluster for over half a minute.
	p.search = testenv.PrivateSearch(t, testenv.SearchOptions{Nodes: 3, HeapMB: 768, Settings: []string{
		"cluster.fault_detection.follower_check.timeout: 3s", "cluster.fault_detection.leader_check.timeout: 3s",
		"cluster.fault_detection.follower_check.retry_count: 2", "cluster.fault_detection.leader_check.retry_count: 2",
	}})
	t.Cleanup(p.mending.Wait)
	return p
}

// takeTurn waits until a server is whole. The function that it returns mends it in the background, beginning with the
// given steps, so that other faults go on while a node starts.
func (p *production) takeTurn(server string) (mend func(...func(context.Context) error)) {
	p.turns[server].Lock()
	whole := map[string]func(context.Context) error{
		inMongo: p.mongo.AwaitMembers, inRedis: p.redis.AwaitPair,
		inSearch: func(ctx context.Context) error { return p.search.AwaitHealth(ctx, "green") },
	}[server]
	return func(steps ...func(context.Context) error) {
		p.mending.Go(func() {
			defer p.turns[server].Unlock()
			ctx := p.t.Context()
			for _, step := range append(steps, whole) {
				if err := step(ctx); err != nil && ctx.Err() == nil {
					p.t.Errorf("%s has not become whole again: %v", server, err)
					return
				}
			}
		})
	}
}

// keepWhole waits until the servers are whole, and keeps their faults away until release. Several may do so at once.
func (p *production) keepWhole() (release func()) {
	servers := []string{inSearch, inRedis, inMongo}
	for _, server := range servers {
		p.turns[server].RLock()
	}
	return func() {
		for _, server := range servers {
			p.turns[server].RUnlock()
		}
	}
}

// loss records when a server last dropped something that it had acknowledged.
type loss struct {
	mu    sync.Mutex
	open  int
	ended time.Time
}

func (l *loss) begin() (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.open, l.ended = l.open-1, time.Now()
	}
}

// showsAfter reports whether a lane may have noticed a loss since a moment. An idle one takes a checkpoint to do so.
func (l *loss) showsAfter(moment time.Time) bool {
	const idleCheckpoint = 10 * time.Second
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open > 0 || l.ended.Add(idleCheckpoint).After(moment)
}
