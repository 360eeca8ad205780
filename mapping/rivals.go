package mapping

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// maxBranches bounds the $or that lets a compound index serve each combination of clauses.
const maxBranches = 64

// Rivals returns a query that selects, in the collection in, every document that could render to the same index and key
// as one of docs, which are source documents of the collection from. Routing and the filter play no part, and documents
// without a location are skipped. The query may select more. ok is false if in cannot hold such a document.
func (m *Mapping) Rivals(in, from Namespace, docs []bson.Raw) (query bson.D, ok bool) {
	index, key := newMatcher(m.index, in), newMatcher(m.key, in)
	done := map[Location]bool{}
	for _, doc := range docs {
		l, err := m.renderUnhashed(from, doc)
		if err != nil || done[l] {
			continue
		}
		done[l] = true
		indexSplits := index.split(l.Index)
		if indexSplits == nil {
			continue
		}
		keys, found := []string{l.Key}, false
		if m.def.Format == FormatSearch && searchID(l.Key) != l.Key {
			keys = append(keys, searchID(l.Key))
		} else if m.def.Format == FormatSearch && isDigest(l.Key) {
			key.acceptAll() // any overlong id may have this digest
			found = true
		}
		for _, text := range keys {
			if splits := key.split(text); splits != nil {
				key.accept(text, splits)
				found = true
			}
		}
		if found {
			index.accept(l.Index, indexSplits)
			ok = true
		}
	}
	if !ok {
		return nil, false
	}
	return requireEach(slices.Concat(index.fields, key.fields))
}

func isDigest(key string) bool {
	digits, ok := strings.CutPrefix(key, digestPrefix)
	return ok && len(digits) == 64 && strings.Trim(digits, hexDigits) == ""
}

// requireEach returns a query for the documents in which every field has one of its candidates.
func requireEach(fields []*candidates) (query bson.D, ok bool) {
	var alternatives [][]bson.D
	size := 1
	for _, c := range fields {
		if c.anyValue {
			continue
		}
		clauses := c.clauses()
		if len(clauses) == 0 {
			return nil, false
		}
		alternatives, size = append(alternatives, clauses), min(size*len(clauses), maxBranches+1)
	}
	var parts []bson.D
	if size > maxBranches {
		for _, clauses := range alternatives {
			parts = append(parts, anyOf(clauses))
		}
		return allOf(parts), true
	}
	// MongoDB bounds a compound index on all its fields only if the $or is outermost.
	for n := range size {
		var branch []bson.D
		for _, clauses := range alternatives {
			branch, n = append(branch, clauses[n%len(clauses)]), n/len(clauses)
		}
		parts = append(parts, allOf(branch))
	}
	return anyOf(parts), true
}
