package elasticsearch

import (
	"context"
	"maps"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/sinks"
)

var _ sinks.IndexWriter = (*writer)(nil)

// ReleaseIndex implements [sinks.IndexWriter].
func (w *writer) ReleaseIndex(ctx context.Context, g sinks.Generation, name, id string, forget bool) error {
	defer w.lock(g.Owner)()
	w.dropRoutes(g.Number, func(public string) bool { return public == name })
	return w.update(ctx, g, func(v *view) error {
		e, err := v.entry(g)
		if err != nil || !e.lists(name) || e.Indexes[name].UUID != id {
			return err
		}
		e.Indexes[name] = &indexEntry{UUID: id, Deleted: true, Forgotten: forget}
		return w.writeCatalog(ctx, v.catalog)
	})
}

// RemoveIndexes implements [sinks.IndexWriter]. The indexes leave the catalog first, or a check could take them for
// lost.
func (w *writer) RemoveIndexes(ctx context.Context, g sinks.Generation, selected func(name string) bool) error {
	if braces.Static(g.Definition.Index) {
		return sinks.ErrInvalid
	}
	defer w.lock(g.Owner)()
	w.dropRoutes(g.Number, selected)
	return busyIfBlocked(w.update(ctx, g, func(v *view) error {
		e, err := v.entry(g)
		if err != nil {
			return err
		}
		maps.DeleteFunc(e.Indexes, func(public string, r *indexEntry) bool { return selected(public) && !r.Forgotten })
		if err := w.writeCatalog(ctx, v.catalog); err != nil {
			return err
		}
		var actions []action
		for name, x := range v.indexes {
			if x.generation == g.Number && v.isOwnedBy(name, g.Owner) && selected(x.public) && e.Indexes[x.public] == nil {
				actions = append(actions, removeIndex(name))
			}
		}
		return w.commit(ctx, v, actions)
	}))
}

// dropRoutes has the next write to the selected names look for their indexes again.
func (w *writer) dropRoutes(generation int64, selected func(public string) bool) {
	w.routesMu.Lock()
	defer w.routesMu.Unlock()
	if r, ok := w.routes[generation]; ok {
		r.aliases, r.complete = maps.Clone(r.aliases), false
		maps.DeleteFunc(r.aliases, func(public, _ string) bool { return selected(public) })
		w.routes[generation] = r
	}
}
