package sync

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

// Selection chooses targets. The zero value is all of them.
type Selection struct {
	// Mappings holds names of mappings, and Sink the name of a lane.
	Mappings []string
	Sink     string
}

// chosen is one selected mapping in one lane.
type chosen struct {
	lane       Lane
	definition mapping.Definition
}

// choose resolves a selection, and returns the lanes that it touches too.
func (s *Service) choose(selection Selection) (targets []chosen, lanes []Lane, err error) {
	var sinkNames, names []string
	for _, l := range s.configured() {
		sinkNames = append(sinkNames, l.Name)
		if selection.Sink != "" && l.Name != selection.Sink {
			continue
		}
		before := len(targets)
		for _, definition := range l.Mappings {
			names = append(names, definition.Name)
			if len(selection.Mappings) == 0 || slices.Contains(selection.Mappings, definition.Name) {
				targets = append(targets, chosen{lane: l, definition: definition})
			}
		}
		if len(targets) > before {
			lanes = append(lanes, l)
		}
	}
	if selection.Sink != "" && !slices.Contains(sinkNames, selection.Sink) {
		return nil, nil, usagef("the config has no sink %q; it has %s", selection.Sink, strings.Join(sinkNames, ", "))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	for _, name := range selection.Mappings {
		if slices.Contains(names, name) {
			continue
		}
		isEntry := func(e Entry) bool { return e.Definition.Name == name }
		if selection.Sink == "" && slices.ContainsFunc(s.opts.Entries, isEntry) {
			return nil, nil, usagef("%s is an entry of events, which keeps no copy to look at", name)
		}
		if selection.Sink != "" {
			return nil, nil, usagef("no mapping %q goes to %s; these do: %s", name, selection.Sink, strings.Join(names, ", "))
		}
		return nil, nil, usagef("the config has no mapping %q; it has %s", name, strings.Join(names, ", "))
	}
	return targets, lanes, nil
}

// catalogs is every sink's catalog, by the sink's name.
type catalogs map[string]*state.Catalog

// readCatalogs returns some that must not be changed. It fetches only those that have changed since this process has
// last seen them, since they grow with the mappings and commands ask often.
func (s *Service) readCatalogs(ctx context.Context) (catalogs, error) {
	revisions, err := s.store.CatalogRevisions(ctx)
	all := catalogs{}
	for sink, revision := range revisions {
		known, _ := s.lastCatalogs.Load(sink)
		stored, _ := known.(*state.Catalog)
		for _, seen := range []*state.Catalog{stored, s.ledLane(sink, 0).catalog} {
			// A lane of this process may be ahead by now.
			if seen != nil && seen.ConfigFrom.Equal(revision.ConfigFrom) &&
				(seen.Revision == revision.Revision || seen != stored && seen.Revision > revision.Revision) {
				all[sink] = seen
			}
		}
		if all[sink] == nil {
			if all[sink], err = s.store.Catalog(ctx, sink, 0); err != nil {
				return nil, err
			}
		}
		s.lastCatalogs.Store(sink, all[sink])
	}
	return all, err
}

func namesOf(targets []chosen) (names []string) {
	for _, target := range targets {
		names = append(names, target.definition.Name)
	}
	return names
}

// target returns nil if the chosen mapping has never been synced.
func (all catalogs) target(c chosen) *state.Target { return all.find(c.lane.Name, c.definition.Name) }

func (all catalogs) find(sink, name string) *state.Target {
	return cmp.Or(all[sink], &state.Catalog{}).Target(name)
}
