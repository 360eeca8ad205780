package elasticsearch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"
)

const (
	// shardsTimeout ends the wait for a frozen node, which the cluster takes half a minute to give up.
	shardsTimeout = 10 * time.Second
	// replicaGrace is how long the cluster gets to begin placing a replica that nothing else makes us wait for.
	replicaGrace = 10 * time.Second
)

// shardCopy is a primary or a replica that is on a node.
type shardCopy struct {
	Routing struct {
		State   string
		Primary bool
	}
	Store struct {
		Bytes int64 `json:"size_in_bytes"`
	}
	Commit struct {
		UserData struct {
			History string `json:"history_uuid"`
		} `json:"user_data"`
	}
}

func (c shardCopy) isActive() bool {
	return c.Routing.State == "STARTED" || c.Routing.State == "RELOCATING"
}

// shardMap holds, by index and shard number, the copies whose nodes answered.
type shardMap map[string]struct{ Shards map[int][]shardCopy }

// readShards asks the nodes themselves. Unlike the cluster's health, that shows a node which is gone but not yet
// missed, and it needs no right on the cluster.
func (s *Sink) readShards(ctx context.Context, patterns ...string) (shardMap, error) {
	limited, cancel := context.WithTimeout(ctx, shardsTimeout)
	defer cancel()
	reply := struct{ Indices shardMap }{shardMap{}}
	err := s.call(limited, "list the shards", esapi.IndicesStatsRequest{
		Index: patterns, Metric: []string{"store"}, Level: "shards",
		ExpandWildcards: "open,hidden", ForbidClosedIndices: new(false),
		FilterPath: []string{
			"indices.*.shards.*.routing", "indices.*.shards.*.commit.user_data.history_uuid",
			"indices.*.shards.*.store.size_in_bytes",
		},
	}, &reply)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return nil, busyf("a search node has not said which shards it holds in %v", shardsTimeout)
	}
	return reply.Indices, err
}

func (m shardMap) primary(x *index, shard int) (shardCopy, bool) {
	for _, c := range m[x.name].Shards[shard] {
		if c.Routing.Primary && c.isActive() {
			return c, true
		}
	}
	return shardCopy{}, false
}

// histories returns the history UUID of each shard, or nil unless all have a primary.
func (m shardMap) histories(x *index) (histories []string) {
	for shard := range x.number("number_of_shards") {
		primary, ok := m.primary(x, shard)
		if !ok {
			return nil
		}
		histories = append(histories, primary.Commit.UserData.History)
	}
	return histories
}

// hasLostHistory reports whether a shard has begun another history than the noted one.
func (m shardMap) hasLostHistory(x *index, noted []string) bool {
	for shard, history := range noted {
		primary, _ := m.primary(x, shard)
		if now := primary.Commit.UserData.History; now != "" && history != "" && now != history {
			return true
		}
	}
	return false
}

// missingPrimary names the first of so many shards that has no primary, if there is one.
func (m shardMap) missingPrimary(x *index, shards int) error {
	for shard := range shards {
		if _, ok := m.primary(x, shard); !ok {
			return fmt.Errorf("shard %d of the index %s is on no running node: bring its node back, or delete the "+
				"index to have it rebuilt", shard, x.name)
		}
	}
	return nil
}

// copies counts the active copies of one shard, and reports whether another is being made.
func (m shardMap) copies(index string, shard int) (active int, recovering bool) {
	for _, c := range m[index].Shards[shard] {
		if c.isActive() {
			active++
		} else {
			recovering = true
		}
	}
	return active, recovering
}

// mostCopies is the highest number of active copies that a shard of the index has. The cluster can place so many.
func (m shardMap) mostCopies(index string) (most int) {
	for shard := range m[index].Shards {
		active, _ := m.copies(index, shard)
		most = max(most, active)
	}
	return most
}

// progress changes while replicas are made, which keeps a command that waits for them from giving up.
func (m shardMap) progress(index string) string {
	var bytes int64
	for _, copies := range m[index].Shards {
		for _, c := range copies {
			if !c.Routing.Primary {
				bytes += c.Store.Bytes
			}
		}
	}
	return fmt.Sprintf("its replicas hold %d MB", bytes>>20)
}

// checkSafe fails with ErrBusy unless every shard of the generation still has all its writes, and as many copies as
// what it replaces: the owner's other indexes, and those that match takenOver. The caller locks the owner.
func (w *writer) checkSafe(ctx context.Context, v *view, generation int64, takenOver ...string) error {
	e := v.catalog.Generations[generation]
	members, lost := v.members(generation)
	if e == nil || len(lost) > 0 {
		return busyf("generation %d has lost an index, and has to be built again", generation)
	}
	shards, err := w.sink.readShards(ctx, slices.Concat(v.patterns, takenOver)...)
	if err != nil {
		return err
	}
	before := 0
	for _, x := range v.others(e.Owner, generation) {
		before = max(before, shards.mostCopies(x.name))
	}
	for public := range members {
		before = max(before, shards.mostCopies(public))
	}
	for _, public := range slices.Sorted(maps.Keys(members)) {
		x := members[public]
		switch missing := shards.missingPrimary(x, x.number("number_of_shards")); {
		case x.isClosed():
			return busyf("%w", x.writeBlock())
		case missing != nil:
			return busyf("%w", missing)
		case shards.hasLostHistory(x, e.Indexes[public].Histories):
			return busyf("the index %s has lost a shard, and has to be built again", x.name)
		}
		if err := w.checkReplicas(v, x, shards, before); err != nil {
			return err
		}
	}
	return nil
}

// checkReplicas waits for as many copies as there were before, and for those that are on their way. The cluster may
// never place the others.
func (w *writer) checkReplicas(v *view, x *index, shards shardMap, before int) error {
	wanted := 1 + x.number("number_of_replicas")
	for shard := range x.number("number_of_shards") {
		active, recovering := shards.copies(x.name, shard)
		if active >= wanted {
			continue
		}
		if active < before {
			return busyf("shard %d of the index %s has %d of %d copies, and the index that it replaces has %d (%s): "+
				"see GET _cluster/allocation/explain if this lasts",
				shard, x.name, active, wanted, before, shards.progress(x.name))
		}
		w.mu.Lock()
		since := cmp.Or(w.replicasAwaited[x.generation], time.Now())
		w.replicasAwaited[x.generation] = since
		w.mu.Unlock()
		// The control index shows whether there is a node for another copy.
		if recovering || active < shards.mostCopies(v.control.name) && time.Since(since) < replicaGrace {
			return busyf("the replicas of the index %s are being made (%s)", x.name, shards.progress(x.name))
		}
	}
	return nil
}
