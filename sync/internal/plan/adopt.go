package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

// Config is a process's mappings for one sink, and how much of them it puts into the catalog. Every leader works from
// the catalog, so processes with different configs, as in a rolling update, still agree.
type Config struct {
	Mappings []mapping.Definition
	// All makes the catalog follow the whole config, and Only does so for the named mappings.
	All  bool
	Only []string
	// Removed names a mapping that is known to have left the config.
	Removed string
	// StartedAt is when the process started, on the state server's clock.
	StartedAt time.Time
	// Staged says that the sink keeps generations apart, so that it can go back to one.
	Staged bool
}

// Adopt makes the catalog follow the config. The whole config of a process that started later takes precedence.
func (c Config) Adopt(catalog *state.Catalog) {
	all := c.All && !c.StartedAt.Before(catalog.ConfigFrom)
	if all {
		catalog.ConfigFrom = c.StartedAt
	}
	named := map[string]bool{}
	for _, definition := range c.Mappings {
		if named[definition.Name] = true; all || slices.Contains(c.Only, definition.Name) {
			target := c.targetFor(catalog, definition)
			if define(target, definition); c.Staged {
				goBack(target, catalog.Layout)
			}
		}
	}
	for i := range catalog.Targets {
		if name := catalog.Targets[i].Definition.Name; !named[name] && (all || name == c.Removed) {
			leave(&catalog.Targets[i])
		}
	}
}

// Has reports whether one of the mappings has the name.
func Has(mappings []mapping.Definition, name string) bool {
	return slices.ContainsFunc(mappings, func(d mapping.Definition) bool { return d.Name == name })
}

// targetFor finds a mapping's target by its name, or by its place in the sink if it was renamed, or else adds one.
func (c Config) targetFor(catalog *state.Catalog, definition mapping.Definition) *state.Target {
	if target := catalog.Target(definition.Name); target != nil {
		return target
	}
	for i, target := range catalog.Targets {
		former := target.Definition
		samePlace := former.Index == definition.Index && (former.Index != "" || former.Key == definition.Key)
		if samePlace && !Has(c.Mappings, former.Name) {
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
	if !Equivalent(target.Definition, definition) {
		target.Hold, target.Kept = "", false
	}
	if newest := target.Newest(); newest != nil && newest.Awaits != nil && !target.Definition.Equal(definition) {
		// It is judged again, once each partition has shown that it has not fallen behind while it waited.
		newest.Awaits, newest.Parts, newest.Rechecks = nil, nil, newest.Rechecks+1
	}
	target.Definition, target.Left = definition, false
	remembers := len(target.Forgotten) > 0 && !definition.ForgetDeletedIndexes
	if remembers {
		target.Forgotten = nil
	}
	for i := range target.Generations {
		generation := &target.Generations[i]
		if remembers {
			generation.MarkGap(state.Reason{Cause: state.CauseMappingChanged, Text: "deleted indexes are no longer forgotten"})
		}
		// What needs no rebuild, such as a dynamic index setting, takes effect in place.
		if Equivalent(generation.Definition, definition) {
			generation.Definition = definition
		}
		if !definition.KeepOnDrop && generation.HasDropped() {
			target.Kept = false
			generation.MarkGap(state.Reason{Cause: state.CauseCollection, Text: "a collection is gone, and on_drop is not keep"})
		}
	}
}

func leave(target *state.Target) {
	target.Left, target.Requested, target.Hold, target.Kept, target.Paused = true, nil, "", false, false
	gap := state.Reason{Cause: state.CauseMappingChanged, Text: "the mapping was out of the config for a time"}
	for i := range target.Generations {
		target.Generations[i].MarkGap(gap)
	}
}

// Disagreement says how a target in the catalog, which may be nil, differs from a mapping in a config, or is empty.
func Disagreement(target *state.Target, name, fingerprint string) string {
	switch {
	case target == nil || target.Left:
		return StartedWith("a config that lacks mapping " + name)
	case target.Definition.Fingerprint() != fingerprint:
		return StartedWith("another definition of mapping " + name)
	}
	return ""
}

// StartedWith words a difference between this process's config and the leader's.
func StartedWith(difference string) string {
	return "the running service was started with " + difference + ": reload or restart it with this one"
}

// Equivalent reports whether a generation built from the one definition also serves the other.
func Equivalent(a, b mapping.Definition) bool {
	return a.Equal(b) || a.Fingerprint() == b.Fingerprint()
}
