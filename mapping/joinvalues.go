package mapping

import (
	"bytes"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var nullValue = bson.RawValue{Type: bson.TypeNull}

// Values returns the values under which a joined document is found, without repeats. An array counts as a whole and
// item by item, and null stands for a missing or empty field too. The values do not point into joined.
func (j *Join) Values(joined bson.Raw) []bson.RawValue {
	var found valueSet
	switch foreign := split(j.Foreign); {
	case validate(joined, 0) != nil:
		found.add(nullValue)
	case j.how == byQuery:
		found.addAlong(asValue(joined), foreign)
	case j.how == byValue:
		found.addDeep(evaluate(asValue(joined), foreign))
	default:
		for _, item := range items(evaluate(asValue(joined), foreign)) {
			found.addDeep(item)
		}
	}
	if j.forUnmatched {
		return slices.DeleteFunc(found.values, func(v bson.RawValue) bool { return !isNull(v) })
	}
	return found.values
}

func isNull(v bson.RawValue) bool { return v.Type == bson.TypeNull }

// addAlong adds every value that a query on p may compare with.
func (s *valueSet) addAlong(v bson.RawValue, p path) {
	switch {
	case len(p) == 0:
		s.addDeep(v)
	case v.Type == bson.TypeArray && !isEmpty(v.Value):
		for _, item := range members(v) {
			if item.Type == bson.TypeArray {
				s.add(nullValue) // a query does not look inside an array in an array
				continue
			}
			s.addAlong(item, p)
		}
	default:
		s.addAlong(child(v, p[0]), p[1:])
	}
}

// addDeep adds v and the items of arrays at any depth.
func (s *valueSet) addDeep(v bson.RawValue) {
	if v.Type == 0 || v.Type == bson.TypeUndefined || isNullOrEmptyArray(v) {
		s.add(nullValue)
	}
	if v.Type != 0 {
		s.add(v)
	}
	for _, item := range items(v) {
		s.addDeep(item)
	}
}

// evaluate returns the value of the expression "$p", in which an array on the way gives an array of what its
// documents hold.
func evaluate(v bson.RawValue, p path) bson.RawValue {
	if len(p) == 0 {
		return v
	}
	if v.Type != bson.TypeArray {
		return evaluate(child(v, p[0]), p[1:])
	}
	array, start := beginDocument(nil)
	position := 0
	for _, item := range members(v) {
		if found := evaluate(child(item, p[0]), p[1:]); found.Type != 0 {
			array = append(appendHeader(array, found.Type, []byte(strconv.Itoa(position))), found.Value...)
			position++
		}
	}
	return bson.RawValue{Type: bson.TypeArray, Value: endDocument(array, start)}
}

// valueSet holds copies of values, of those that are equal only the first.
type valueSet struct {
	values []bson.RawValue
	known  map[string]bool
}

func (s *valueSet) add(v bson.RawValue) {
	if s.known == nil {
		s.known = map[string]bool{}
	}
	if identity := Identity(v); !s.known[identity] {
		s.known[identity] = true
		s.values = append(s.values, bson.RawValue{Type: v.Type, Value: bytes.Clone(v.Value)})
	}
}
