package source

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// Hazard is a way in which a mapping runs over the collections that exist, and yet loses data without an error.
type Hazard struct {
	Text, Fix string
	// Severe means that equal ids are enough for one document to replace another.
	Severe bool
}

// Hazards lists those of a mapping over the listed collections.
func Hazards(m *mapping.Mapping, listed []snapshot.Collection) []Hazard {
	var sources []mapping.Namespace
	exists := map[mapping.Namespace]bool{}
	for _, c := range listed {
		if exists[c.Namespace] = true; c.Source && c.Watchable() {
			sources = append(sources, c.Namespace)
		}
	}
	hazards := sharedLocations(m.Definition(), sources)
	for _, ns := range sources {
		for _, join := range m.Joins() {
			if joined := (mapping.Namespace{DB: ns.DB, Collection: join.From}); !exists[joined] {
				exists[joined], hazards = true, append(hazards, missingJoin(m.Definition().Name, joined))
			}
		}
	}
	return hazards
}

func missingJoin(name string, ns mapping.Namespace) Hazard {
	if strings.Contains(ns.Collection, ".") {
		return Hazard{
			Text: fmt.Sprintf("mapping %s joins %s, but the database %s has no such collection, so every join is empty: "+
				"MongoDB joins within one database, and takes all of from as a collection's name", name, ns.Collection, ns.DB),
			Fix: "write only the collection's name in from; one of another database must first be copied to " + ns.DB,
		}
	}
	return Hazard{
		Text: fmt.Sprintf("mapping %s joins %s, which does not exist yet, so every join is empty", name, ns),
		Fix:  "if it should, compare the spelling with what `show collections` prints; MongoDB joins within one database",
	}
}

// Pattern returns what a template of the definition can render in a collection, with * for what only a document tells.
func Pattern(d mapping.Definition, template string, ns mapping.Namespace) string {
	return braces.Replace(template, func(p braces.Piece) string {
		value, known := map[string]string{"$db": ns.DB, "$collection": ns.Collection}[p.Name()]
		switch {
		case !known:
			return "*"
		case d.Format == mapping.FormatSearch && template == d.Index || p.Calls("lower"):
			return strings.ToLower(value)
		}
		return value
	})
}

// sharedLocations finds the collections that the templates do not keep apart after all: their names differ only in
// case, or run into what stands beside them.
func sharedLocations(d mapping.Definition, sources []mapping.Namespace) (hazards []Hazard) {
	if d.UniqueIDs || !d.HasBody() {
		return nil
	}
	groups := map[mapping.Location][]string{}
	var locations []mapping.Location
	for _, ns := range sources {
		at := mapping.Location{Index: Pattern(d, d.Index, ns), Key: Pattern(d, d.Key, ns), Member: Pattern(d, d.Member, ns)}
		if groups[at] = append(groups[at], ns.String()); len(groups[at]) == 1 {
			locations = append(locations, at)
		}
	}
	const fix = "leave one out with except and give it a mapping of its own, or put {{$db}} and {{$collection}} in the " +
		"id or key without lower, each followed by a character that no name has; if they never meet, set unique_ids: true"
	// In this order, those that can overlap with a location follow it directly.
	start := func(l mapping.Location) string { return before(l.Index+"\x00"+l.Key, "*") }
	slices.SortStableFunc(locations, func(a, b mapping.Location) int { return cmp.Compare(start(a), start(b)) })
	for i, a := range locations {
		if len(groups[a]) > 1 {
			hazards = append(hazards, Hazard{Severe: true, Fix: fix, Text: fmt.Sprintf(
				"mapping %s sends %s to the same locations %s: a document hides its match in the other collection, and "+
					"deleting either removes both", d.Name, strings.Join(groups[a], " and "), a)})
		}
		for _, b := range locations[i+1:] {
			if !strings.HasPrefix(start(b), start(a)) {
				break
			}
			if runsInto(a.Index, b.Index) && runsInto(a.Key, b.Key) && runsInto(a.Member, b.Member) {
				hazards = append(hazards, Hazard{Fix: fix, Text: fmt.Sprintf(
					"mapping %s sends %s to %s and %s to %s, which can be the same id or key: one document would then hide "+
						"the other", d.Name, groups[a][0], a, groups[b][0], b)})
			}
		}
	}
	return hazards
}

// runsInto reports whether two patterns can give one name. It leaves out those that differ only between two fields,
// which would take a value that spells out the other collection's name.
func runsInto(a, b string) bool {
	end := func(pattern string) string { return pattern[strings.LastIndex(pattern, "*")+1:] }
	return a == b || glob.Overlap(a, b) && (before(a, "*") != before(b, "*") || end(a) != end(b))
}

func before(text, separator string) string {
	text, _, _ = strings.Cut(text, separator)
	return text
}
