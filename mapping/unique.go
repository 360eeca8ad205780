package mapping

import (
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
)

// compileUniqueness refuses a location in which documents of different collections would meet.
func (m *Mapping) compileUniqueness(problems *problemList) {
	unique := slices.Concat(m.index, m.keyAndMember())
	db, collection := unique.visibilityOf(variableDB), unique.visibilityOf(variableCollection)
	apart := tellsApart(m.patterns, db, collection)
	m.exclusive = apart && unique.holdsID()
	if apart || m.def.UniqueIDs {
		return
	}
	lacking := "{{$db}} and {{$collection}}"
	if tellsApart(m.patterns, db, nameAsItIs) {
		lacking = "{{$collection}}"
	} else if tellsApart(m.patterns, nameAsItIs, collection) {
		lacking = "{{$db}}"
	}
	problems.add("key", "documents of different collections could overwrite each other: add %s to %q, "+
		"or set unique_ids: true if no two of them ever get the same id or key", lacking, m.def.Key)
}

// Exclusive reports whether a document has its index and key to itself: they hold the whole, unmodified _id and tell
// the mapping's collections apart. UniqueIDs does not count. Ids that are spelled alike, such as 1 and "1", still meet
// unless the template uses typed.
func (m *Mapping) Exclusive() bool { return m.exclusive }

// UniqueFields returns the dotted paths that index, key and member read, without repeats.
func (m *Mapping) UniqueFields() []string { return dottedAll(fieldsOf(m.index, m.key, m.member)) }

// visibility is how much a location shows of a database's or a collection's name.
type visibility uint8

const (
	nameLeftOut visibility = iota
	nameInLowerCase
	nameAsItIs
)

// mayCollide reports whether a name of pattern a and one of pattern b can look the same in a location, and whether they
// can do so while being different names.
func (s visibility) mayCollide(a, b string) (alike, yetDifferent bool) {
	wild := glob.IsWild(a) || glob.IsWild(b)
	if s == nameLeftOut {
		return true, wild || a != b
	}
	different := !wild && a != b
	if s == nameInLowerCase {
		a, b = strings.ToLower(a), strings.ToLower(b)
	}
	return glob.IsWild(a) && glob.IsWild(b) || glob.Match(a, b) || glob.Match(b, a), different
}

// tellsApart reports whether no two collections of the patterns look the same in a location.
func tellsApart(patterns []Namespace, db, collection visibility) bool {
	for i, p := range patterns {
		for _, q := range patterns[i:] {
			dbAlike, dbDiffers := db.mayCollide(p.DB, q.DB)
			collectionAlike, collectionDiffers := collection.mayCollide(p.Collection, q.Collection)
			if dbAlike && collectionAlike && (dbDiffers || collectionDiffers) {
				return false
			}
		}
	}
	return true
}

// visibilityOf returns how much the template shows of a variable.
func (t template) visibilityOf(variable string) (s visibility) {
	for _, p := range t {
		if p.variable == variable && p.has(functionLower) {
			s = max(s, nameInLowerCase)
		} else if p.variable == variable {
			s = nameAsItIs
		}
	}
	return s
}

// holdsID reports whether the template spells the whole _id, unmodified.
func (t template) holdsID() bool {
	return slices.ContainsFunc(t, func(p part) bool {
		return slices.Equal(p.field, idPath) && (len(p.calls) == 0 || len(p.calls) == 1 && p.has(functionTyped))
	})
}
