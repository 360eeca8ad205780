package elasticsearch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

const concurrentCreations = 4

// route is how a writer reaches one generation. Its map is replaced, never changed.
type route struct {
	// aliases holds the write alias for each public name.
	aliases  map[string]string
	pipeline string
	// complete means that it reaches every index of the generation, so a name that is not in aliases was not listed.
	complete bool
	// deletes is nil once the generation is published.
	deletes *recentDeletes
}

func (w *writer) route(generation int64) route {
	w.routesMu.RLock()
	defer w.routesMu.RUnlock()
	return w.routes[generation]
}

// missing lists the public names that the route does not reach.
func (r route) missing(publics []string) []string {
	return slices.DeleteFunc(slices.Clone(publics), func(public string) bool { return r.aliases[public] != "" })
}

// makeWritable makes the generation's indexes for the public names writable: it creates them, adds them to the
// catalog, and gives them their aliases and copy settings. A name that gets no index has a result in unwritable, unless
// its index is lost. The caller locks the owner.
func (w *writer) makeWritable(ctx context.Context, g sinks.Generation, p options, publics []string) (
	r route, unwritable map[string]sinks.Result, err error,
) {
	r, unwritable = w.route(g.Number), map[string]sinks.Result{}
	publics = slices.DeleteFunc(r.missing(publics), func(public string) bool {
		reason := w.sink.names.whyInvalid(public, g.Number)
		if reason == "" && len(r.aliases) >= p.tuning.MaxIndexes && r.complete {
			reason = tooManyIndexes(public, p)
		}
		if reason != "" {
			unwritable[public] = sinks.Result{Outcome: sinks.Refused, Reason: reason}
		}
		return reason != ""
	})
	if len(publics) == 0 {
		return r, unwritable, nil
	}
	triedCreating := false
	err = w.update(ctx, g, func(v *view) error {
		if _, err := v.entry(g); err != nil {
			if triedCreating {
				// The sweep may have missed what we have just created.
				err = errors.Join(err, w.deleteIndexes(ctx, g, func(x *index) bool {
					return x.generation == g.Number && slices.Contains(publics, x.public) && len(x.terms()) == 0
				}))
			}
			return err
		}
		accepted, err := w.acceptNames(ctx, v, g, p, publics, unwritable)
		if err != nil {
			return err
		}
		absent := slices.DeleteFunc(slices.Clone(accepted), func(public string) bool {
			return v.indexes[v.names.physical(public, g.Number)] != nil
		})
		if len(absent) > 0 {
			triedCreating = true
			return w.createIndexes(ctx, g, p, absent, unwritable)
		}
		if err := w.addToCatalog(ctx, v, g, accepted); err != nil {
			return err
		}
		if _, err := w.addMissingAliases(ctx, v, g); err != nil {
			return err
		}
		r, err = w.storeRoute(ctx, v, g, p, unwritable)
		return err
	})
	return r, unwritable, err
}

// storeRoute makes the route to the generation's indexes. One that cannot be written yet gets a result in unwritable.
func (w *writer) storeRoute(
	ctx context.Context, v *view, g sinks.Generation, p options, unwritable map[string]sinks.Result,
) (route, error) {
	e := v.catalog.Generations[g.Number]
	members, _ := v.members(g.Number)
	r := route{aliases: map[string]string{}, pipeline: p.fixed.IngestPipeline}
	for public, x := range members {
		if !w.reaches(x) || e.Indexes[public].Histories == nil {
			reason := cmp.Or(x.writeBlock(), fmt.Errorf("not every shard of the index %s has started", x.name))
			unwritable[public] = sinks.Result{Outcome: sinks.Deferred, Reason: reason.Error()}
			delete(members, public)
		} else {
			r.aliases[public] = w.term.alias(x.name)
		}
	}
	r.complete = len(members) == e.countListed()
	if w.term.partition == 0 && !e.Sealed {
		if err := w.applyCopySettings(ctx, v, e, members); err != nil {
			return w.route(g.Number), err
		}
	}
	w.routesMu.Lock()
	defer w.routesMu.Unlock()
	if !v.isServing(g.Number) {
		r.deletes = cmp.Or(w.routes[g.Number].deletes, new(recentDeletes))
	}
	w.routes[g.Number] = r
	return r, nil
}

// reaches reports whether the index has this term's alias, or can be given it.
func (w *writer) reaches(x *index) bool { return !x.isReadOnly() || x.has(w.term.alias(x.name)) }

