package elasticsearch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// Publish implements [sinks.Writer].
func (w *writer) Publish(ctx context.Context, g sinks.Generation) error {
	return busyIfBlocked(w.publish(ctx, g))
}

func (w *writer) publish(ctx context.Context, g sinks.Generation) error {
	if serving, err := w.stage(ctx, g); err != nil || serving {
		return err
	}
	defer w.lock(g.Owner)()
	if err := w.update(ctx, g, func(v *view) error { return w.swap(ctx, v, g) }); err != nil {
		return err
	}
	return w.update(ctx, g, func(v *view) error { return w.show(ctx, v, g) })
}

// prepare gives the generation's indexes their proper settings. For one that is serving, nothing else is left to do.
func (w *writer) prepare(ctx context.Context, g sinks.Generation, p options) (serving bool, err error) {
	defer w.lock(g.Owner)()
	err = w.update(ctx, g, func(v *view) error {
		members, err := v.publishable(g)
		if err != nil {
			return err
		}
		serving = v.isServing(g.Number)
		if err := w.addToCatalog(ctx, v, g, nil); err != nil {
			return err
		}
		foreign, err := w.addMissingAliases(ctx, v, g)
		if err != nil {
			return err
		}
		if err := refuseForeign(foreign, false); err != nil {
			return err
		}
		if err := w.applyFinalSettings(ctx, v, v.catalog.Generations[g.Number], members, p.tuning.Settings); err != nil {
			return err
		}
		if serving {
			return w.show(ctx, v, g)
		}
		// The swap asks too. Asking here spares a generation that has to wait its refresh, which would wait as well.
		if v, err = w.readView(ctx, g); err != nil {
			return err
		}
		return w.checkSafe(ctx, v, g.Number)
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
		if e.Owner == g.Owner && number > g.Number && v.isServing(number) && !g.Restore {
			return nil, fmt.Errorf("%w: generation %d has replaced generation %d", sinks.ErrFenced, number, g.Number)
		}
	}
	return members, nil
}

func errLost(index string) error {
	return fmt.Errorf("%w: the index %s was deleted or replaced", sinks.ErrFenced, index)
}

// swap moves every alias that readers use from the owner's older indexes to the generation, in one step.
func (w *writer) swap(ctx context.Context, v *view, g sinks.Generation) error {
	members, err := v.publishable(g)
	if err != nil || v.isServing(g.Number) {
		return err
	}
	foreign, err := w.sink.foreignNames(ctx, v, g.Owner, slices.Collect(maps.Keys(members)))
	if err != nil {
		return err
	}
	if err := refuseForeign(foreign, g.TakeOver); err != nil {
		return err
	}
	var takenOver []string
	if len(foreign) > 0 {
		takenOver = []string{sinkfacts.InPath(braces.Prefix(g.Definition.Index) + "*")}
	}
	if err := w.checkSafe(ctx, v, g.Number, takenOver...); err != nil {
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
	if err := w.hide(ctx, v, v.replacedBy(g)); err != nil {
		return err
	}
	return w.commit(ctx, v, actions)
}

// hide comes before the swap, and show after it, so a wildcard finds only the index that the alias leads to.
func (w *writer) hide(ctx context.Context, v *view, indexes []*index) error {
	indexes = slices.DeleteFunc(indexes, (*index).isHidden)
	var actions []action
	for _, x := range indexes {
		actions = append(actions, x.termAliases(w.term)...) // it lacks ours if it was read-only when the term began
	}
	if len(actions) > 0 {
		return cmp.Or(w.commit(ctx, v, actions), retry.ErrOvertaken)
	}
	return w.setHidden(ctx, indexes, true)
}

// show takes the hidden flag off the indexes of a serving generation. Only partition 0 may, with the owner locked.
func (w *writer) show(ctx context.Context, v *view, g sinks.Generation) error {
	hidden := v.stillHidden(g.Number)
	if len(hidden) == 0 {
		return nil
	}
	// A swap to the next generation may still be on its way.
	if err := w.commitAlways(ctx, v, nil); err != nil {
		return err
	}
	return w.setHidden(ctx, hidden, false)
}

// stillHidden returns the indexes that readers reach through their alias, but do not find listed.
func (v *view) stillHidden(generation int64) (hidden []*index) {
	members, _ := v.members(generation)
	for public, x := range members {
		if v.isServing(generation) && x.isHidden() && x.has(public) && !x.isReadOnly() {
			hidden = append(hidden, x)
		}
	}
	return hidden
}

// removeOldReadAliases takes the read aliases off the owner's older indexes. It adds the users' own to wanted,
// for the index that succeeds each.
func (v *view) removeOldReadAliases(g sinks.Generation, wanted map[string]map[string]aliasProperties) []action {
	var actions []action
	for _, x := range v.replacedBy(g) {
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
