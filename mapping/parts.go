package mapping

import (
	"errors"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The parts of a mapping that are of use by themselves, as for a change event.

// Template is one like Definition.Key.
type Template struct{ parts template }

// ParseTemplate takes any template without each.
func ParseTemplate(text string) (Template, error) {
	t, err := parseTemplate(text)
	if t.eachAt() >= 0 {
		return Template{}, errors.New(eachIsForSets)
	}
	for i := range t {
		t[i].readsDottedKeys = true
	}
	return Template{t}, err
}

// Append appends the template's text for a document. The error names fields and types, never values.
func (t Template) Append(dst []byte, ns Namespace, doc bson.Raw) ([]byte, error) {
	return t.parts.render(dst, ns, doc, false)
}

// Fields returns the dotted paths that it reads.
func (t Template) Fields() []string { return dottedAll(fieldsOf(t.parts)) }

// AppendJSON appends a value as it would stand in a body. The zero value is null.
func AppendJSON(dst []byte, v bson.RawValue) ([]byte, error) {
	if v.Type == 0 {
		return append(dst, "null"...), nil
	}
	if !hasValidSize(v) {
		return dst, errMalformed
	}
	return appendJSON(dst, v.Type, v.Value, styleBody, 0)
}

// AppendString appends a text as a JSON string.
func AppendString[Text string | []byte](dst []byte, text Text) []byte {
	return appendString(dst, []byte(text))
}

// Select returns what Include or Exclude leave of a document, which may be nil.
func (m *Mapping) Select(doc bson.Raw) (bson.Raw, error) {
	if m.selection.paths == nil || doc == nil {
		return doc, nil
	}
	return m.selection.apply(make([]byte, 0, len(doc)), asValue(doc), m.selection.paths, 0)
}

// SelectUpdate is Select for an event's updateDescription, whose paths hold array positions.
func (m *Mapping) SelectUpdate(description bson.Raw) (_ bson.Raw, err error) {
	s := m.selection
	if s.paths == nil || description == nil {
		return description, nil
	}
	dst, start := beginDocument(nil)
	for section, list := range members(asValue(description)) {
		var listStart, kept int
		dst, listStart = beginDocument(appendHeader(dst, list.Type, []byte(section)))
		for name, v := range members(list) {
			dotted := name
			if list.Type == bson.TypeArray {
				dotted, name = textOf(v)+textOf(child(v, "field")), strconv.Itoa(kept)
			}
			switch below, listed := s.paths.descendThroughArrays(split(dotted)); {
			case below != nil && section == "updatedFields" && isContainer(v.Type):
				if dst, err = s.apply(appendHeader(dst, v.Type, []byte(name)), v, below, 1); err != nil {
					return nil, err
				}
			case below != nil && section != "updatedFields", (listed && below == nil) == s.include:
				dst, kept = append(appendHeader(dst, v.Type, []byte(name)), v.Value...), kept+1
			}
		}
		dst = endDocument(dst, listStart)
	}
	return endDocument(dst, start), nil
}

// descendThroughArrays is descend for a path in which a number that the tree does not name is an array position.
func (t tree) descendThroughArrays(p path) (below tree, overlaps bool) {
	for i, part := range p {
		if below, overlaps = t[part]; !overlaps && i > 0 && isPosition(part) {
			continue
		} else if below == nil {
			return nil, overlaps
		}
		t = below
	}
	return t, true
}
