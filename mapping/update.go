package mapping

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// MayMove reports whether an update may have changed a document's location. It takes the event's updateDescription,
// and answers true when in doubt, also for nil.
func (m *Mapping) MayMove(updateDescription bson.Raw) bool {
	return anyChange(updateDescription, m.locationTouchedBy)
}

// MayChange reports whether an update may have changed a document's location or body. It answers true when in doubt,
// and always unless the mapping Narrows.
func (m *Mapping) MayChange(updateDescription bson.Raw) bool {
	return !m.Narrows() || anyChange(updateDescription, func(c change) bool {
		if mayTouch(c.parts, m.expiryTree) {
			return true
		}
		if m.selection.include {
			return m.locationTouchedBy(c) || mayTouch(c.parts, m.selection.paths)
		}
		return m.locationTouchedBy(c) || c.names == nil || !m.selection.hides(c.names)
	})
}

// Narrows reports whether MayChange can ever answer false.
func (m *Mapping) Narrows() bool {
	return m.selection.paths != nil && !m.NeedsRead() && m.def.Format != FormatNone
}

// MayRelink reports whether an update may have changed the Foreign of any of the Equalities. It answers true when in
// doubt.
func (j *Join) MayRelink(updateDescription bson.Raw) bool {
	return slices.ContainsFunc(j.Equalities(), func(equality *Join) bool {
		foreign := treeOf(split(equality.Foreign))
		return anyChange(updateDescription, func(c change) bool { return mayTouch(c.parts, foreign) })
	})
}

func (m *Mapping) locationTouchedBy(c change) bool { return mayTouch(c.parts, m.locationTree) }

// change is one path of an updateDescription.
type change struct {
	// parts is the path split at every dot. A number in it may be an array position or a name.
	parts []string
	// names holds its field names without the array positions. It is nil if the event does not settle which they are.
	names path
}

// anyChange reports whether a change that the description lists matters, or the description is not understood.
func anyChange(description bson.Raw, matters func(change) bool) bool {
	if validate(description, 0) != nil {
		return true
	}
	all := asValue(description)
	if child(all, "updatedFields").Type == 0 && child(all, "removedFields").Type == 0 {
		return true
	}
	disambiguated := child(all, "disambiguatedPaths")
	for section, list := range members(all) {
		var want bson.Type
		switch section {
		case "updatedFields", "disambiguatedPaths":
			want = bson.TypeEmbeddedDocument
		case "removedFields", "truncatedArrays":
			want = bson.TypeArray
		}
		if list.Type != want {
			return true
		}
		for dotted, entry := range members(list) {
			switch section {
			case "disambiguatedPaths":
				continue
			case "removedFields":
				dotted = textOf(entry)
			case "truncatedArrays":
				dotted = textOf(child(entry, "field"))
			}
			if dotted == "" || matters(parseChange(dotted, disambiguated)) {
				return true
			}
		}
	}
	return false
}

func parseChange(dotted string, disambiguated bson.RawValue) change {
	c := change{parts: split(dotted)}
	switch exact := child(disambiguated, dotted); {
	case exact.Type != 0:
		for _, part := range items(exact) {
			if part.Type == bson.TypeString {
				c.names = append(c.names, textOf(part))
			}
		}
	case len(c.parts) == 1:
		c.names = c.parts
	case disambiguated.Type != 0:
		// The server lists every path that has a dot or a number in a name, so these numbers are positions.
		c.names = append(path{c.parts[0]}, slices.DeleteFunc(slices.Clone(c.parts[1:]), isPosition)...)
	}
	return c
}

// mayTouch reports whether a changed path may overlap one of the paths.
func mayTouch(parts []string, paths tree) bool {
	for i, part := range parts {
		below, listed := paths[part]
		position := i > 0 && isPosition(part)
		switch {
		case listed && (below == nil || position):
			return true // a listed number may be a name or a position, and either reading could match what follows
		case listed:
			paths = below
		case !position:
			return false
		}
	}
	return true
}
