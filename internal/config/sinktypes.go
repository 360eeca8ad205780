package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/mapping"
)

// SinkType is how the config of one kind of sink is read.
type SinkType struct {
	// Name is the value of a sink's type, and the key of a mapping's target.
	Name string
	// ReadSink fills in the Settings, and maybe more, from a section under sinks.
	ReadSink func(Section, *Sink)
	// ReadTarget adds the location, the format and the options to what a mapping's sinks share.
	ReadTarget func(Section, mapping.Definition) mapping.Definition
	// ReadEvents is ReadTarget for an entry of events. A type has one of them, or both.
	ReadEvents func(Section, events.Definition) events.Definition
	// Claims is the key of a target's template, which no two mappings in one sink may share.
	Claims string
}

// The types whose keys this package knows.
var (
	SearchType = &SinkType{Name: Elasticsearch, ReadSink: readSearchSink, ReadTarget: readSearchTarget, Claims: "index"}
	RedisType  = &SinkType{
		Name: Redis, ReadSink: readRedisSink, ReadTarget: readRedisTarget, ReadEvents: readRedisEvents, Claims: "key",
	}
	KafkaType = &SinkType{Name: Kafka, ReadSink: readKafkaSink, ReadEvents: readKafkaEvents}
)

// Sink is one entry under sinks.
type Sink struct {
	Name, Type string
	// Settings is of the type's own kind, such as *SearchSink.
	Settings any
	TLS      *TLS
	// Address, if set, is the same only for one server.
	Address string
}

// Section is a map of settings, as a SinkType sees it. The keys that it asks for are those that the file may have.
type Section struct{ *section }

// Text returns the value of a key. With advice on what to write, the key must be there.
func (s Section) Text(key, advice string) string {
	if advice != "" {
		return s.requireText(key, advice)
	}
	return s.text(s.get(key))
}

// Secret is Text for an optional value that no output may show.
func (s Section) Secret(key string) string {
	text := s.Text(key, "")
	s.secrets.add(text)
	return text
}

// TLS reads the key tls.
func (s Section) TLS() *TLS { return s.tls(s.get("tls")) }

func (d *decoder) typeNames() (names []string) {
	for _, t := range d.types {
		names = append(names, t.Name)
	}
	return names
}

func (d *decoder) sinks(n *node) (all []Sink) {
	s, types := d.section(n), d.typeNames()
	s.known, s.otherKeys = slices.Clone(types), ", or any name with a type under it"
	if n == nil {
		return nil
	}
	if len(n.children) == 0 && (n.kind == kindMap || n.kind == kindNull) {
		d.fail(n, "is empty: add elasticsearch, redis or both, each with a url")
	}
	for _, child := range n.children {
		namedAsType := slices.Contains(types, child.key)
		if n.kind != kindMap || !namedAsType && child.child("type") == nil {
			continue
		}
		own, before := Section{d.section(s.get(child.key))}, d.failures
		sink := Sink{Name: child.key, Type: cmp.Or(d.word(own.get("type")), child.key)}
		kind := slices.IndexFunc(types, func(name string) bool { return squash(name) == squash(sink.Type) })
		switch {
		case !deploymentName.MatchString(child.key):
			d.fail(child, "a sink's name "+nameRule)
		case kind < 0:
			d.failf(own.get("type"), "must be %s; OpenSearch and Valkey count as those", strings.Join(types, " or "))
		case namedAsType && types[kind] != child.key:
			d.fail(child, "is named like another type: give it a name of its own")
		}
		if kind < 0 {
			own.node, d.hasUntypedSink = nil, true // nothing says which keys it may have
			continue
		}
		sink.Type = types[kind]
		d.types[kind].ReadSink(own, &sink)
		for _, other := range all {
			if d.failures == before && sink.Address != "" && other.Address == sink.Address {
				d.failf(child, "has the address of the sink %s: one server can be only one sink", other.Name)
			}
		}
		all = append(all, sink)
	}
	slices.SortFunc(all, func(a, b Sink) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// sinksOf returns the names of the sinks that a mapping's target goes to.
func (d *decoder) sinksOf(target Section, kind string, all []Sink) (names []string) {
	var ofType []string
	for _, sink := range all {
		if sink.Type == kind {
			ofType = append(ofType, sink.Name)
		}
	}
	given := target.get("sink")
	switch names = d.someNames(given, "name a sink, or remove it"); {
	case d.hasUntypedSink:
		return nil
	case len(ofType) == 0:
		d.failf(target.node, "this sink is not configured: add sinks.%s with its address", kind)
		return []string{kind}
	case given == nil && len(ofType) == 1:
		return ofType
	case given == nil && slices.Contains(ofType, kind):
		return []string{kind}
	case given == nil:
		target.missing["sink"] = "name one or more of " + strings.Join(ofType, ", ")
	}
	for _, name := range names {
		if !slices.Contains(ofType, name) {
			d.failf(given, "there is no sink %s of type %s; these are: %s", quoteKey(name), kind, strings.Join(ofType, ", "))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
