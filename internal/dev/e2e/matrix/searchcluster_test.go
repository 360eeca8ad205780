//go:build matrix

package matrix

import (
	"fmt"
	"slices"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// The nodes are slow to start, so the steps share them. Each leaves the cluster whole, with default settings.
func TestThreeSearchNodes(t *testing.T) {
	for _, version := range []string{testenv.OpenSearch3, testenv.Elasticsearch9} {
		t.Run(version, func(t *testing.T) {
			server := testenv.PrivateSearch(t, testenv.SearchOptions{
				Version: version, Nodes: 3, Zones: []string{"a", "b", "c"},
			})
			for _, step := range []struct {
				name string
				test func(searchCluster)
			}{
				{"OldCopyStaysUntilTheNewOneHasItsReplicas", searchCluster.replicas},
				{"OnlyTheSweepWaitsForABackup", searchCluster.backup},
				{"ZoneAwareness", func(c searchCluster) { c.zones(version == testenv.OpenSearch3) }},
				{"ShardsMoveDuringACopyAndWhileTailing", searchCluster.relocation},
				{"ProxyAnswersWithPagesOfItsOwn", searchCluster.pages},
				{"NodeKilledDuringACopyAtPublishingAndWhileTailing", searchCluster.killed},
				{"NodePausedDuringACopyAtPublishingAndWhileTailing", searchCluster.paused},
				{"LostManagerAndRollingRestart", searchCluster.rollingRestart},
			} {
				if !t.Run(step.name, func(t *testing.T) { step.test(searchCluster{server, t}) }) {
					return
				}
			}
		})
	}
}

func (c searchCluster) replicas() {
	d := c.deploy()
	undo := c.set("cluster.routing.allocation.enable", "primaries")
	rebuild := d.resnapshot()
	d.awaitReason("1 of 2 copies")
	d.staysCurrent()
	drill.Equal(c.t, "the serving index", d.Physical(alias), d.first)
	undo()
	d.awaitRebuilt(rebuild)
	d.finish(2)
}

func (c searchCluster) backup() {
	d := c.deploy()
	d.Request("PUT", "/_snapshot/%name%", `{"type": "fs", "settings": {"location": "`+c.BackupDir+`/%name%",
		"max_snapshot_bytes_per_sec": "100b", "chunk_size": "200b"}}`)
	d.Request("PUT", "/_snapshot/%name%/slow", `{"indices": "`+d.first+`", "include_global_state": false}`)
	rebuild := d.resnapshot()
	d.awaitReason("snapshot_in_progress")
	term := d.term()
	d.staysCurrent()
	drill.Equal(c.t, "the new index serves", d.Physical(alias) != d.first, true)
	drill.Equal(c.t, "the old index is kept", slices.Contains(d.Indexes(), d.first), true)
	d.Request("DELETE", "/_snapshot/%name%/slow", "")
	d.awaitRebuilt(rebuild)
	drill.Equal(c.t, "the term", d.term(), term)
	d.finish(2)
}

// Only OpenSearch can insist on a copy in each zone.
func (c searchCluster) zones(balance bool) {
	const prefix = "cluster.routing.allocation.awareness."
	c.set(prefix+"attributes", "zone")
	c.set(prefix+"force.zone.values", "a,b,c")
	if balance {
		c.set(prefix+"balance", "true")
	}
	for _, settings := range []string{"number_of_shards: 3", "number_of_shards: 3, number_of_replicas: 2"} {
		d := c.deployWith(settings)
		d.awaitRebuilt(d.resnapshot())
		d.finish(2)
	}
}

func (c searchCluster) relocation() {
	d := c.deploy()
	rebuild, release := d.stallCopy()
	for _, node := range c.Nodes[:2] {
		c.set("cluster.routing.allocation.exclude._name", node.Addr)
		d.Until("the node holds no shard", func() bool { return !c.holds(node, d.first) && !c.holds(node, d.next()) })
	}
	release()
	d.awaitRebuilt(rebuild)
	d.finish(2)
}

func (c searchCluster) pages() {
	d := c.deploy()
	pages := testenv.NewPages(1, 0.1)
	d.proxy.SetHook(pages.Hook)
	d.awaitRebuilt(d.resnapshot())
	d.Until("the proxy has served 50 pages", func() bool { return pages.Served() >= 50 })
	d.finish(2)
}

func (c searchCluster) killed() {
	c.duringEveryPhase(func(node *testenv.Node, release func(), publishing *deployment) {
		// This one loses its shard for good.
		emptied := c.deploy()
		rebuild, publish := emptied.holdPublishing()
		lost := emptied.next()
		shards := slices.DeleteFunc(c.shards(lost), func(s testenv.Shard) bool { return s.Node != node })
		drill.Equal(c.t, "the node holds a shard of "+lost, len(shards) > 0, true)

		node.Kill()
		release()
		publish()
		for _, d := range []*deployment{publishing, emptied} {
			d.awaitReason("no running node")
			drill.Equal(c.t, "the serving index", d.Physical(alias), d.first)
		}
		other := c.Nodes[(slices.Index(c.Nodes, node)+1)%len(c.Nodes)]
		for _, shard := range shards {
			emptied.Eventually(func() error {
				return c.Call(c.t.Context(), "POST", "/_cluster/reroute", fmt.Appendf(nil, `{"commands": [{
					"allocate_empty_primary": {"index": %q, "shard": %d, "node": %q, "accept_data_loss": true}}]}`,
					lost, shard.Number, other.Addr), nil)
			})
		}
		testenv.Must(c.t, node.Restart(c.t.Context()))
		emptied.awaitRebuilt(rebuild)
		drill.Equal(c.t, "the copy that lost a shard serves", emptied.Physical(alias) == lost, false)
		emptied.finish(3)
	})
}

func (c searchCluster) paused() {
	c.duringEveryPhase(func(node *testenv.Node, release func(), publishing *deployment) {
		node.Pause()
		defer node.Resume()
		release()
		testenv.Must(c.t, c.AwaitHealth(c.t.Context(), "red")) // the others have given it up
		publishing.awaitReason("no running node")
		drill.Equal(c.t, "the serving index", publishing.Physical(alias), publishing.first)
	})
}

// duringEveryPhase has fault break and mend a node while one deployment tails, one copies and one is about to publish.
// The last two wait for release.
func (c searchCluster) duringEveryPhase(fault func(node *testenv.Node, release func(), publishing *deployment)) {
	tailing, copying, publishing := c.deploy(), c.deploy(), c.deploy()
	copied, finishCopy := copying.stallCopy()
	published, publish := publishing.holdPublishing()
	i := slices.IndexFunc(c.Nodes, func(node *testenv.Node) bool {
		return c.holds(node, tailing.first) && c.holds(node, copying.next()) && c.holds(node, publishing.next())
	})
	drill.Equal(c.t, "a node holds a shard of each", i >= 0, true)
	fault(c.Nodes[i], func() { finishCopy(); publish() }, publishing)
	testenv.Must(c.t, c.AwaitHealth(c.t.Context(), "green"))
	copying.awaitRebuilt(copied)
	publishing.awaitRebuilt(published)
	tailing.finish(1)
	copying.finish(2)
	publishing.finish(2)
}

// Here the service is given the nodes' own addresses.
func (c searchCluster) rollingRestart() {
	ctx := c.t.Context()
	d := c.deployWith(threeShards, c.URLs...)
	manager, err := c.Manager(ctx)
	testenv.Must(c.t, err)
	rebuild := d.resnapshot()
	d.AwaitLines(d.service, "snapshot started", 2)
	manager.Kill()
	testenv.Must(c.t, manager.Restart(ctx))
	d.awaitRebuilt(rebuild)
	for _, node := range c.Nodes {
		if node != manager {
			testenv.Must(c.t, c.AwaitHealth(ctx, "green"))
			node.Stop()
			d.staysCurrent()
			testenv.Must(c.t, node.Restart(ctx))
		}
	}
	testenv.Must(c.t, c.AwaitHealth(ctx, "green"))
	d.finish(2)
}
