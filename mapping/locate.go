package mapping

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// maxIndexBytes leaves room, below the servers' 255, for the suffix that the search sink adds.
	maxIndexBytes = 200
	// reservedInIndex marks the names of the search sink's own indexes.
	reservedInIndex = ".driftless"
	maxSearchID     = 512
	digestPrefix    = "sha256:"
)

func (m *Mapping) compileLocation(problems *problemList) {
	parse := func(field, text string) (template, bool) {
		t, err := parseTemplate(text)
		if err != nil {
			problems.add(field, "%v", err)
		}
		return t, err == nil
	}
	keyOK, indexOK := false, true
	if m.key, keyOK = parse("key", m.def.Key); keyOK && len(fieldsOf(m.key)) == 0 {
		problems.add("key", "%q reads no field, so all documents would overwrite each other: add one, such as {{_id}}",
			m.def.Key)
		keyOK = false
	}
	switch m.def.Format {
	case FormatSearch:
		if m.index, indexOK = parse("index", m.def.Index); indexOK {
			prepareIndex(m.index, m.def.Index, problems)
		}
		m.routing, _ = parse("routing", m.def.Routing)
	case FormatJSON, FormatNone:
	default:
		problems.add("key", "the format %q is unknown: use search, json or none", m.def.Format)
	}
	m.locationPaths = fieldsOf(m.index, m.key, m.routing)

	unique := slices.Concat(m.index, m.key)
	db, collection := unique.sightOf(variableDB), unique.sightOf(variableCollection)
	apart := tellsApart(m.patterns, db, collection)
	m.exclusive = apart && unique.holdsID()
	if apart || m.def.UniqueIDs || !keyOK || !indexOK {
		return
	}
	lacking := "{{$db}} and {{$collection}}"
	if tellsApart(m.patterns, db, seen) {
		lacking = "{{$collection}}"
	} else if tellsApart(m.patterns, seen, collection) {
		lacking = "{{$db}}"
	}
	problems.add("key", "documents of different collections could overwrite each other: add %s to %q, "+
		"or set unique_ids: true if they never share a location", lacking, m.def.Key)
}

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
	case strings.Contains(name, reservedInIndex):
		return "has " + reservedInIndex + " in it, which is kept for Driftless's own indexes"
	case name != strings.ToLower(name):
		return faultUpperCase
	}
	return ""
}

// Locate renders the location of a source document. Unless NeedsPreImage, doc may be a change event's documentKey.
//
// The error is fit to be a dead letter's reason: it names the field and the fix, and never holds the value of a field
// that the mapping leaves out.
func (m *Mapping) Locate(ns Namespace, doc bson.Raw) (Location, error) {
	l, err := m.place(ns, doc)
	if err != nil {
		return Location{}, err
	}
	if m.def.Format == FormatSearch {
		l.Key = searchID(l.Key)
	}
	if len(m.routing) > 0 {
		if l.Routing, err = m.route(ns, doc); err != nil {
			return Location{}, fmt.Errorf("routing %s: %w", m.def.Routing, err)
		}
	}
	return l, nil
}

// place renders the index, and the key before any hashing.
func (m *Mapping) place(ns Namespace, doc []byte) (l Location, err error) {
	scratch := scratchPool.Get().(*[]byte)
	defer releaseScratch(scratch)
	keyName := "key"
	if m.def.Format == FormatSearch {
		keyName = "id"
		if l.Index, err = m.indexName(scratch, ns, doc); err != nil {
			return l, fmt.Errorf("index %s: %w", m.def.Index, err)
		}
	}
	if *scratch, err = m.key.render((*scratch)[:0], ns, doc, false); err != nil {
		return l, fmt.Errorf("%s %s: %w", keyName, m.def.Key, err)
	}
	l.Key = string(*scratch)
	return l, nil
}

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

// route renders the routing. It is empty only where the template says so, with default "".
func (m *Mapping) route(ns Namespace, doc []byte) (string, error) {
	text, err := m.routing.render(nil, ns, doc, false)
	if err != nil || len(text) > 0 {
		return string(text), err
	}
	if !slices.ContainsFunc(m.routing, func(p part) bool { return p.has(functionDefault) }) {
		return "", errors.New(`the value is empty: give the field a value, or add | default "none" to the template`)
	}
	text, err = m.routing.render(nil, ns, doc, true)
	return string(text), err
}

// searchID replaces an id that a search server would refuse by its digest.
func searchID(key string) string {
	if key != "" && len(key) <= maxSearchID {
		return key
	}
	digest := sha256.Sum256([]byte(key))
	return digestPrefix + hex.EncodeToString(digest[:])
}

// NeedsPreImage reports whether the location reads a field outside _id, so that a change event's documentKey does not
// tell where a document was.
func (m *Mapping) NeedsPreImage() bool {
	return slices.ContainsFunc(m.locationPaths, func(p path) bool { return !p.within(idPath) })
}

// Exclusive reports whether a document has its index and key to itself: they hold the whole, unmodified _id and tell
// the mapping's collections apart. UniqueIDs does not count. Ids that are spelled alike, such as 1 and "1", still meet
// unless the template uses typed.
func (m *Mapping) Exclusive() bool { return m.exclusive }

// LocationFields returns the dotted paths that index, key and routing read, without repeats. One may lie inside
// another.
func (m *Mapping) LocationFields() []string { return dottedAll(m.locationPaths) }

// UniqueFields returns the dotted paths that index and key read, without repeats.
func (m *Mapping) UniqueFields() []string { return dottedAll(fieldsOf(m.index, m.key)) }

func dottedAll(paths []path) []string {
	all := make([]string, len(paths))
	for i, p := range paths {
		all[i] = p.String()
	}
	return all
}
