package mapping

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// idTemplates are the spellings of an _id in bodies, reports and dead letters.
var idTemplates = []template{{{field: idPath}}, {{field: idPath, calls: []call{{function: functionTyped}}}}}

// KnownAs finds documents of a collection by a text that was written for them: their id or key in the sink, or their
// _id as a template spells it. The query selects them and maybe others, and the function tells which are
// right, from their _id and UniqueFields.
func (m *Mapping) KnownAs(ns Namespace, text string) (query bson.D, is func(doc bson.Raw) bool) {
	templates := append(slices.Clone(idTemplates), m.key)
	hashed := m.def.Format == FormatSearch && isDigest(text)
	clauses := []bson.D{where("_id", "$type", "null")} // which no template spells
	for _, t := range templates {
		reader := newMatcher(t, ns)
		if splits := reader.split(text); splits != nil {
			reader.accept(text, splits)
			if clause, ok := requireEach(reader.fields); ok {
				clauses = append(clauses, clause)
			}
		}
	}
	if hashed {
		clauses = []bson.D{{}} // any overlong id may have this digest
	}
	return anyOf(clauses), func(doc bson.Raw) bool {
		return Spell(child(asValue(doc), "_id")) == text || slices.ContainsFunc(templates, func(t template) bool {
			key, err := t.render(nil, ns, doc, false)
			return err == nil && (string(key) == text || hashed && searchID(string(key)) == text)
		})
	}
}
