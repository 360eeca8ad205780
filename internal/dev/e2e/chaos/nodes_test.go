package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// takeDown kills or pauses a node, and returns the step that brings it back.
func takeDown(node *testenv.Node, how string) (back func(context.Context) error) {
	if how == "paused" {
		node.Pause()
		return func(context.Context) error { node.Resume(); return nil }
	}
	node.Kill()
	return node.Restart
}

// loseNode keeps a search node away until the cluster has dropped it and a write has come through without it. A copy
// has no replicas, so one with a shard on that node has to wait for it, or to be deleted if the node was wiped.
func (w *world) loseNode(random *rand.Rand) (string, bool) {
	ctx, how := w.t.Context(), oneOf(random, "killed", "killed", "wiped", "paused", "paused")
	node, role := w.search.Nodes[random.IntN(len(w.search.Nodes))], " node"
	mend := w.shared.takeTurn(inSearch)
	manager, err := w.search.Manager(ctx)
	defer mend(takeDown(node, how))
	testenv.Must(w.t, err)
	if node == manager {
		role = " manager"
	}
	if how == "wiped" {
		testenv.Must(w.t, node.Wipe())
	}
	w.Eventually(func() error {
		var nodes []struct{}
		if err := w.search.Call(ctx, "GET", "/_cat/nodes?format=json&h=name", nil, &nodes); err != nil || len(nodes) == 2 {
			return err
		}
		return errors.New("the search cluster has not dropped the node")
	})
	var red []struct{ Index string }
	w.Eventually(func() error {
		return w.search.Call(ctx, "GET", "/_cat/indices?format=json&h=index&health=red&expand_wildcards=all", nil, &red)
	})
	if len(red) == 0 {
		w.shop.AwaitFlow()
		return how + role, true
	}
	for _, x := range red {
		if how == "wiped" { // as status tells a person to
			w.Eventually(func() error { return w.search.Call(ctx, "DELETE", "/"+x.Index+"?ignore_unavailable=true", nil, nil) })
		}
	}
	return how + role + " with a copy", true
}

// elect lasts until a write has come through another primary.
func (w *world) elect(random *rand.Rand) (string, bool) {
	ctx, how := w.t.Context(), oneOf(random, "stepped down", "killed", "paused")
	mend := w.shared.takeTurn(inMongo)
	old, err := w.mongo.Primary(ctx)
	if err != nil || how == "stepped down" {
		defer mend()
		testenv.Must(w.t, errors.Join(err, w.mongo.StepDown(ctx)))
	} else {
		defer mend(takeDown(old, how))
	}
	next, err := w.mongo.Primary(ctx)
	testenv.Must(w.t, err)
	if how != "paused" { // a request that is already with a paused primary waits for it
		w.shop.AwaitFlow()
	}
	return how, next != old
}

// failOver lasts until a write has reached another Redis master.
func (w *world) failOver(random *rand.Rand) (string, bool) {
	ctx, how := w.t.Context(), oneOf(random, "asked", "killed", "paused")
	mend := w.shared.takeTurn(inRedis)
	old, err := w.redis.Master(ctx)
	if err != nil || how == "asked" {
		defer mend()
		defer w.shared.redisLoss.begin()() // the old master takes writes for a while
		testenv.Must(w.t, errors.Join(err, w.redis.Failover(ctx)))
	} else {
		defer mend(takeDown(old, how))
	}
	w.Eventually(func() error {
		if master, err := w.redis.Master(ctx); err != nil || master != old {
			return err
		}
		return errors.New("the sentinel has not promoted the replica")
	})
	w.shop.AwaitFlow()
	return how, true
}

// restartNode stops or kills any node of MongoDB or Redis, and starts it again at once.
func (w *world) restartNode(random *rand.Rand) (string, bool) {
	name, kill := oneOf(random, inMongo, inRedis), random.IntN(2) == 0
	node := map[string][]*testenv.Node{inMongo: w.mongo.Nodes, inRedis: w.redis.Nodes}[name][random.IntN(3)]
	defer w.shared.takeTurn(name)()
	if kill {
		node.Kill()
	}
	testenv.Must(w.t, node.Restart(w.t.Context()))
	return name, true
}

// answerWith has the proxy give a page of its own to the next bulk request, or to the next of any other kind.
func answerWith(status int) func(*world, *rand.Rand) (string, bool) {
	return func(w *world, random *rand.Rand) (string, bool) {
		when, bulk := oneOf(random, "before", "after"), random.IntN(2) == 0
		return when + " passing on", w.spoil(bulk, testenv.Fault{Page: status, PassOn: when == "after"})
	}
}

// flakyRebuild has the proxy answer a fifth of all requests itself, from the start of a generation to its end.
func (w *world) flakyRebuild(random *rand.Rand) (string, bool) {
	mapping, pages := oneOf(random, shop.Mappings...), testenv.NewPages(random.Uint64(), 0.2)
	w.awaitServing()
	w.leader(0) // or else the command would lead
	old := w.newest(inSearch, mapping).Number
	w.requests.SetHook(pages.Hook)
	defer w.requests.SetHook(nil)
	defer w.Start("resnapshot", mapping, "--sink", inSearch).Kill()
	w.Eventually(func() error {
		if g := w.newest(inSearch, mapping); g.Number == old || g.Stage < serving {
			return fmt.Errorf("the resnapshot of %s is not serving: %+v", mapping, g)
		}
		return nil
	})
	return mapping, pages.Served() > 0
}
