package config

import (
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/mapping"
)

// claims maps each index or key template of one sink to the mappings that use it.
type claims map[string][]claim

type claim struct {
	line       int
	definition mapping.Definition
}

// claim refuses a template that another mapping has, unless {{$db}} or {{$collection}} surely keeps the two apart.
func (d *decoder) claim(taken claims, n *node, template string, definition mapping.Definition) {
	if template == "" {
		return
	}
	template = braces.Normalize(template)
	for _, other := range taken[template] {
		if mayCoincide(template, definition.Collections, other.definition.Collections) {
			d.failf(n, "the mapping %q has the same %s on line %d, but each %[2]s belongs to one mapping: "+
				"change one, or list both collections in a single mapping", other.definition.Name, n.key, other.line)
			return
		}
	}
	taken[template] = append(taken[template], claim{line: n.line, definition: definition})
}

func mayCoincide(template string, ours, theirs []string) bool {
	reads := func(variable string) bool {
		return strings.Contains(template, "{{"+variable+"}}") || strings.Contains(template, "{{"+variable+"|lower}}")
	}
	byDB, byCollection := reads("$db"), reads("$collection")
	for _, a := range ours {
		for _, b := range theirs {
			dbA, collectionA, _ := strings.Cut(strings.ToLower(a), ".")
			dbB, collectionB, _ := strings.Cut(strings.ToLower(b), ".")
			if (!byDB || glob.Overlap(dbA, dbB)) && (!byCollection || glob.Overlap(collectionA, collectionB)) {
				return true
			}
		}
	}
	return !byDB && !byCollection
}
