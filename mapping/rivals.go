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
	index, key := newMatcher(m.index, in), newMatcher(m.keyAndMember(), in)
	done := map[Location]bool{}
	var locations []Location
	for _, doc := range docs {
		some, _ := m.renderAllUnhashed(from, doc)
		locations = append(locations, some...)
	}
	for _, l := range locations {
		if done[l] {
			continue
		}
		done[l] = true
		indexSplits := index.split(l.Index)
		if indexSplits == nil {
			continue
		}
		keys, found := []string{l.keyAndMember(m.def.Format)}, false
		if m.def.Format == FormatSearch && searchID(l.Key) != l.Key {
			keys = append(keys, searchID(l.Key))
		} else if m.def.Format == FormatSearch && isDigest(l.Key) {
			for _, c := range key.fields {
				c.anyValue = true // any overlong id may have this digest
			}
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

const (
	// maxSplits bounds the texts that one field is tried with for one location. Past it, any value is a candidate.
	maxSplits = 64
	// maxGuessedBytes bounds the same over all locations, for those that can be split in several ways.
	maxGuessedBytes = 256 << 10
)

// matcher finds the field values from which a template could have made a text, in one collection.
type matcher struct {
	// literals has the text before each field, and that after the last. Variables are part of it.
	literals []string
	fields   []*candidates
}

func newMatcher(t template, ns Namespace) matcher {
	m := matcher{literals: []string{""}}
	for i, p := range t {
		if p.field != nil {
			m.literals, m.fields = append(m.literals, ""), append(m.fields, newCandidates(p))
			continue
		}
		text, _ := t[i:i+1].render(nil, ns, nil, false) // only a field can fail
		m.literals[len(m.literals)-1] += string(text)
	}
	return m
}

// split returns, for each literal, the offsets at which it can stand in a reading of text. It is nil if there is none.
func (m matcher) split(text string) [][]int {
	last := len(m.literals) - 1
	head, tail := m.literals[0], m.literals[last]
	if !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) || last == 0 && text != head {
		return nil
	}
	offsets := make([][]int, last+1)
	offsets[0], offsets[last] = []int{0}, []int{len(text) - len(tail)}
	// A field can be any text, so a literal can stand anywhere after the earliest end of the one before it...
	earliest := len(head)
	for i := 1; i < last; i++ {
		for at := earliest; at <= len(text); at++ {
			if strings.HasPrefix(text[at:], m.literals[i]) {
				offsets[i] = append(offsets[i], at)
			}
		}
		if offsets[i] == nil {
			return nil
		}
		earliest = offsets[i][0] + len(m.literals[i])
	}
	// ...and before the latest start of the one after it.
	for i := last - 1; i >= 0; i-- {
		latest := slices.Max(offsets[i+1])
		offsets[i] = slices.DeleteFunc(offsets[i], func(at int) bool { return at+len(m.literals[i]) > latest })
		if len(offsets[i]) == 0 {
			return nil
		}
	}
	return offsets
}

// accept gives each field the texts that it has in the readings of text.
func (m matcher) accept(text string, offsets [][]int) {
	for i, c := range m.fields {
		splits := len(offsets[i]) * len(offsets[i+1])
		c.guessedBytes += (splits - 1) * min(len(text), maxExactBytes)
		if splits > maxSplits || c.guessedBytes > maxGuessedBytes {
			c.anyValue = true
			continue
		}
		for _, at := range offsets[i] {
			for _, end := range offsets[i+1] {
				if start := at + len(m.literals[i]); start <= end {
					c.accept(text[start:end])
				}
			}
		}
	}
}
