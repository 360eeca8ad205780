package mapping

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const maxJoins = 500

// analyser finds, for each $lookup, the equality that leads from a joined document back to its parents.
type analyser struct {
	joins    []*Join
	problems *problemList
}

func analyse(stages []bson.RawValue, problems *problemList) (joins []*Join, keepsID bool) {
	a := analyser{problems: problems}
	top := &scope{stages: stages, joins: []*Join{nil}}
	a.findLookups(top)
	id := top.trace(len(stages), origin{path: idPath})
	return a.joins, id != nil && id.scope == top && slices.Equal(id.path, idPath) && len(id.unwinds) == 0 &&
		!id.computed && !id.overwritten
}

func (a *analyser) refuse(format string, args ...any) { a.problems.add("pipeline", format, args...) }

func (a *analyser) findLookups(s *scope) {
	s.lookups = map[int]*scope{}
	for at, stage := range s.stages {
		name, lookup := first(stage)
		if name != "$lookup" {
			continue
		}
		inner := &scope{stages: items(child(lookup, "pipeline")), variables: map[string]binding{}}
		maps.Copy(inner.variables, s.variables)
		for variable, expression := range members(child(lookup, "let")) {
			inner.variables[variable] = binding{scope: s, at: at, expression: expression}
		}
		s.lookups[at] = inner
		if links := a.links(s, at, lookup); links != nil {
			a.record(inner, textOf(child(lookup, "from")), links)
		}
		a.findLookups(inner)
	}
}

// link is an equality that every pair of a parent and a joined document meets.
type link struct {
	local   *origin
	foreign path
	how     comparison
	// conversion is that of the foreign field.
	conversion conversion
}

// links returns the equalities of a $lookup, or nil if it refuses that.
func (a *analyser) links(s *scope, at int, lookup bson.RawValue) (links []link) {
	from := textOf(child(lookup, "from"))
	local, foreign := textOf(child(lookup, "localField")), textOf(child(lookup, "foreignField"))
	switch {
	case from == "":
		a.refuse("a $lookup needs from, the name of a collection in the same database")
		return nil
	case textOf(child(lookup, "as")) == "":
		a.refuse("the $lookup from %q needs as, the name of the field for its result", from)
		return nil
	case (local == "") != (foreign == ""):
		a.refuse("the $lookup from %q needs both localField and foreignField, or neither", from)
		return nil
	case local != "":
		if stored := s.trace(at, origin{path: split(local)}); stored != nil {
			links = []link{{local: stored, foreign: split(foreign), how: byQuery}}
		}
	}
	// The first leads to the parents. One without a conversion selects fewer, so it goes before one with.
	var plain, converted []link
	for _, l := range append(links, s.lookups[at].findEqualities()...) {
		if l.conversion.to == 0 && l.local.conversion.to == 0 {
			plain = append(plain, l)
		} else {
			converted = append(converted, l)
		}
	}
	switch links = append(plain, converted...); {
	case len(links) == 0 && local != "":
		a.refuse("the parents of a changed %q document cannot be found, since an earlier stage computes or removes "+
			"the localField %q: move the $lookup before that stage, or store the value in the document. %s",
			from, local, followedConversions)
	case len(links) == 0:
		a.refuse("the parents of a changed %q document cannot be found, since its $lookup has no equality between "+
			"stored fields: use localField and foreignField, or let: {id: $field} and a first stage "+
			"{$match: {$expr: {$eq: [$other_field, $$id]}}}. %s", from, followedConversions)
	case links[0].problem(from) != "":
		a.refuse("%s", links[0].problem(from))
	default:
		return slices.DeleteFunc(links, func(l link) bool { return l.problem(from) != "" })
	}
	return nil
}

const followedConversions = "Each side may pass through one $toObjectId, $toString, or $convert to objectId or string"

