package mapping

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// render appends the template's text for a source document. Its errors name fields and types, never values.
// With emptyIsAbsent, a default also stands in for an empty string.
func (t template) render(dst []byte, ns Namespace, doc []byte, emptyIsAbsent bool) ([]byte, error) {
	for i := range t {
		p := &t[i]
		if p.literal != "" {
			dst = append(dst, p.literal...)
			continue
		}
		v, err := p.value(ns, doc)
		if err != nil {
			return dst, err
		}
		if emptyIsAbsent && v.Type == bson.TypeString && len(stringAt(v.Value)) == 0 && p.has(functionDefault) {
			v = bson.RawValue{}
		}
		if dst, err = p.spell(dst, v); err != nil {
			return dst, err
		}
	}
	return dst, nil
}

// value returns what a variable or a field holds: the zero value if it is missing, and an array if one is on the way.
func (p *part) value(ns Namespace, doc []byte) (v bson.RawValue, err error) {
	switch p.variable {
	case variableDB:
		return stringValue(ns.DB), nil
	case variableCollection:
		return stringValue(ns.Collection), nil
	}
	v = asValue(doc)
	for _, name := range p.field {
		if v.Type == bson.TypeArray {
			break
		}
		if v.Type != bson.TypeEmbeddedDocument {
			v = bson.RawValue{}
			break
		}
		if v, err = find(v.Value, name); err != nil {
			return v, err
		}
	}
	if v.Type != 0 || len(p.field) == 1 {
		return v, nil
	}
	switch dotted := findDotted(asValue(doc), p.field); {
	case p.readsDottedKeys:
		return dotted, nil
	case dotted.Type != 0 && !p.has(functionDefault):
		return v, fmt.Errorf("the field %q is stored under a key with dots, which MongoDB cannot look up: "+
			"store it nested, or add {{_id}} to the template", p.field)
	}
	return v, nil
}

// findDotted returns the value at p, where one key may hold several parts of p with their dots.
func findDotted(v bson.RawValue, p path) bson.RawValue {
	if len(p) == 0 || v.Type == bson.TypeArray {
		return v
	}
	for n := 1; n <= len(p) && v.Type == bson.TypeEmbeddedDocument; n++ {
		if found := findDotted(child(v, p[:n].String()), p[n:]); found.Type != 0 {
			return found
		}
	}
	return bson.RawValue{}
}

// whyUnusable says why a value cannot stand in a template, or is empty if it can.
func whyUnusable(v bson.RawValue) string {
	switch v.Type {
	case 0:
		return "is missing"
	case bson.TypeNull, bson.TypeUndefined:
		return "is null"
	case bson.TypeArray:
		return "is an array, or lies inside one"
	default:
		return ""
	}
}

// spell runs the part's functions on v and appends the result. An absent value passes through them up to the default,
// whose text then passes through date as it is.
func (p *part) spell(dst []byte, v bson.RawValue) ([]byte, error) {
	absent, defaulted := whyUnusable(v), false
	for _, c := range p.calls {
		var text []byte
		var err error
		switch {
		case c.function == functionDefault && absent != "":
			text, absent, defaulted = []byte(c.argument), "", true
		case c.function == functionDefault, c.function == functionEach, absent != "",
			c.function == functionDate && defaulted:
			continue
		case c.function == functionLower:
			text, err = appendSpelling(nil, v)
			text = bytes.ToLower(text)
		case c.function == functionTyped:
			text, err = appendTyped(nil, v)
		default:
			t, ok := timeOf(v)
			if !ok {
				return dst, fmt.Errorf("the field %q has the type %s, and date needs a date, "+
					"an ObjectId or a timestamp: store one there", p.field, v.Type)
			}
			text = t.AppendFormat(nil, c.argument)
		}
		if err != nil {
			return dst, err
		}
		v = stringValue(string(text))
	}
	if absent != "" {
		return dst, fmt.Errorf(`the field %q %s: give it a single value, or add | default "none" to the template`,
			p.field, absent)
	}
	return appendSpelling(dst, v)
}

func timeOf(v bson.RawValue) (t time.Time, ok bool) {
	switch v.Type {
	case bson.TypeDateTime:
		return time.UnixMilli(int64At(v.Value)).UTC(), true
	case bson.TypeObjectID:
		return time.Unix(int64(binary.BigEndian.Uint32(v.Value)), 0).UTC(), true
	case bson.TypeTimestamp:
		return time.Unix(int64(binary.LittleEndian.Uint32(v.Value[4:])), 0).UTC(), true
	default:
		return t, false
	}
}
