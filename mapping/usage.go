package mapping

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Uses reports whether an update of a source document may change what the mapping makes of it. Unlike MayChange, it
// also looks into the filter and the pipeline. It takes the event's updateDescription, and answers true when in doubt.
func (m *Mapping) Uses(updateDescription bson.Raw) bool {
	if !m.NeedsRead() || !m.LeavesFieldsOut() {
		return m.MayChange(updateDescription)
	}
	return anyChange(updateDescription, func(c change) bool {
		f := flowOf(c)
		f.readQuery(asValue(m.def.Filter))
		f.pass(m.stages, "", nil)
		return m.locationTouchedBy(c) || m.shows(f)
	})
}

// UsesJoined is Uses for an update of a document that is joined from a collection.
func (m *Mapping) UsesJoined(collection string, updateDescription bson.Raw) bool {
	return !m.LeavesFieldsOut() || anyChange(updateDescription, func(c change) bool {
		var f flow
		f.pass(m.stages, collection, &c)
		return m.shows(f)
	})
}

// LeavesFieldsOut reports whether Uses or UsesJoined may ever answer false.
func (m *Mapping) LeavesFieldsOut() bool {
	return m.def.Format != FormatNone && (m.selection.paths != nil || len(m.stages) > 0)
}

func (m *Mapping) shows(f flow) bool {
	return f.used || slices.ContainsFunc(f.paths, func(p path) bool {
		_, isExpiry := m.expiryTree.descend(p)
		return isExpiry || !m.selection.hides(p)
	})
}

// flow follows a changed value through a pipeline. It knows the stages that copy or drop fields. Whatever else may read
// the value uses it, since that can change which rows there are, or make the pipeline fail.
type flow struct {
	// paths holds where the value stands in the rows. They have no array positions.
	paths []path
	used  bool
}

func flowOf(c change) flow {
	// To a pipeline, the key "a.b" is not the field b inside a.
	if c.names == nil || slices.ContainsFunc(c.names, func(name string) bool { return strings.Contains(name, ".") }) {
		return flow{used: true}
	}
	return flow{paths: []path{c.names}}
}

// pass takes the value through the stages. If joined is set, it also enters at every $lookup from that collection.
func (f *flow) pass(stages []bson.RawValue, collection string, joined *change) {
	for _, stage := range stages {
		switch name, argument := first(stage); name {
		case "$limit", "$skip":
		case "$match":
			f.readQuery(argument)
		case "$sort":
			f.readKeys(argument)
		case "$unset":
			for _, field := range append(items(argument), argument) {
				f.remove(split(textOf(field)))
			}
		case "$set", "$addFields":
			f.assign(assignments(argument, nil))
		case "$project":
			f.project(assignments(argument, nil))
		case "$replaceRoot":
			f.paths = f.copies(child(argument, "newRoot"), nil)
		case "$replaceWith":
			f.paths = f.copies(argument, nil)
		case "$unwind":
			f.used = f.used || slices.ContainsFunc(f.paths, named(unwoundPath(argument)).within)
		case "$group", "$count":
			f.readExpression(argument)
			f.paths = nil
		case "$lookup":
			f.lookUp(argument, collection, joined)
		default:
			f.used = f.used || len(f.paths) > 0
		}
	}
}

func (f *flow) lookUp(lookup bson.RawValue, collection string, joined *change) {
	f.read(split(textOf(child(lookup, "localField"))))
	f.readExpression(child(lookup, "let"))
	var inner flow
	if joined != nil && textOf(child(lookup, "from")) == collection {
		inner = flowOf(*joined)
		inner.read(split(textOf(child(lookup, "foreignField"))))
	}
	inner.pass(items(child(lookup, "pipeline")), collection, joined)
	as := split(textOf(child(lookup, "as")))
	f.overwrite(as)
	for _, p := range inner.paths {
		f.paths = append(f.paths, slices.Concat(as, p))
	}
	f.used = f.used || inner.used
}

func (f *flow) project(all []assignment) {
	if !slices.ContainsFunc(all, func(a assignment) bool { return !excludes(a) && !slices.Equal(a.path, idPath) }) &&
		slices.ContainsFunc(all, excludes) {
		for _, a := range all {
			if excludes(a) {
				f.remove(a.path)
			}
		}
		return
	}
	var copies []path
	for _, a := range all {
		copies = append(copies, f.copies(a.value, a.path)...)
	}
	f.paths = append(slices.DeleteFunc(f.paths, func(p path) bool {
		return p[0] != "_id" && !slices.ContainsFunc(all, func(a assignment) bool {
			// What stands above a computed field decides how many of it there are.
			return isFlag(a.value) && p.overlaps(named(a.path)) || len(p) < len(a.path) && a.path.within(p)
		})
	}), copies...)
}

func (f *flow) assign(all []assignment) {
	var copies []path
	for _, a := range all {
		copies = append(copies, f.copies(a.value, a.path)...)
	}
	for _, a := range all {
		f.overwrite(a.path)
	}
	f.paths = append(f.paths, copies...)
}

func (f *flow) remove(field path) {
	f.paths = slices.DeleteFunc(f.paths, func(p path) bool { return p.within(field) })
}

// overwrite keeps a change of the field itself: whether that was there decides where the new value stands in the row.
func (f *flow) overwrite(field path) {
	f.paths = slices.DeleteFunc(f.paths, func(p path) bool { return len(p) > len(field) && p.within(field) })
}

// copies returns where the value stands once an expression is stored at to.
func (f *flow) copies(expression bson.RawValue, to path) (copies []path) {
	variable, from, copied := new(origin).reference(expression, 0)
	if !copied || variable != "" || slices.ContainsFunc(from, isPosition) {
		f.readExpression(expression)
		return nil
	}
	for _, p := range f.paths {
		if len(p) > len(from) && p.within(from) {
			copies = append(copies, slices.Concat(to, p[len(from):]))
		} else if from.within(p) {
			f.used = true
		}
	}
	return copies
}

// named cuts a path before its first part that may be an array position.
func named(p path) path {
	for i := 1; i < len(p); i++ {
		if isPosition(p[i]) {
			return p[:i]
		}
	}
	return p
}

func (f *flow) read(field path) {
	f.used = f.used || slices.ContainsFunc(f.paths, named(field).overlaps)
}

func (f *flow) readKeys(order bson.RawValue) {
	for key := range members(order) {
		f.read(split(key))
	}
}

func (f *flow) readQuery(query bson.RawValue) {
	for name, value := range members(query) {
		switch {
		case isLogical(name):
			for _, clause := range items(value) {
				f.readQuery(clause)
			}
		case name == "$expr":
			f.readExpression(value)
		case isOperator(name):
			f.read(nil)
		default:
			f.read(split(name))
		}
	}
}

// readExpression passes over variables, whose own expressions have been read where they are bound.
func (f *flow) readExpression(expression bson.RawValue) {
	if variable, field, ok := new(origin).reference(expression, 0); ok && variable == "" {
		f.read(field)
	}
	for name, argument := range members(expression) {
		switch {
		case name == "$getField": // its input is the whole row, unless it names another
			f.read(nil)
		case name == "sortBy": // of $top and its like, or just a field of that name
			f.readKeys(argument)
			fallthrough
		case !isLiteral(name):
			f.readExpression(argument)
		}
	}
}
