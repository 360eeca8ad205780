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
		if mayCoincide(template, definition, other.definition) {
			d.failf(n, "the mapping %q has the same %s on line %d, but each %[2]s belongs to one mapping: "+
				"change one, or list both collections in a single mapping", other.definition.Name, n.key, other.line)
			return
		}
	}
	taken[template] = append(taken[template], claim{line: n.line, definition: definition})
}

func mayCoincide(template string, ours, theirs mapping.Definition) bool {
	reads := func(variable string) bool {
		return strings.Contains(template, "{{"+variable+"}}") || strings.Contains(template, "{{"+variable+"|lower}}")
	}
	byDB, byCollection := reads("$db"), reads("$collection")
	for _, a := range ours.Collections {
		for _, b := range theirs.Collections {
			dbA, collectionA, _ := strings.Cut(a, ".")
			dbB, collectionB, _ := strings.Cut(b, ".")
			db, dbMeets := meet(dbA, dbB, byDB)
			collection, collectionMeets := meet(collectionA, collectionB, byCollection)
			both := mapping.Namespace{DB: db, Collection: collection}
			excepted := db != "" && collection != "" &&
				(glob.IsWild(a) && ours.Excepts(both) || glob.IsWild(b) && theirs.Excepts(both))
			if dbMeets && collectionMeets && !excepted {
				return true
			}
		}
	}
	return !byDB && !byCollection
}

// meet reports whether names of two patterns can look the same in a location, which shows them or does not. If they can
// only by being one name, common is the pattern of those names.
func meet(a, b string, shown bool) (common string, meets bool) {
	if shown || a == b && !glob.IsWild(a) {
		common, _ = glob.Intersect(a, b)
	}
	return common, !shown || glob.Overlap(strings.ToLower(a), strings.ToLower(b))
}
