package testenv

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Running returns the first node that is neither ended nor paused, or else the first.
func (s *SearchServer) Running() *Node {
	return s.Nodes[max(slices.IndexFunc(s.Nodes, (*Node).running), 0)]
}

// Call is [Servers.CallSearch] for the node that Running returns.
func (s *SearchServer) Call(ctx context.Context, method, path string, body, reply any) error {
	return callSearch(ctx, s.client, method, s.URLs[slices.Index(s.Nodes, s.Running())]+path, body, reply)
}

// AwaitHealth waits until the cluster consists of just the nodes that are neither ended nor paused, no shard is on its
// way, and the status is "green", "yellow" or "red", or a better one.
func (s *SearchServer) AwaitHealth(ctx context.Context, status string) error {
	return poll(ctx, patience, func(ctx context.Context) error {
		running := slices.DeleteFunc(slices.Clone(s.Nodes), func(n *Node) bool { return !n.running() })
		path := fmt.Sprintf("/_cluster/health?wait_for_status=%s&wait_for_nodes=%d&timeout=2s"+
			"&wait_for_no_initializing_shards=true&wait_for_no_relocating_shards=true", status, len(running))
		return s.Call(ctx, http.MethodGet, path, nil, nil)
	})
}

// Manager returns the cluster manager, and waits until there is one that is neither ended nor paused.
func (s *SearchServer) Manager(ctx context.Context) (manager *Node, err error) {
	err = poll(ctx, patience, func(ctx context.Context) error {
		var rows []struct{ Node string }
		if err := s.Call(ctx, http.MethodGet, "/_cat/master?format=json", nil, &rows); err != nil {
			return err
		}
		for _, row := range rows {
			if manager = s.named(row.Node); manager != nil && manager.running() {
				return nil
			}
		}
		return errors.New("the search cluster has no manager")
	})
	return manager, err
}

// Shard is one copy of a shard.
type Shard struct {
	Index   string
	Number  int
	Primary bool
	State   string // UNASSIGNED, INITIALIZING, STARTED or RELOCATING
	Node    *Node  // nil if it is unassigned; the one that it leaves if it is relocating
}

// Shards returns the copies of every shard of the indexes, hidden or not, that a name, an alias or a pattern leads to.
func (s *SearchServer) Shards(ctx context.Context, target string) ([]Shard, error) {
	var rows []struct{ Index, Shard, Prirep, State, Node string }
	err := s.Call(ctx, http.MethodGet, "/_cat/shards/"+target+"?format=json&s=index,shard,prirep", nil, &rows)
	var shards []Shard
	for _, row := range rows {
		number, _ := strconv.Atoi(row.Shard)
		shards = append(shards, Shard{row.Index, number, row.Prirep == "p", row.State, s.named(row.Node)})
	}
	return shards, err
}

// Holder returns the node that has the primary of a shard of an index.
func (s *SearchServer) Holder(ctx context.Context, index string, number int) (*Node, error) {
	shards, err := s.Shards(ctx, index)
	for _, shard := range shards {
		if shard.Number == number && shard.Primary && shard.Node != nil {
			return shard.Node, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("no node holds shard %d of %s", number, index), err)
}

// named finds a node by its name, which is its address. The _cat API may add more after a space.
func (s *SearchServer) named(name string) *Node {
	for _, node := range s.Nodes {
		if first, _, _ := strings.Cut(name, " "); first == node.Addr {
			return node
		}
	}
	return nil
}
