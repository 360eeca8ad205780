package mapping

import (
	"slices"

	"github.com/driftless-sync/driftless/internal/glob"
)

// Locations stands for all that the documents of one collection can have. It may cover more.
type Locations struct {
	// index and key have a * for whatever only a document tells.
	index, key string
	// hashesName says that an overlong id, which becomes its digest, loses the collection's name with that.
	search, hashesName bool
}

// LocationsOf returns those of a source collection.
func (m *Mapping) LocationsOf(ns Namespace) Locations {
	search := m.def.Format == FormatSearch
	named := slices.ContainsFunc(m.key, func(p part) bool { return p.variable != "" })
	return Locations{index: m.index.pattern(ns), key: m.key.pattern(ns), search: search, hashesName: search && named}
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
	case l.search && isDigest(at.Key):
		return true, !l.hashesName
	}
	return glob.Match(l.key, at.Key), true
}

// HasIndex reports whether some of them may be in an index.
func (l Locations) HasIndex(name string) bool { return glob.Match(l.index, name) }

// MayShareIndex reports whether some index can hold documents of both collections.
func (l Locations) MayShareIndex(other Locations) bool { return glob.Overlap(l.index, other.index) }

// Overlap reports whether some location can be either collection's.
func (l Locations) Overlap(other Locations) bool {
	return l.MayShareIndex(other) && glob.Overlap(l.key, other.key)
}
