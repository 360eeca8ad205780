package elasticsearch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// replicaWait bounds the wait for replicas. Those that take longer go on recovering while the index serves.
const replicaWait = 2 * time.Minute

// Publish implements [sinks.Writer].
func (w *writer) Publish(ctx context.Context, g sinks.Generation) error {
	p, err := decodeOptions(g.Definition)
	if err != nil {
		return err
	}
	serving, err := w.prepare(ctx, g, p)
	if err != nil || serving {
		return err
	}
	if err := w.sink.awaitReplicas(ctx, g.Number); err != nil {
		return err
	}
	if err := w.sink.refresh(ctx, g.Number); err != nil {
		return err
	}
	w.admin.Lock()
	defer w.admin.Unlock()
	return w.update(ctx, func(v *view) error { return w.swap(ctx, v, g) })
}

// prepare gives the generation's indexes their proper settings. For one that is serving, nothing else is left to do.
func (w *writer) prepare(ctx context.Context, g sinks.Generation, p options) (serving bool, err error) {
	w.admin.Lock()
	defer w.admin.Unlock()
	err = w.update(ctx, func(v *view) error {
		members, err := v.publishable(g)
		if err != nil {
			return err
		}
		serving = v.isServing(g.Number)
		foreign, err := w.addMissingAliases(ctx, v, g)
		if err != nil {
			return err
		}
		if err := refuseForeign(foreign, false); err != nil {
			return err
		}
		return w.applyFinalSettings(ctx, v, v.catalog.Generations[g.Number], members, p.tuning.Settings)
	})
	return serving, err
}

// publishable returns the generation's indexes, unless publishing it would show readers less than they should see.
func (v *view) publishable(g sinks.Generation) (map[string]*index, error) {
	if _, err := v.entry(g); err != nil {
		return nil, err
	}
	members, lost := v.members(g.Number)
	if len(lost) > 0 {
		return nil, errLost(v.names.physical(slices.Min(lost), g.Number))
	}
	if len(members) == 0 && braces.Static(g.Definition.Index) {
		return nil, fmt.Errorf("generation %d has no index yet", g.Number)
	}
	for number, e := range v.catalog.Generations {
		if e.Owner == g.Owner && number > g.Number && v.isServing(number) {
			return nil, fmt.Errorf("%w: generation %d has replaced generation %d", sinks.ErrFenced, number, g.Number)
		}
	}
	return members, nil
}

func errLost(index string) error {
	return fmt.Errorf("%w: the index %s was deleted or replaced", sinks.ErrFenced, index)
}

// awaitReplicas waits for the replicas that have a node. It gives up quietly without the right to ask.
func (s *Sink) awaitReplicas(ctx context.Context, generation int64) error {
	err := s.call(ctx, "wait for replicas", esapi.ClusterHealthRequest{
		Index: []string{s.names.physical("*", generation)}, ExpandWildcards: "all",
		WaitForNoInitializingShards: new(true), Timeout: replicaWait,
	}, nil)
	if f, ok := errors.AsType[*failure](err); ok && (f.status == http.StatusRequestTimeout || f.kind() == kindDenied) {
		return nil
	}
	return err
}

// swap moves every alias that readers use from the owner's older indexes to the generation, in one step.
func (w *writer) swap(ctx context.Context, v *view, g sinks.Generation) error {
	members, err := v.publishable(g)
	if err != nil || v.isServing(g.Number) {
		return err
	}
	for _, x := range members {
		if x.isClosed() {
			return x.writeBlock()
		}
	}
	foreign, err := w.sink.foreignNames(ctx, v, g.Owner, slices.Collect(maps.Keys(members)))
	if err != nil {
		return err
	}
	if err := refuseForeign(foreign, g.TakeOver); err != nil {
		return err
	}

	// wanted holds the read aliases of each new index. Later sources override earlier ones.
	wanted := map[string]map[string]aliasProperties{}
	for public := range members {
		wanted[public] = map[string]aliasProperties{}
		maps.Copy(wanted[public], v.catalog.Generations[g.Number].Indexes[public].Aliases)
	}
	actions, err := w.takeOver(ctx, foreign, wanted)
	if err != nil {
		return err
	}
	actions = append(actions, v.removeOldReadAliases(g, wanted)...)
	for public, aliases := range wanted {
		// No public name is carried over from elsewhere: each must lead to its own index alone, unfiltered.
		for alias, properties := range aliases {
			if members[alias] == nil {
				actions = append(actions, addAlias(members[public].name, alias, properties))
			}
		}
		actions = append(actions, addAlias(members[public].name, public, nil))
	}
	actions = append(actions, addAlias(v.control.name, v.names.serving(g.Number), hiddenAlias))
	return w.sink.commit(ctx, v, actions)
}

// removeOldReadAliases takes the read aliases off the owner's older indexes. It adds the users' own to wanted,
// for the index that succeeds each.
func (v *view) removeOldReadAliases(g sinks.Generation, wanted map[string]map[string]aliasProperties) []action {
	var actions []action
	for _, x := range v.all() {
		if !v.isOwnedBy(x.name, g.Owner) || x.generation >= g.Number {
			continue
		}
		successor := wanted[x.public]
		if braces.Static(g.Definition.Index) {
			successor = wanted[g.Definition.Index]
		}
		for alias, properties := range x.readAliases() {
			actions = append(actions, removeAlias(x.name, alias))
			if successor != nil && alias != x.public {
				successor[alias] = properties
			}
		}
	}
	for number, e := range v.catalog.Generations {
		if e.Owner == g.Owner && v.isServing(number) {
			actions = append(actions, removeAlias(v.control.name, v.names.serving(number)))
		}
	}
	return actions
}

// takeOver frees the names that belong to something else. The aliases of an index that has to go are added to wanted.
func (w *writer) takeOver(
	ctx context.Context, foreign map[string]foreignName, wanted map[string]map[string]aliasProperties,
) ([]action, error) {
	var actions []action
	for public, c := range foreign {
		for _, holder := range c.holders {
			// An index that is deleted in the same request takes its aliases with it.
			if foreign[holder].what != foreignIndex {
				actions = append(actions, removeAlias(holder, public))
			}
		}
		if c.what != foreignIndex {
			continue
		}
		var found map[string]index
		request := esapi.IndicesGetAliasRequest{Index: []string{sinkfacts.InPath(public)}, ExpandWildcards: "all"}
		if err := w.sink.call(ctx, "list the aliases of "+public, request, &found); err != nil {
			return nil, err
		}
		maps.Copy(wanted[public], found[public].Aliases)
		actions = append(actions, removeIndex(public))
	}
	return actions, nil
}
