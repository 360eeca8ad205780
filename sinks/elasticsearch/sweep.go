package elasticsearch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

// Sweep implements [sinks.Writer].
func (w *writer) Sweep(ctx context.Context, owner string, below int64) error {
	return w.sweep(ctx, owner, below, func(_ *view, number int64) bool { return number < below })
}

// SweepExcept implements [sinks.StagingWriter].
func (w *writer) SweepExcept(ctx context.Context, g sinks.Generation, live []int64) error {
	return w.sweep(ctx, g.Owner, g.Number, func(v *view, number int64) bool {
		return !slices.Contains(live, number) && (number < g.Number || number > g.Number && !v.isServing(number))
	})
}

func (w *writer) sweep(ctx context.Context, owner string, published int64, selected func(*view, int64) bool) error {
	defer w.lock(owner)()
	v, err := w.readView(ctx, sinks.Generation{Owner: owner})
	if err != nil {
		return err
	}
	// A node may have failed since the swap, and the old indexes may then be the only whole copy.
	isSelected := func(x *index) bool { return selected(v, x.generation) }
	if v.isServing(published) && slices.ContainsFunc(v.others(owner, published), isSelected) {
		err = w.checkSafe(ctx, v, published)
	}
	if err == nil {
		err = w.deleteGenerations(ctx, owner, selected)
	}
	return busyIfBlocked(err)
}

// deleteGenerations deletes those of the owner's generations that are selected. They leave the catalog first, so that
// an index which another partition is creating either is found here or cannot be listed. The caller locks the owner.
func (w *writer) deleteGenerations(ctx context.Context, owner string, selected func(v *view, number int64) bool) error {
	unlisted := map[int64]bool{}
	return w.update(ctx, sinks.Generation{Owner: owner}, func(v *view) error {
		var found []int64
		for number, e := range v.catalog.Generations {
			if e.Owner == owner && selected(v, number) {
				found = append(found, number)
			}
		}
		if len(found) == 0 {
			w.routesMu.Lock()
			maps.DeleteFunc(w.routes, func(number int64, _ route) bool { return unlisted[number] })
			w.routesMu.Unlock()
			deletions := v.deletions(func(x *index) bool {
				return x.owner == owner && (unlisted[x.generation] || selected(v, x.generation))
			})
			return w.commit(ctx, v, append(deletions, v.staleServingAliases()...))
		}
		for _, number := range found {
			delete(v.catalog.Generations, number)
			unlisted[number] = true
		}
		return cmp.Or(w.writeCatalog(ctx, v.catalog), retry.ErrOvertaken)
	})
}

// deleteIndexes deletes those of our unlisted indexes that are selected. The caller locks the owner.
func (w *writer) deleteIndexes(ctx context.Context, g sinks.Generation, selected func(*index) bool) error {
	return w.update(ctx, g, func(v *view) error { return w.commit(ctx, v, v.deletions(selected)) })
}

// deletions removes the indexes that are selected, if they have our marker and their generation is not listed.
// Unlike the delete index API, an _aliases request can be fenced.
func (v *view) deletions(selected func(*index) bool) []action {
	var actions []action
	for _, x := range v.indexes {
		if x.marked && v.catalog.Generations[x.generation] == nil && selected(x) {
			actions = append(actions, removeIndex(x.name))
		}
	}
	return actions
}

// staleServingAliases removes the serving aliases of generations that are not listed, and are no other owner's. Only
// partition 0 can tell, because nobody else lists or publishes one of those while it reads its view.
func (v *view) staleServingAliases() []action {
	var actions []action
	for alias := range v.control.Aliases {
		number, err := strconv.ParseInt(strings.TrimPrefix(alias, v.names.servingPrefix()), 10, 64)
		if err == nil && alias == v.names.serving(number) && v.catalog.Generations[number] == nil && !v.isOthers(number) {
			actions = append(actions, removeAlias(v.control.name, alias))
		}
	}
	return actions
}
