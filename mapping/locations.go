package mapping

import (
	"slices"

	"github.com/driftless-sync/driftless/internal/glob"
)

// Locations stands for all that the documents of one collection can have. It may cover more.
type Locations struct {
	// index and key have a * for whatever only a document tells.
	index, key string
	format     Format
	// hashesName says that an overlong id, which becomes its digest, loses the collection's name with that.
	hashesName bool
}

// LocationsOf returns those of a source collection.
func (m *Mapping) LocationsOf(ns Namespace) Locations {
	named := slices.ContainsFunc(m.key, func(p part) bool { return p.variable != "" })
	return Locations{
		index: m.index.pattern(ns), key: m.keyAndMember().pattern(ns), format: m.def.Format, hashesName: named,
	}
}

func (t template) pattern(ns Namespace) string {
	var text []byte
	for _, p := range t {
		if p.field != nil {
			text = append(text, '*')
		} else {
			text, _ = template{p}.render(text, ns, nil, false) // only a field can fail
		}
	}
	return string(text)
}

// Has reports whether a location is among them. sure is false for a digest that may be another collection's.
func (l Locations) Has(at Location) (has, sure bool) {
	switch {
	case !l.HasIndex(at.Index):
		return false, true
	case l.format == FormatSearch && isDigest(at.Key):
		return true, !l.hashesName
	}
	return glob.Match(l.key, at.keyAndMember(l.format)), true
}

// HasIndex reports whether some of them may be in an index.
func (l Locations) HasIndex(name string) bool { return glob.Match(l.index, name) }

// MayShareIndex reports whether some index can hold documents of both collections.
func (l Locations) MayShareIndex(other Locations) bool { return glob.Overlap(l.index, other.index) }

// Overlap reports whether some location can be either collection's.
func (l Locations) Overlap(other Locations) bool {
	return l.MayShareIndex(other) && glob.Overlap(l.key, other.key)
}
