package mapping

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// scope is the top-level pipeline, or that of one $lookup.
type scope struct {
	stages []bson.RawValue
	// joins finds the parents of the documents that enter the scope. The top level has one entry, nil.
	joins []*Join
	// lookups has the scope of each $lookup among the stages, by position.
	lookups map[int]*scope
	// variables holds every `let` in force, those of outer scopes too.
	variables map[string]binding
}

// binding is the expression of a variable, and the position of the $lookup that defines it.
type binding struct {
	scope      *scope
	at         int
	expression bson.RawValue
}

// origin says where a value in a pipeline is stored, and what happened to it since.
type origin struct {
	scope *scope // it is stored in the documents that enter this scope
	path  path
	// computed: it passed through an expression, which turns an array on the path into an array, even an empty one.
	computed bool
	// overwritten: a dotted `as` next to it replaces an array on the path, and the value with it.
	overwritten bool
	// unwinds has an entry for each array on the path that was taken apart.
	unwinds []unwind
	// unmatchedIn, if set, is a scope whose rows lack the value when the $lookup that should supply it finds nothing.
	unmatchedIn *scope
	conversion  conversion
}

type unwind struct {
	below      int // how many parts of the path lie below the array
	keepsEmpty bool
}

// trace follows o.path back from before the stage at position end. It returns nil if the value is not a stored one.
func (s *scope) trace(end int, o origin) *origin {
	o.unwinds = slices.Clone(o.unwinds)
	for i := end - 1; i >= 0; i-- {
		name, argument := first(s.stages[i])
		var ok bool
		switch name {
		case "$match", "$sort", "$limit", "$skip":
			ok = true
		case "$set", "$addFields":
			ok = o.beforeSet(argument)
		case "$project":
			ok = o.beforeProject(argument)
		case "$unset":
			ok = !slices.ContainsFunc(append(items(argument), argument), o.overlapsNamed)
		case "$unwind":
			ok = o.beforeUnwind(argument)
		case "$replaceRoot":
			ok = o.follow(child(argument, "newRoot"), o.path)
		case "$replaceWith":
			ok = o.survivesUnsetField(argument) || o.follow(argument, o.path)
		case "$lookup":
			as := split(textOf(child(argument, "as")))
			if len(o.path) > len(as) && o.path.within(as) && s.lookups[i] != nil {
				o.enter(s, len(as))
				return s.lookups[i].trace(len(s.lookups[i].stages), o)
			}
			ok = !o.path.overlaps(as)
			o.overwritten = o.overwritten || as[0] == o.path[0]
		}
		if !ok {
			return nil
		}
	}
	o.scope = s
	return &o
}

// survivesUnsetField reports whether an expression is the whole row without one other field.
func (o *origin) survivesUnsetField(expression bson.RawValue) bool {
	argument := child(expression, "$unsetField")
	name := child(child(argument, "field"), "$literal")
	return textOf(child(argument, "input")) == "$$ROOT" && name.Type == bson.TypeString && textOf(name) != o.path[0]
}

func (o *origin) overlapsNamed(name bson.RawValue) bool {
	return name.Type == bson.TypeString && o.path.overlaps(split(textOf(name)))
}

// enter steps from the rows of s into the result of a $lookup, whose name takes the first parts of the path.
func (o *origin) enter(s *scope, parts int) {
	o.path = o.path[parts:]
	mayBeEmpty := true
	if i := slices.IndexFunc(o.unwinds, func(u unwind) bool { return u.below == len(o.path) }); i >= 0 {
		mayBeEmpty = o.unwinds[i].keepsEmpty
		o.unwinds = slices.Delete(o.unwinds, i, i+1) // that array is the $lookup's own, not a stored one
	}
	if mayBeEmpty && o.unmatchedIn == nil {
		o.unmatchedIn = s
	}
}

func unwoundPath(argument bson.RawValue) path {
	return split(strings.TrimPrefix(textOf(argument)+textOf(child(argument, "path")), "$"))
}

func (o *origin) beforeUnwind(argument bson.RawValue) bool {
	array := unwoundPath(argument)
	if o.overlapsNamed(child(argument, "includeArrayIndex")) {
		return false
	}
	if o.path.within(array) {
		keepsEmpty := isTruthy(child(argument, "preserveNullAndEmptyArrays"))
		o.unwinds = append(o.unwinds, unwind{below: len(o.path) - len(array), keepsEmpty: keepsEmpty})
		return true
	}
	return !array.within(o.path)
}