func (l link) problem(from string) string {
	for _, p := range []path{l.local.path, l.foreign} {
		if _, err := parsePath(p.String()); err != nil {
			return fmt.Sprintf("in the $lookup from %q, %v", from, err)
		}
		if slices.ContainsFunc(p[1:], isPosition) {
			return fmt.Sprintf("the $lookup from %q joins on the array position %q: join on the whole array, "+
				"or pick the item with $arrayElemAt in an earlier $set", from, p)
		}
	}
	return ""
}

func (l link) join(from string) Join {
	return Join{
		From: from, Local: l.local.path.String(), Foreign: l.foreign.String(),
		how: l.how, computed: l.local.computed || l.local.overwritten, unwound: len(l.local.unwinds) > 0,
		localConversion: l.local.conversion, foreignConversion: l.conversion,
	}
}

// record adds the joins that lead from the documents of inner to their parents.
func (a *analyser) record(inner *scope, from string, links []link) {
	add := func(parents []*Join, j Join) {
		for _, j.Parent = range parents {
			if len(a.joins) == maxJoins {
				a.refuse("there are more than %d ways from a joined document to its parents: "+
					"use fewer $lookup stages", maxJoins)
				return
			}
			added := j
			a.joins, inner.joins = append(a.joins, &added), append(inner.joins, &added)
		}
	}
	l := links[0]
	j := l.join(from)
	for _, other := range slices.Backward(links[1:]) {
		// An _id picks one document by itself, and needs no images to be known.
		inOneDocument := other.local.scope == l.local.scope && cmp.Or(l.local.unmatchedIn, other.local.unmatchedIn) == nil
		if j.NeedsImages() && inOneDocument {
			further := other.join(from)
			further.next, j.next = j.next, &further
		}
	}
	add(l.local.scope.joins, j)
	if l.local.unmatchedIn != nil {
		j.Local, j.forUnmatched = "_id", true
		add(l.local.unmatchedIn.joins, j)
	}
}

// findEqualities looks for each $match that ties a stored field of the joined documents to a variable. It must come
// before any stage through which a document that it rejects could affect the others.
func (s *scope) findEqualities() (links []link) {
	for at, stage := range s.stages {
		name, argument := first(stage)
		if name != "$sort" && !slices.Contains(documentStages, name) {
			break
		}
		if name != "$match" {
			continue
		}
		for _, expression := range requiredExpressions(argument) {
			if l := s.equality(at, expression); l.local != nil {
				links = append(links, l)
			}
		}
	}
	return links
}

// requiredExpressions returns the expressions that all hold for a document that the query selects.
func requiredExpressions(query bson.RawValue) (all []bson.RawValue) {
	for name, value := range members(query) {
		switch name {
		case "$expr":
			all = append(all, conjuncts(value)...)
		case "$and":
			for _, clause := range items(value) {
				all = append(all, requiredExpressions(clause)...)
			}
		}
	}
	return all
}

func conjuncts(expression bson.RawValue) (all []bson.RawValue) {
	operator, arguments := first(expression)
	if operator != "$and" {
		return []bson.RawValue{expression}
	}
	for _, argument := range items(arguments) {
		all = append(all, conjuncts(argument)...)
	}
	return all
}

func (s *scope) equality(at int, expression bson.RawValue) link {
	operator, argument := first(expression)
	sides := items(argument)
	if operator != "$eq" && operator != "$in" || len(sides) != 2 {
		return link{}
	}
	for i, side := range sides {
		variable, _, _ := new(origin).reference(sides[1-i], 0)
		local, foreign := s.resolve(at, sides[1-i], origin{}), s.resolve(at, side, origin{})
		if variable == "" || local == nil ||
			foreign == nil || foreign.scope != s || foreign.overwritten || len(foreign.unwinds) > 0 {
			continue
		}
		if operator == "$in" && i == 1 {
			return link{local: local, foreign: foreign.path, how: byItem, conversion: foreign.conversion}
		}
		return link{local: local, foreign: foreign.path, how: byValue, conversion: foreign.conversion}
	}
	return link{}
}