// acceptNames returns the names that are not in the catalog yet and may join it, and refuses the others.
func (w *writer) acceptNames(
	ctx context.Context, v *view, g sinks.Generation, p options, publics []string, unwritable map[string]sinks.Result,
) ([]string, error) {
	e := v.catalog.Generations[g.Number]
	_, lost := v.members(g.Number)
	candidates := slices.DeleteFunc(slices.Clone(publics), func(public string) bool {
		if r := e.Indexes[public]; r != nil && r.Forgotten {
			unwritable[public] = sinks.Result{Outcome: sinks.Superseded}
		}
		_, settled := unwritable[public]
		return settled || e.lists(public) || slices.Contains(lost, public)
	})
	var foreign map[string]foreignName
	if v.isServing(g.Number) {
		// Taking over is consent for one moment, that of publishing. It does not reach names that turn up later.
		var err error
		if foreign, err = w.sink.foreignNames(ctx, v, g.Owner, candidates); err != nil {
			return nil, err
		}
	}
	var accepted []string
	for _, public := range candidates {
		name := v.names.physical(public, g.Number)
		var reason string
		if c, taken := foreign[public]; taken {
			reason = c.explain(public)
		} else if v.indexes[name] != nil && !v.isOwnedBy(name, g.Owner) {
			reason = fmt.Sprintf("the index %s was not created by this mapping: delete it", name)
		} else if e.countListed()+len(accepted) >= p.tuning.MaxIndexes {
			reason = tooManyIndexes(public, p)
		} else {
			accepted = append(accepted, public)
			continue
		}
		unwritable[public] = sinks.Result{Outcome: sinks.Refused, Reason: reason}
	}
	return accepted, nil
}

func tooManyIndexes(public string, p options) string {
	return fmt.Sprintf("the index %q would exceed max_indexes (%d): raise it, or use a template with fewer values",
		public, p.tuning.MaxIndexes)
}

// createIndexes makes the indexes, and then asks its caller to look again.
func (w *writer) createIndexes(
	ctx context.Context, g sinks.Generation, p options, publics []string, unwritable map[string]sinks.Result,
) error {
	errs := make([]error, len(publics))
	var group errgroup.Group
	group.SetLimit(concurrentCreations)
	for i, public := range publics {
		group.Go(func() error {
			errs[i] = w.sink.createIndex(ctx, g, p, public)
			return nil
		})
	}
	_ = group.Wait()
	for i, err := range errs {
		switch k := kindOf(err); {
		case k == kindBusy, k == kindBlocked:
			unwritable[publics[i]] = sinks.Result{Outcome: sinks.Deferred, Reason: err.Error()}
		case k == kindGone:
			unwritable[publics[i]] = sinks.Result{Outcome: sinks.Refused, Reason: err.Error()}
		case err != nil:
			return err
		}
	}
	return retry.ErrOvertaken
}

// addToCatalog adds existing indexes to the catalog, and notes the histories of every index that has none yet.
func (w *writer) addToCatalog(ctx context.Context, v *view, g sinks.Generation, publics []string) (err error) {
	listed, changed := v.catalog.Generations[g.Number].Indexes, len(publics) > 0
	for _, public := range publics {
		x := v.indexes[v.names.physical(public, g.Number)]
		listed[public] = &indexEntry{UUID: x.uuid(), Aliases: x.readAliases()}
	}
	var shards shardMap
	members, _ := v.members(g.Number)
	for public, x := range members {
		if listed[public].Histories != nil {
			continue
		}
		if shards == nil {
			if shards, err = w.sink.readShards(ctx, v.names.physical("*", g.Number)); err != nil {
				return err
			}
		}
		listed[public].Histories = shards.histories(x)
		changed = changed || listed[public].Histories != nil
	}
	if !changed {
		return nil
	}
	return w.writeCatalog(ctx, v.catalog)
}

// addMissingAliases gives each listed index of a generation its aliases, in one step: a write alias for
// every partition and, if the generation is serving, the public name. It returns the public names that are taken.
func (w *writer) addMissingAliases(ctx context.Context, v *view, g sinks.Generation) (map[string]foreignName, error) {
	if _, err := v.entry(g); err != nil {
		return nil, err
	}
	members, _ := v.members(g.Number)
	serving, terms := v.isServing(g.Number), v.control.terms()
	var actions []action
	var unnamed []string
	for public, x := range members {
		if x.isReadOnly() {
			continue
		}
		if serving && !x.has(public) {
			unnamed = append(unnamed, public)
		}
		if !serving && len(x.terms()) == 0 {
			// Through the aliases that templates gave it, readers would see each document twice.
			for alias := range x.Aliases {
				actions = append(actions, removeAlias(x.name, alias))
			}
		}
		actions = append(actions, x.termAliases(terms...)...)
	}
	foreign, err := w.sink.foreignNames(ctx, v, g.Owner, unnamed)
	if err != nil {
		return nil, err
	}
	for _, public := range unnamed {
		if _, taken := foreign[public]; !taken {
			actions = append(actions, addAlias(members[public].name, public, nil))
		}
	}
	return foreign, w.commit(ctx, v, actions)
}
