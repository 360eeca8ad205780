package mapping

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

// maxIndexBytes leaves room, below the servers' 255, for the suffix that the search sink adds.
const maxIndexBytes = 200

// prepareIndex makes the variables lower-case, and checks what the template itself puts into every name.
func prepareIndex(t template, text string, problems *problemList) {
	var plain, defaulted []byte
	for i := range t {
		p := &t[i]
		if p.variable != "" && !p.has(functionLower) {
			p.calls = append(p.calls, call{function: functionLower})
		}
		if p.literal != "" {
			plain, defaulted = append(plain, p.literal...), append(defaulted, p.literal...)
			continue
		}
		sample := stringValue("x")
		if p.has(functionDate) {
			sample = bson.RawValue{Type: bson.TypeDateTime, Value: make([]byte, 8)}
		}
		spelled, _ := p.spell(nil, sample)
		plain = append(plain, spelled...)
		if fallback, err := p.spell(nil, bson.RawValue{}); err == nil {
			spelled = fallback
		}
		defaulted = append(defaulted, spelled...)
	}
	for _, name := range [][]byte{plain, defaulted} {
		if fault := indexFault(string(name)); fault == faultUpperCase {
			problems.add("index", "%q gives a name that %s: write it in lower case, "+
				"and add | lower after a date layout with letters", text, fault)
		} else if fault != "" {
			problems.add("index", "%q gives a name that %s: choose another", text, fault)
		}
	}
}

const faultUpperCase = "has an upper-case letter"

// indexFault says why name cannot be an index, without quoting any of it. It is empty for a good name.
func indexFault(name string) string {
	switch {
	case name == "":
		return "is empty"
	case len(name) > maxIndexBytes:
		return fmt.Sprintf("is longer than %d bytes", maxIndexBytes)
	case strings.IndexByte("_-+.", name[0]) >= 0:
		return "starts with one of _ - + ."
	case strings.ContainsAny(name, `*,/\?"<>|#:`):
		return `has one of the characters * , / \ ? " < > | # :`
	case strings.ContainsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return "has a space or a control character"
	case strings.Contains(name, sinkfacts.IndexMark):
		return "has " + sinkfacts.IndexMark + " in it, which is reserved for Driftless's own indexes"
	case name != strings.ToLower(name):
		return faultUpperCase
	}
	return ""
}

// indexName renders the index, and checks the name.
func (m *Mapping) indexName(scratch *[]byte, ns Namespace, doc []byte) (name string, err error) {
	if len(m.index) == 1 && m.index[0].literal != "" {
		return m.def.Index, nil // Compile has checked it
	}
	if *scratch, err = m.index.render((*scratch)[:0], ns, doc, false); err != nil {
		return "", err
	}
	name = string(*scratch)
	fault := indexFault(name)
	if fault == "" {
		return name, nil
	}
	subject, fix := "the name", "change the value, or name the index from another field"
	hidden := func(p path) bool { return len(m.def.Pipeline) > 0 || !m.selection.shows(p) }
	if len(name) <= maxIndexBytes && !slices.ContainsFunc(fieldsOf(m.index), hidden) {
		subject = fmt.Sprintf("the name %q", name)
	}
	if fault == faultUpperCase {
		fix = "add | lower to the field, if values that differ only in case may share an index"
	}
	return "", fmt.Errorf("%s %s: %s", subject, fault, fix)
}
