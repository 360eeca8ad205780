package monstache

import (
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
)

const (
	// wildIndex spells Monstache's default index name, the namespace in lower case.
	wildIndex   = "{{$db}}.{{$collection}}"
	placeholder = "your_database.your_collection"
)

type entry struct {
	Collection    []string
	UniqueIDs     bool   `yaml:"unique_ids,omitempty"`
	OnDrop        string `yaml:"on_drop,omitempty"`
	Elasticsearch struct {
		Index          string
		IngestPipeline string `yaml:"ingest_pipeline,omitempty"`
	}
}

func (c *converter) mappings() error {
	scopes, err := c.scopes()
	if err != nil {
		return err
	}
	var patterns []string
	for _, s := range scopes {
		patterns = append(patterns, c.narrow(s)...)
	}
	last := map[string]int{}
	for i, m := range c.in.Mapping {
		last[m.Namespace] = i
	}
	for i, m := range c.in.Mapping {
		switch {
		case m.Namespace == "" || m.Index == "":
			c.note("[[mapping]]", "one is left out, because it lacks a namespace or an index")
		case last[m.Namespace] != i:
			c.note("[[mapping]]", "%q has several, and as in Monstache the last one counts", m.Namespace)
		case slices.ContainsFunc(scopes, func(s scope) bool { return s.holds(m.Namespace) }):
			c.add(m.Namespace, indexName(m.Index), m.Pipeline)
		default:
			c.note("[[mapping]]", "the one for %q is left out, because no namespace setting selects it", m.Namespace)
		}
	}
	for _, pattern := range patterns {
		covered := slices.ContainsFunc(patterns, func(p string) bool { return p != pattern && covers(p, pattern) })
		switch {
		case covered || c.entryOf(pattern) != nil:
		case glob.IsWild(pattern):
			c.addWildcard(pattern)
		default:
			c.add(pattern, indexName(pattern), "")
		}
	}
	if len(c.out.Mappings) == 0 {
		c.add(placeholder, placeholder, "")
		c.note("namespaces", "no collection could be carried over: put yours in the place of %s", placeholder)
	}
	c.drops()
	c.note("indexes", "the names are Monstache's, and Driftless leaves an index that it did not make alone: give each "+
		"a new name for the cut-over, and never let Monstache write to an index of Driftless")
	return nil
}

func (c *converter) entryOf(namespace string) *entry {
	for _, e := range c.out.Mappings {
		if slices.Contains(e.Collection, namespace) {
			return e
		}
	}
	return nil
}

// add gives a namespace its index. Namespaces that share an index share a mapping.
func (c *converter) add(namespace, index, pipeline string) {
	for _, e := range c.out.Mappings {
		if e.Elasticsearch.Index != index {
			continue
		}
		e.Collection = append(e.Collection, namespace)
		if e.UniqueIDs = index != wildIndex; e.UniqueIDs {
			c.note("[[mapping]]", "%q shares the index %q, so unique_ids is set: if ids can repeat across the "+
				`collections, use id: "{{$db}}.{{$collection}}.{{_id}}" instead`, namespace, index)
		}
		if pipeline != e.Elasticsearch.IngestPipeline {
			c.note("[[mapping]]", "%q has another pipeline than the rest of its index, which can only have one",
				namespace)
		}
		return
	}
	e := &entry{Collection: []string{namespace}}
	e.Elasticsearch.Index, e.Elasticsearch.IngestPipeline = index, pipeline
	c.out.Mappings = append(c.out.Mappings, e)
}

func (c *converter) addWildcard(pattern string) {
	for _, m := range c.in.Mapping {
		if c.entryOf(m.Namespace) != nil && covers(pattern, m.Namespace) {
			c.note("[[mapping]]", "%q is also matched by %s, and so gets a second index: list the other collections "+
				"instead of the wildcard to avoid that", m.Namespace, pattern)
		}
	}
	if strings.HasPrefix(pattern, "*.") {
		c.note("namespaces", "%s reaches into every database, Monstache's own too: narrow it if you can", pattern)
	}
	c.add(pattern, wildIndex, "")
}

func (c *converter) drops() {
	if c.in.DropDatabases && c.in.DropCollections {
		return
	}
	for _, e := range c.out.Mappings {
		e.OnDrop = "keep"
	}
	c.note("dropped-databases, dropped-collections", "on_drop: keep covers both, and serves the last copy only "+
		"until the collection is back")
}