// assignment is one field of a $set or $project.
type assignment struct {
	path  path
	value bson.RawValue
}

func excludes(a assignment) bool { return isFlag(a.value) && !isTruthy(a.value) }

func assignments(spec bson.RawValue, prefix path) (all []assignment) {
	for name, value := range members(spec) {
		p := slices.Concat(prefix, split(name))
		if inner, _ := first(value); inner != "" && !isOperator(inner) {
			all = append(all, assignments(value, p)...)
		} else {
			all = append(all, assignment{p, value})
		}
	}
	return all
}

func (o *origin) beforeSet(spec bson.RawValue) bool {
	for _, a := range assignments(spec, nil) {
		if a.path.overlaps(o.path) {
			return len(a.path) == 1 && o.follow(a.value, o.path[1:])
		}
	}
	return true
}

func (o *origin) beforeProject(spec bson.RawValue) bool {
	all := assignments(spec, nil)
	for _, a := range all {
		switch {
		case !a.path.overlaps(o.path):
		case isFlag(a.value):
			return isTruthy(a.value) && o.path.within(a.path)
		default:
			return len(a.path) == 1 && o.follow(a.value, o.path[1:])
		}
	}
	if slices.ContainsFunc(all, func(a assignment) bool { return excludes(a) && !slices.Equal(a.path, idPath) }) ||
		len(all) == 1 && excludes(all[0]) {
		return true // it keeps what it does not name
	}
	return o.path.within(idPath) && !slices.ContainsFunc(all, func(a assignment) bool { return a.path.within(idPath) })
}

func isFlag(v bson.RawValue) bool { return v.Type == bson.TypeBoolean || isNumber(v.Type) }

func isTruthy(v bson.RawValue) bool {
	if isNumber(v.Type) {
		return numberOf(v.Type, v.Value) != number{form: bson.TypeInt64}
	}
	return v.Type == bson.TypeBoolean && v.Value[0] == 1
}

// follow sets the path to `below` inside the value of an expression, if that only copies a field of the row.
func (o *origin) follow(expression bson.RawValue, below path) bool {
	variable, p, ok := o.reference(expression, len(below))
	o.path = slices.Concat(p, below)
	return ok && variable == "" && len(o.path) > 0
}

// reference reads an expression that copies or converts a field, or one item of it. variable is empty for a field of
// the row.
func (o *origin) reference(expression bson.RawValue, below int) (variable string, p path, ok bool) {
	o.computed = true
	operator, argument := first(expression)
	arguments := items(argument)
	if argument.Type != bson.TypeArray {
		arguments = []bson.RawValue{argument}
	}
	switch {
	case (operator == "$first" || operator == "$last") && len(arguments) == 1,
		operator == "$arrayElemAt" && len(arguments) == 2 && isNumber(arguments[1].Type):
		o.unwinds = append(o.unwinds, unwind{below: below, keepsEmpty: true})
		return o.reference(arguments[0], below)
	case operator == "$ifNull" && len(arguments) == 2 && isNullOrEmptyArray(arguments[1]):
		return o.reference(arguments[0], below)
	}
	if c, input := readConversion(operator, argument); c.to != 0 && below == 0 && o.conversion.to == 0 {
		o.conversion = c
		return o.reference(input, below)
	}
	text := textOf(expression)
	if !strings.HasPrefix(text, "$") {
		return "", nil, false
	}
	p = split(text[1:])
	switch {
	case p[0] == "$ROOT" || p[0] == "$CURRENT":
		return "", p[1:], true
	case strings.HasPrefix(p[0], "$"):
		return p[0][1:], p[1:], len(p[0]) > 1
	default:
		return "", p, true
	}
}

// isNullOrEmptyArray reports whether v is null or an empty array. A Join treats both as it does a missing field.
func isNullOrEmptyArray(v bson.RawValue) bool {
	return v.Type == bson.TypeNull || v.Type == bson.TypeArray && isEmpty(v.Value)
}

// resolve returns the origin of o.path inside the value of an expression in the stage at position at, or nil.
func (s *scope) resolve(at int, expression bson.RawValue, o origin) *origin {
	variable, p, ok := o.reference(expression, len(o.path))
	o.path = slices.Concat(p, o.path)
	if b, bound := s.variables[variable]; ok && variable != "" && bound {
		return b.scope.resolve(b.at, b.expression, o)
	}
	if !ok || variable != "" || len(o.path) == 0 {
		return nil
	}
	return s.trace(at, o)
}
