package elasticsearch

import (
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
	// complete means that no index of the generation was lost, so a name that is not in aliases was not listed.
	complete bool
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
// its index is lost. The caller holds admin.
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
	err = w.update(ctx, func(v *view) error {
		e, err := v.entry(g)
		if err != nil {
			if triedCreating {
				// The sweep may have missed what we have just created.
				err = errors.Join(err, w.deleteIndexes(ctx, func(x *index) bool {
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
		members, lost := v.members(g.Number)
		if w.term.partition == 0 && !e.Sealed {
			if err := w.applyCopySettings(ctx, v, e, members); err != nil {
				return err
			}
		}
		r = route{aliases: map[string]string{}, pipeline: p.fixed.IngestPipeline, complete: len(lost) == 0}
		for public, x := range members {
			r.aliases[public] = w.term.alias(x.name)
		}
		w.routesMu.Lock()
		defer w.routesMu.Unlock()
		w.routes[g.Number] = r
		return nil
	})
	return r, unwritable, err
}

// acceptNames returns the names that are not in the catalog yet and may join it, and refuses the others.
func (w *writer) acceptNames(
	ctx context.Context, v *view, g sinks.Generation, p options, publics []string, unwritable map[string]sinks.Result,
) ([]string, error) {
	listed := v.catalog.Generations[g.Number].Indexes
	candidates := slices.DeleteFunc(slices.Clone(publics), func(public string) bool {
		_, settled := unwritable[public]
		return settled || listed[public] != nil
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
		} else if len(listed)+len(accepted) >= p.tuning.MaxIndexes {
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
			_, errs[i] = w.sink.createIndex(ctx, g, p, public)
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

// addToCatalog adds existing indexes to the catalog.
func (w *writer) addToCatalog(ctx context.Context, v *view, g sinks.Generation, publics []string) error {
	if len(publics) == 0 {
		return nil
	}
	for _, public := range publics {
		x := v.indexes[v.names.physical(public, g.Number)]
		v.catalog.Generations[g.Number].Indexes[public] = &indexEntry{UUID: x.uuid(), Aliases: x.readAliases()}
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
	var hidden []string
	for public, x := range members {
		if serving && !x.has(public) {
			hidden = append(hidden, public)
		}
		if !serving && len(x.terms()) == 0 {
			// Through the aliases that templates gave it, readers would see each document twice.
			for alias := range x.Aliases {
				actions = append(actions, removeAlias(x.name, alias))
			}
		}
		for _, t := range terms {
			if !x.has(t.alias(x.name)) {
				actions = append(actions, addAlias(x.name, t.alias(x.name), hiddenAlias))
			}
		}
	}
	foreign, err := w.sink.foreignNames(ctx, v, g.Owner, hidden)
	if err != nil {
		return nil, err
	}
	for _, public := range hidden {
		if _, taken := foreign[public]; !taken {
			actions = append(actions, addAlias(members[public].name, public, nil))
		}
	}
	return foreign, w.sink.commit(ctx, v, actions)
}
