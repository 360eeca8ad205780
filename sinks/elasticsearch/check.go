package elasticsearch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// Check implements [sinks.Writer].
func (w *writer) Check(ctx context.Context, generations []sinks.Generation) ([]int64, error) {
	found, err := w.CheckIndexes(ctx, generations)
	for _, deleted := range found.Deleted {
		found.Wiped = append(found.Wiped, deleted.Generation)
	}
	if err == nil && len(found.Wiped) == 0 && len(found.Blocked) > 0 {
		err = errors.New(found.Blocked[0].Reason)
	}
	return slices.Compact(found.Wiped), err
}

// CheckIndexes implements [sinks.IndexWriter]. A serving generation also counts as wiped when something else has taken
// one of its public names: readers no longer see it, and the rebuild will name the cause.
func (w *writer) CheckIndexes(ctx context.Context, generations []sinks.Generation) (found sinks.Findings, _ error) {
	v, err := w.sink.readLightView(ctx)
	if err != nil {
		return found, err
	}
	if err := w.checkTerm(v); err != nil {
		return found, err
	}
	w.echoMu.Lock()
	err = w.checkEcho(ctx)
	w.echoMu.Unlock()
	if err != nil {
		return found, err
	}
	shards, problem := w.sink.readShards(ctx, v.names.patterns()...)
	if problem == nil && len(v.blocked(generations, shards)) > 0 {
		// A shard that moves while the nodes are asked can be missing from one reply.
		shards, problem = w.sink.readShards(ctx, v.names.patterns()...)
	}
	if problem == nil {
		found.Blocked = v.blocked(generations, shards)
	}
	for _, g := range generations {
		if v.isServing(g.Number) {
			w.forgetDeletes(g.Number)
		}
		if !v.hasLost(g, shards) && !w.needsMending(v, g.Number) {
			continue
		}
		lost, deleted, err := w.inspect(ctx, g, shards)
		if problem, found.Deleted = cmp.Or(problem, err), append(found.Deleted, deleted...); lost && deleted == nil {
			found.Wiped = append(found.Wiped, g.Number)
		}
	}
	if len(found.Wiped)+len(found.Deleted) > 0 {
		// A problem is reported next time, once the caller has dealt with these.
		return found, nil
	}
	return found, cmp.Or(problem, v.control.writeBlock())
}

// hasLost reports whether the generation, one of its indexes or the history of a shard is gone.
func (v *view) hasLost(g sinks.Generation, shards shardMap) bool {
	_, err := v.entry(g)
	_, lost := v.members(g.Number)
	return err != nil || len(lost) > 0 || v.hasLostHistory(g.Number, shards)
}

func (v *view) hasLostHistory(generation int64, shards shardMap) bool {
	members, _ := v.members(generation)
	for public, x := range members {
		if shards.hasLostHistory(x, v.catalog.Generations[generation].Indexes[public].Histories) {
			return true
		}
	}
	return false
}

// onlyDeleted returns the lost indexes of a generation, if its others can go on without them.
func (v *view) onlyDeleted(g sinks.Generation, shards shardMap) (deleted []sinks.IndexFinding) {
	e, err := v.entry(g)
	if err != nil || braces.Static(g.Definition.Index) || !v.isServing(g.Number) || v.hasLostHistory(g.Number, shards) {
		return nil
	}
	_, lost := v.members(g.Number)
	for _, public := range lost {
		if v.indexes[v.names.physical(public, g.Number)] != nil {
			return nil
		}
		deleted = append(deleted, sinks.IndexFinding{Generation: g.Number, Name: public, ID: e.Indexes[public].UUID})
	}
	return deleted
}

// needsMending reports whether an index of a serving generation lacks its public name, or is for this writer to show.
func (w *writer) needsMending(v *view, generation int64) bool {
	members, _ := v.members(generation)
	for public, x := range members {
		if v.isServing(generation) && !x.has(public) && x.writeBlock() == nil {
			return true
		}
	}
	return w.term.partition == 0 && len(v.stillHidden(generation)) > 0
}

// inspect looks at a generation again. It mends the aliases and shows the indexes, or proves that it is lost.
func (w *writer) inspect(
	ctx context.Context, g sinks.Generation, shards shardMap,
) (lost bool, deleted []sinks.IndexFinding, err error) {
	defer w.lock(g.Owner)()
	err = w.update(ctx, g, func(v *view) error {
		if lost, deleted = v.hasLost(g, shards), v.onlyDeleted(g, shards); lost {
			return w.proveLoss(ctx, v, g)
		}
		foreign, err := w.addMissingAliases(ctx, v, g)
		if lost = len(foreign) > 0; err == nil && lost {
			err = w.proveLoss(ctx, v, g)
		}
		if err != nil || w.term.partition != 0 {
			return err
		}
		if lost { // a wildcard must not find our index beside what has taken its name
			return w.hide(ctx, v, slices.DeleteFunc(v.all(), func(x *index) bool {
				return x.generation != g.Number || foreign[x.public].what == ""
			}))
		}
		return w.show(ctx, v, g)
	})
	if err != nil {
		return false, nil, err
	}
	return lost, deleted, nil
}

// proveLoss fails if the view may only seem to lack something: because it is old, or because a wildcard leaves out the
// indexes that the user has no right to.
func (w *writer) proveLoss(ctx context.Context, v *view, g sinks.Generation) error {
	_, lost := v.members(g.Number)
	for _, public := range lost {
		name := v.names.physical(public, g.Number)
		var found map[string]*index
		request := esapi.IndicesGetSettingsRequest{Index: []string{sinkfacts.InPath(name)}, FlatSettings: new(true)}
		if err := w.sink.call(ctx, "look for "+name, request, &found); err != nil && kindOf(err) != kindGone {
			return err
		}
		if x := found[name]; x != nil && (v.indexes[name] == nil || v.indexes[name].uuid() != x.uuid()) {
			return retry.ErrOvertaken
		}
	}
	if err := w.commitAlways(ctx, v, nil); err != nil {
		return err
	}
	return w.writeCatalog(ctx, v.catalog)
}

// blocked returns the indexes of the generations that would refuse writes.
func (v *view) blocked(generations []sinks.Generation, shards shardMap) (found []sinks.IndexFinding) {
	for _, g := range generations {
		members, _ := v.members(g.Number)
		for _, public := range slices.Sorted(maps.Keys(members)) {
			x, started := members[public], len(v.catalog.Generations[g.Number].Indexes[public].Histories)
			if reason := cmp.Or(x.writeBlock(), shards.missingPrimary(x, started)); reason != nil {
				found = append(found, sinks.IndexFinding{Generation: g.Number, Name: public, Reason: reason.Error()})
			}
		}
	}
	return found
}

// writeBlock says why the index would refuse writes, if it would.
func (x *index) writeBlock() error {
	if x.isClosed() {
		return fmt.Errorf("the index %s is closed: open it", x.name)
	}
	if x.setting("blocks.read_only_allow_delete") == "true" {
		return fmt.Errorf("the index %s refuses writes (index.blocks.read_only_allow_delete): "+
			"free disk space on the search nodes, or remove the block", x.name)
	}
	for _, block := range []string{"blocks.write", "blocks.read_only"} {
		if x.setting(block) == "true" {
			return fmt.Errorf("the index %s refuses writes: remove its setting index.%s", x.name, block)
		}
	}
	return nil
}
