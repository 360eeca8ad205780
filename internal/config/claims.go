package config

import (
	"regexp"
	"strings"

	"github.com/driftless-sync/driftless/mapping"
)

// claims maps each index or key template of one sink to the mappings that use it.
type claims map[string][]claim

type claim struct {
	line       int
	definition mapping.Definition
}

var (
	placeholder   = regexp.MustCompile(`\{\{.*?\}\}`)
	spaceOrQuoted = regexp.MustCompile(`("(?:[^"\\]|\\.)*")|\s+`)
)

// claim refuses a template that another mapping has, unless {{$db}} or {{$collection}} surely keeps the two apart.
func (d *decoder) claim(taken claims, n *node, template string, definition mapping.Definition) {
	if template == "" {
		return
	}
	template = placeholder.ReplaceAllStringFunc(template, func(p string) string {
		return spaceOrQuoted.ReplaceAllString(p, "$1")
	})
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
			if (!byDB || mayOverlap(dbA, dbB)) && (!byCollection || mayOverlap(collectionA, collectionB)) {
				return true
			}
		}
	}
	return !byDB && !byCollection
}

// mayOverlap reports whether one name could match both patterns. It only looks at their ends.
func mayOverlap(a, b string) bool {
	if !strings.Contains(a+b, "*") {
		return a == b
	}
	startA, _, wildA := strings.Cut(a, "*")
	startB, _, wildB := strings.Cut(b, "*")
	endA, endB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	return (wildB && strings.HasPrefix(startA, startB) || wildA && strings.HasPrefix(startB, startA)) &&
		(wildB && strings.HasSuffix(endA, endB) || wildA && strings.HasSuffix(endB, endA))
}
