package mapping

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// memberSeparator lets a key and a member be taken for one text, wherever it is asked what can share a location.
const memberSeparator = "\x00"

func (m *Mapping) keyAndMember() template {
	if m.def.Format != FormatMember {
		return m.key
	}
	return slices.Concat(m.key, template{{literal: memberSeparator}}, m.member)
}

func (l Location) keyAndMember(format Format) string {
	if format != FormatMember {
		return l.Key
	}
	return l.Key + memberSeparator + l.Member
}

// AppendLocations is Locate for any mapping. A key with each has one location for each distinct item, and none for an
// array that is missing or empty. After an error it returns dst as it was.
func (m *Mapping) AppendLocations(dst []Location, ns Namespace, doc bson.Raw) ([]Location, error) {
	if m.eachAt >= 0 {
		all, err := m.renderAllUnhashed(ns, doc)
		return append(dst, all...), err
	}
	l, err := m.Locate(ns, doc)
	if err != nil {
		return dst, err
	}
	return append(dst, l), nil
}

func (m *Mapping) renderAllUnhashed(ns Namespace, doc []byte) (all []Location, _ error) {
	if m.eachAt < 0 {
		l, err := m.renderUnhashed(ns, doc, m.key)
		if err != nil {
			return nil, err
		}
		return []Location{l}, nil
	}
	each, done := &m.key[m.eachAt], map[string]bool{}
	values := itemsAlong(nil, asValue(doc), each.field)
	if len(values) == 0 && each.has(functionDefault) {
		values = []bson.RawValue{{}}
	}
	for _, v := range values {
		text, err := each.spell(nil, v)
		if err != nil {
			return nil, fmt.Errorf("key %s: %w", m.def.Key, err)
		}
		if done[string(text)] {
			continue
		}
		key := slices.Clone(m.key)
		if key[m.eachAt] = (part{literal: string(text)}); len(text) == 0 {
			key = slices.Delete(key, m.eachAt, m.eachAt+1)
		}
		l, err := m.renderUnhashed(ns, doc, key)
		if err != nil {
			return nil, err
		}
		all, done[string(text)] = append(all, l), true
	}
	return all, nil
}

// itemsAlong appends the values other than null that a query finds at p, with an array's items in its place.
func itemsAlong(dst []bson.RawValue, v bson.RawValue, p path) []bson.RawValue {
	found := []bson.RawValue{v}
	if v.Type == bson.TypeArray {
		found = items(v)
	}
	for _, item := range found {
		if len(p) > 0 {
			dst = itemsAlong(dst, child(item, p[0]), p[1:])
		} else if item.Type != 0 && item.Type != bson.TypeUndefined && !isNull(item) {
			dst = append(dst, item)
		}
	}
	return dst
}
