package check

import (
	"cmp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// target is one mapping in one sink.
type target struct {
	*mapping.Mapping
	name, sink string
	// kind is what the config calls it: a mapping, or an entry of events.
	kind string
	// wouldRun is set once it is known that nothing in the source would put the mapping on hold.
	wouldRun bool
	// collections and samples stay empty if the source cannot be read.
	collections []snapshot.Collection
	samples     []sample
}

// patterns returns what a template can render over the target's collections, with * for what only a document tells.
func (t *target) patterns(template string) []string {
	sources := slices.Clone(t.Patterns())
	if listed := t.sources(); len(listed) > 0 {
		sources = listed
	}
	var patterns []string
	for _, ns := range sources {
		patterns = append(patterns, source.Pattern(t.Definition(), template, ns))
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

// example returns an index name or a Redis key that fits one of the patterns: a sampled one, if there is any.
func (t *target) example(pattern string) string {
	for _, sample := range t.samples {
		if name := cmp.Or(sample.Index, sample.Key); glob.Match(pattern, name) {
			return name
		}
	}
	return strings.ReplaceAll(pattern, "*", "x")
}

func (t *target) sources() (sources []mapping.Namespace) {
	for _, c := range t.collections {
		if c.Source && c.Watchable() {
			sources = append(sources, c.Namespace)
		}
	}
	return sources
}
