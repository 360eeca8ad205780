package mapping

import (
	"bytes"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Join is a way from a changed document of a joined collection to the documents that embed it.
type Join struct {
	// From is the joined collection, in the source document's database.
	From string
	// Parent is nil if Local is a path in the source document. Otherwise it is one in the documents of Parent.From.
	Parent *Join
	// Local and Foreign are dotted paths.
	Local, Foreign string

	how      comparison
	computed bool // an array on the way to Local can leave the pipeline without a value where a query finds one
	unwound  bool // a stored array on Local is taken apart before the comparison
	// forUnmatched marks the second Join of a chained $lookup. A row whose earlier $lookup found nothing joins the
	// documents that lack Foreign. No stored value leads to such rows, so those documents have every row as a parent.
	forUnmatched bool

	localConversion, foreignConversion conversion
	// next is a further equality of a join on several fields.
	next *Join
}

// comparison is how a $lookup compares the foreign field.
type comparison uint8

const (
	byQuery comparison = iota // foreignField
	byValue                   // an expression, on the field's whole value
	byItem                    // $in, on the items of its value
)

// Joins lists the $lookup stages at any depth, a parent before its children. One that stands in another's pipeline, or
// takes its local field from another's result, has that one as Parent.
//
// A $lookup is listed more than once if there are several ways to its parents. That is so where it takes its local
// field from a result that can be empty: such rows join the documents whose foreign field is null or missing.
func (m *Mapping) Joins() []*Join { return slices.Clone(m.joins) }

// NeedsImages reports whether Foreign lies outside _id, so that a change event's documentKey does not tell its value.
func (j *Join) NeedsImages() bool { return !split(j.Foreign).within(idPath) }

// Equalities returns the join, and after it one for each further pair of fields that must be equal.
func (j *Join) Equalities() (all []*Join) {
	for ; j != nil; j = j.next {
		all = append(all, j)
	}
	return all
}

// Links is Values for all of the Equalities. What it returns is only for LinkedParents.
func (j *Join) Links(joined bson.Raw) []bson.RawValue {
	if j.next == nil {
		return j.Values(joined)
	}
	var lists []bson.RawValue
	for _, equality := range j.Equalities() {
		lists = append(lists, arrayOf(equality.Values(joined)))
	}
	return []bson.RawValue{arrayOf(lists)}
}

// LinkedParents is Parents for the results of Links. For a join on several fields it selects fewer documents, and lets
// a compound index find them.
func (j *Join) LinkedParents(links []bson.RawValue) bson.D {
	if j.next == nil || len(links) == 0 {
		return j.Parents(links)
	}
	var branches []bson.D
	for _, link := range links {
		var conditions []bson.D
		for i, values := range items(link) {
			conditions = append(conditions, j.Equalities()[i].Parents(items(values)))
		}
		branches = append(branches, allOf(conditions))
	}
	return anyOf(branches)
}

// Parents returns a query for every document, of the source or of Parent.From, that may join a document with one of
// the values. It may select more. Values stay data.
func (j *Join) Parents(values []bson.RawValue) bson.D {
	values, known := j.foreignConversion.results(values)
	hasNull := slices.ContainsFunc(values, isNull)
	if !known || j.forUnmatched && hasNull || j.localConversion.mayFallBackTo(values) {
		return bson.D{}
	}
	if j.forUnmatched || len(values) == 0 {
		return OneOf(j.Local, nil)
	}
	local := split(j.Local)
	clauses := append(literalClauses(j.Local, values), j.localConversion.inputClauses(local, values)...)
	if hasNull && j.Local != "_id" {
		// $lookup takes a path that leads to no value for null. A query for null misses some of those.
		clauses = append(clauses, where(j.Local, "$exists", false), where(j.Local, "$eq", bson.A{}),
			where(j.Local, "$type", "undefined"))
	}
	for n := 1; n <= len(local); n++ {
		// A query does not see what a pipeline can make of the arrays on the path. No index serves these clauses well,
		// so they are left out where they cannot matter.
		switch prefix, last := local[:n].String(), n == len(local); {
		case prefix == "_id": // never an array
		case hasNull && (j.unwound || j.computed && !last):
			clauses = append(clauses, where(prefix, "$type", "array"))
		case j.unwound:
			clauses = append(clauses, where(prefix, "$elemMatch", bson.D{{Key: "$type", Value: "array"}}))
		}
	}
	return anyOf(clauses)
}

var nullValue = bson.RawValue{Type: bson.TypeNull}

// Values returns the values under which a joined document is found, without repeats. An array counts as a whole and
// item by item, and null stands for a missing or empty field too. The values do not point into joined.
func (j *Join) Values(joined bson.Raw) []bson.RawValue {
	found := valueSet{known: map[string]bool{}}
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
	if j.forUnmatched && j.localConversion.constants+j.foreignConversion.constants == "" {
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
	var all []bson.RawValue
	for _, item := range members(v) {
		if found := evaluate(child(item, p[0]), p[1:]); found.Type != 0 {
			all = append(all, found)
		}
	}
	return arrayOf(all)
}

func arrayOf(values []bson.RawValue) bson.RawValue {
	array, start := beginDocument(nil)
	for position, v := range values {
		array = append(appendHeader(array, v.Type, []byte(strconv.Itoa(position))), v.Value...)
	}
	return bson.RawValue{Type: bson.TypeArray, Value: endDocument(array, start)}
}

// valueSet holds copies of values, of those that are equal only the first.
type valueSet struct {
	values []bson.RawValue
	known  map[string]bool
}

func (s *valueSet) add(v bson.RawValue) {
	if identity := Identity(v); !s.known[identity] {
		s.known[identity] = true
		s.values = append(s.values, bson.RawValue{Type: v.Type, Value: bytes.Clone(v.Value)})
	}
}
