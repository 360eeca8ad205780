package mapping

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Location is where a document stands in a sink: an index, an id (in Key) and a routing, a key, or a key and a member.
type Location struct {
	Index   string `bson:"index,omitempty"`
	Key     string `bson:"key"`
	Routing string `bson:"routing,omitempty"`
	Member  string `bson:"member,omitempty"`
}

// String spells the location for people, without its routing.
func (l Location) String() string {
	switch {
	case l.Index != "":
		return l.Index + "/" + l.Key
	case l.Member != "":
		return l.Member + " in " + l.Key
	}
	return l.Key
}

// Unrouted is the location without its routing. It is what must be unique: routing only says which shard to ask.
func (l Location) Unrouted() Location {
	l.Routing = ""
	return l
}

const (
	maxSearchID  = 512
	digestPrefix = "sha256:"
)

func (m *Mapping) compileLocation(problems *problemList) {
	parse := func(field, text string) (template, bool) { return m.compileTemplate(field, text, problems) }
	keyOK, indexOK, memberOK := false, true, true
	if m.key, keyOK = parse("key", m.def.Key); m.def.Format == FormatMember {
		m.member, memberOK = parse("member", m.def.Member)
	}
	if m.eachAt, keyOK = m.key.eachAt(), keyOK && memberOK; keyOK && len(fieldsOf(m.key, m.member)) == 0 {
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
	case FormatJSON, FormatText, FormatMember, FormatNone:
	default:
		problems.add("key", "the format %q is unknown: use search, json, text, member or none", m.def.Format)
	}
	m.locationPaths = fieldsOf(m.index, m.key, m.member, m.routing)
	m.locationTree = treeOf(m.locationPaths...)
	if keyOK && indexOK {
		m.compileUniqueness(problems)
	}
	// No index finds a key with dots, so the queries of Rivals would miss its document. An exclusive mapping needs none.
	for _, t := range []template{m.index, m.key, m.member, m.routing} {
		for i := range t {
			t[i].readsDottedKeys = m.exclusive
		}
	}
}

// Locate renders the location of a source document. Unless NeedsPreImage, doc may be a change event's documentKey.
//
// The error is fit to be a dead letter's reason: it names the field and the fix, and never holds the value of a field
// that the mapping leaves out. A key with each needs AppendLocations.
func (m *Mapping) Locate(ns Namespace, doc bson.Raw) (Location, error) {
	if m.eachAt >= 0 {
		return Location{}, errors.New("a key with each gives a document any number of keys")
	}
	l, err := m.renderUnhashed(ns, doc, m.key)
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

// renderUnhashed renders the index, the member, and the key before any hashing.
func (m *Mapping) renderUnhashed(ns Namespace, doc []byte, key template) (l Location, err error) {
	scratch := scratchPool.Get().(*[]byte)
	defer releaseScratch(scratch)
	keyName := "key"
	if m.def.Format == FormatSearch {
		keyName = "id"
		if l.Index, err = m.indexName(scratch, ns, doc); err != nil {
			return l, fmt.Errorf("index %s: %w", m.def.Index, err)
		}
	}
	if *scratch, err = key.render((*scratch)[:0], ns, doc, false); err != nil {
		return l, fmt.Errorf("%s %s: %w", keyName, m.def.Key, err)
	}
	if l.Key = string(*scratch); m.def.Format != FormatMember {
		return l, nil
	}
	if strings.Contains(l.Key, memberSeparator) {
		return l, fmt.Errorf("key %s: the key of a set cannot hold a zero byte: take it out of the field", m.def.Key)
	}
	if *scratch, err = m.member.render((*scratch)[:0], ns, doc, false); err != nil {
		return l, fmt.Errorf("member %s: %w", m.def.Member, err)
	}
	l.Member = string(*scratch)
	return l, nil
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

// LocationFields returns the dotted paths that the location reads, without repeats. One may lie inside
// another.
func (m *Mapping) LocationFields() []string { return dottedAll(m.locationPaths) }
