package elasticsearch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// Check implements [sinks.Writer]. A serving generation also counts as wiped when something else has taken one of its
// public names: readers no longer see it, and the rebuild will name the cause.
func (w *writer) Check(ctx context.Context, generations []sinks.Generation) ([]int64, error) {
	v, err := w.sink.readLightView(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.checkTerm(v); err != nil {
		return nil, err
	}
	w.echoMu.Lock()
	err = w.checkEcho(ctx)
	w.echoMu.Unlock()
	if err != nil {
		return nil, err
	}
	shards, problem := w.sink.readShards(ctx, v.names.patterns()...)
	if problem == nil && v.whyUnwritable(generations, shards) != nil {
		// A shard that moves while the nodes are asked can be missing from one reply.
		shards, problem = w.sink.readShards(ctx, v.names.patterns()...)
	}
	var wiped []int64
	for _, g := range generations {
		if v.isServing(g.Number) {
			w.forgetDeletes(g.Number)
		}
		if !v.hasLost(g, shards) && !w.needsMending(v, g.Number) {
			continue
		}
		lost, err := w.inspect(ctx, g, shards)
		if problem = cmp.Or(problem, err); lost {
			wiped = append(wiped, g.Number)
		}
	}
	if len(wiped) > 0 {
		// A problem is reported next time, once the caller has given these generations up.
		return wiped, nil
	}
	if problem != nil {
		return nil, problem
	}
	return nil, v.whyUnwritable(generations, shards)
}

// hasLost reports whether the generation, one of its indexes or the history of a shard is gone.
func (v *view) hasLost(g sinks.Generation, shards shardMap) bool {
	e, err := v.entry(g)
	if err != nil {
		return true
	}
	members, lost := v.members(g.Number)
	for public, x := range members {
		if shards.hasLostHistory(x, e.Indexes[public].Histories) {
			return true
		}
	}
	return len(lost) > 0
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
func (w *writer) inspect(ctx context.Context, g sinks.Generation, shards shardMap) (lost bool, err error) {
	w.admin.Lock()
	defer w.admin.Unlock()
	err = w.update(ctx, func(v *view) error {
		if lost = v.hasLost(g, shards); lost {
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
	return lost && err == nil, err
}

// proveLoss fails if the view may only seem to lack something: because it is old, or because a wildcard leaves out the
// indexes that the user has no right to.
func (w *writer) proveLoss(ctx context.Context, v *view, g sinks.Generation) error {
	if _, lost := v.members(g.Number); len(lost) > 0 {
		public := slices.Min(lost)
		name := v.names.physical(public, g.Number)
		var found map[string]*index
		request := esapi.IndicesGetSettingsRequest{Index: []string{sinkfacts.InPath(name)}, FlatSettings: new(true)}
		if err := w.sink.call(ctx, "look for "+name, request, &found); err != nil && kindOf(err) != kindGone {
			return err
		}
		if x := found[name]; x != nil && x.uuid() == v.catalog.Generations[g.Number].Indexes[public].UUID {
			return retry.ErrOvertaken
		}
	}
	if err := w.sink.commitAlways(ctx, v, nil); err != nil {
		return err
	}
	return w.writeCatalog(ctx, v.catalog)
}

// whyUnwritable says why the control index or one of the generations would refuse writes, if any would.
func (v *view) whyUnwritable(generations []sinks.Generation, shards shardMap) error {
	problem := v.control.writeBlock()
	for _, g := range generations {
		members, _ := v.members(g.Number)
		for _, public := range slices.Sorted(maps.Keys(members)) {
			x, started := members[public], len(v.catalog.Generations[g.Number].Indexes[public].Histories)
			problem = cmp.Or(problem, x.writeBlock(), shards.missingPrimary(x, started))
		}
	}
	return problem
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
