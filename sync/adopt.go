package sync

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

// adoptConfig makes the catalog follow this process's config, unless a process that started later has done so with its
// own. Every leader works from the catalog, so processes with different configs, as in a rolling update, still agree.
func (l *lane) adoptConfig(catalog *state.Catalog) {
	r, startedAt := l.candidate.role, l.candidate.startedAt
	if r.adoptAll = r.adoptAll && !startedAt.Before(catalog.ConfigFrom); r.adoptAll {
		catalog.ConfigFrom = startedAt
	}
	l.adopt(catalog, r)
}

// adopt puts into the catalog as much of the lane's mappings as the role says.
func (l Lane) adopt(catalog *state.Catalog, r role) {
	for _, definition := range l.Mappings {
		if r.adoptAll || slices.Contains(r.adopt, definition.Name) {
			define(l.targetFor(catalog, definition), definition)
		}
	}
	for i := range catalog.Targets {
		if name := catalog.Targets[i].Definition.Name; !l.configured(name) && (r.adoptAll || name == r.release) {
			leave(&catalog.Targets[i])
		}
	}
}

func (l Lane) configured(name string) bool {
	return slices.ContainsFunc(l.Mappings, func(d mapping.Definition) bool { return d.Name == name })
}

// targetFor finds a mapping's target by its name, or by its place in the sink if it was renamed, or else adds one.
func (l Lane) targetFor(catalog *state.Catalog, definition mapping.Definition) *state.Target {
	if target := catalog.Target(definition.Name); target != nil {
		return target
	}
	for i, target := range catalog.Targets {
		former := target.Definition
		samePlace := former.Index == definition.Index && (former.Index != "" || former.Key == definition.Key)
		if samePlace && !l.configured(former.Name) {
			return &catalog.Targets[i]
		}
	}
	owner := definition.Name
	for n := 2; slices.ContainsFunc(catalog.Targets, func(t state.Target) bool { return t.Owner == owner }); n++ {
		owner = fmt.Sprintf("%s~%d", definition.Name, n)
	}
	catalog.Targets = append(catalog.Targets, state.Target{Owner: owner})
	return &catalog.Targets[len(catalog.Targets)-1]
}

func define(target *state.Target, definition mapping.Definition) {
	if !equivalent(target.Definition, definition) {
		target.Hold, target.Kept = "", false
	}
	target.Definition, target.Left = definition, false
	for i := range target.Generations {
		generation := &target.Generations[i]
		// What needs no rebuild, such as a dynamic index setting, takes effect in place.
		if equivalent(generation.Definition, definition) {
			generation.Definition = definition
		}
		if !definition.KeepOnDrop && generation.HasDropped() {
			target.Kept = false
			generation.MarkGap(state.Reason{Cause: causeCollection, Text: "a dropped collection is no longer to be kept"})
		}
	}
}

func leave(target *state.Target) {
	target.Left, target.Requested, target.Hold, target.Kept = true, nil, "", false
	gap := state.Reason{Cause: causeMappingChanged, Text: "the mapping was out of the config for a time"}
	for i := range target.Generations {
		target.Generations[i].MarkGap(gap)
	}
}

// disagreement says how a target in the catalog, which may be nil, differs from a mapping in a config, or is empty.
func disagreement(target *state.Target, name, fingerprint string) string {
	switch {
	case target == nil || target.Left:
		return startedWith("a config that lacks mapping " + name)
	case target.Definition.Fingerprint() != fingerprint:
		return startedWith("another definition of mapping " + name)
	}
	return ""
}

func startedWith(difference string) string {
	return "the running service was started with " + difference + ": restart it with this one"
}

// equivalent reports whether a generation built from the one definition also serves the other.
func equivalent(a, b mapping.Definition) bool {
	return reflect.DeepEqual(a, b) || a.Fingerprint() == b.Fingerprint()
}
