package monstache

import (
	"cmp"
	"maps"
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
	Name          string `yaml:",omitempty"`
	Collection    []string
	Except        []string `yaml:",omitempty"`
	UniqueIDs     bool     `yaml:"unique_ids,omitempty"`
	OnDrop        string   `yaml:"on_drop,omitempty"`
	Elasticsearch struct {
		Index          string
		IngestPipeline string `yaml:"ingest_pipeline,omitempty"`
	}
}

func (c *converter) mappings() error {
	copied, followed, err := c.scopes()
	if err != nil {
		return err
	}
	c.views = c.findViews()
	patterns, except := c.narrow(copied)
	tailed, notTailed := c.narrow(followed)
	// What is followed gets an index, even if it is not copied.
	except = slices.DeleteFunc(except, func(e string) bool { return anyCovers(tailed, e) })
	patterns, except = append(patterns, tailed...), append(except, notTailed...)

	// A relation indexes its other side whatever the namespace settings say.
	var related, named []string
	for _, r := range c.in.Relate {
		if followed.holds(r.Namespace) && isName(r.WithNamespace) {
			related = append(related, r.WithNamespace)
		}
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
			c.note("[[mapping]]", "%s has several, and as in Monstache the last one counts", quote(m.Namespace))
		case !isName(m.Namespace):
			c.note("[[mapping]]", "the one for %s is left out, because that names no collection", quote(m.Namespace))
		case copied.holds(m.Namespace) || followed.holds(m.Namespace) || slices.Contains(related, m.Namespace):
			if named = append(named, m.Namespace); copied.holds(m.Namespace) || !c.skips(m.Namespace) {
				c.add(m.Namespace, indexName(m.Index), m.Pipeline)
			}
		default:
			c.note("[[mapping]]", "the one for %s is left out, because no namespace setting selects it",
				quote(m.Namespace))
		}
	}
	for _, r := range c.in.Relate {
		if isName(r.Namespace) && c.onlyRelated(r.Namespace) && anyCovers(patterns, r.Namespace) {
			patterns, except = append(patterns, r.Namespace), append(except, r.Namespace)
		}
		if c.views[r.WithNamespace] != "" && isName(r.WithNamespace) {
			except = append(except, r.WithNamespace)
		}
	}
	c.addRest(append(patterns, related...), named, append(except, named...))
	c.finishMappings()
	return nil
}

// skips reports whether a collection gets no index of its own, because of its relations.
func (c *converter) skips(namespace string) bool {
	skipped := c.onlyRelated(namespace)
	if skipped && !slices.Contains(slices.Collect(maps.Values(c.views)), namespace) {
		c.note("[[relate]]", "%s gets no index of its own, since keep-src is off", quote(namespace))
	}
	return skipped
}

// addRest gives Monstache's default index to what the patterns select, apart from what is named in a [[mapping]].
func (c *converter) addRest(patterns, named, except []string) {
	var wild []string
	for _, pattern := range patterns {
		covered := !anyCovers(except, pattern) &&
			slices.ContainsFunc(patterns, func(p string) bool { return p != pattern && covers(p, pattern) })
		switch {
		case slices.Contains(named, pattern) || slices.Contains(wild, pattern) || c.skips(pattern) || covered:
		case !glob.IsWild(pattern):
			c.add(pattern, indexName(pattern), "")
		case anyCovers(except, pattern):
			c.unclear = append(c.unclear, unclear{"direct-read-dynamic-exclude-regex", pattern})
		default:
			wild = append(wild, pattern)
		}
	}
	if len(wild) == 0 {
		return
	}
	e := &entry{Collection: wild}
	e.Elasticsearch.Index = wildIndex
	c.out.Mappings = append(c.out.Mappings, e)
	for _, pattern := range wild {
		if strings.HasPrefix(pattern, "*.") {
			c.note("namespaces", "%s reaches into every database: narrow it if you can", pattern)
			except = append(except, cmp.Or(c.in.OwnDatabase, "monstache")+".*")
		}
		if strings.HasSuffix(pattern, ".*") {
			c.note("namespaces", `a wildcard takes GridFS chunks too: if you have any, add "*.*.chunks" to except`)
		}
	}
	for _, pattern := range except {
		if overlaps(pattern, wild) && !anyCovers(e.Except, pattern) && !isReference(pattern) &&
			!slices.Contains(wild, pattern) {
			e.Except = append(e.Except, pattern)
		}
	}
}

// add gives a namespace its index. Namespaces that share an index share a mapping.
func (c *converter) add(namespace, index, pipeline string) {
	if collection := c.views[namespace]; collection != "" {
		c.note("[[relate]]", "a view has no change stream, so for %s the mapping reads the collection: copy the view's "+
			"pipeline, which db.getCollectionInfos() shows, under pipeline; until then every field is indexed",
			"the view "+quote(namespace)+" of "+quote(collection))
		namespace = collection
	}
	for _, e := range c.out.Mappings {
		if e.Elasticsearch.Index != index {
			continue
		}
		if !slices.Contains(e.Collection, namespace) {
			e.Collection, e.UniqueIDs = append(e.Collection, namespace), true
			c.note("[[mapping]]", "several collections share the index %s, so unique_ids is set: if ids can repeat "+
				`across them, use id: "{{$db}}.{{$collection}}.{{_id}}" instead`, quote(index))
		}
		if pipeline != e.Elasticsearch.IngestPipeline {
			c.note("[[mapping]]", "%s has another pipeline than the rest of its index, which can only have one",
				quote(namespace))
		}
		return
	}
	e := &entry{Collection: []string{namespace}}
	e.Elasticsearch.Index, e.Elasticsearch.IngestPipeline = index, pipeline
	c.out.Mappings = append(c.out.Mappings, e)
}

// finishMappings does what needs all mappings, so that no note contradicts them.
func (c *converter) finishMappings() {
	var written []string
	names := map[string]bool{}
	for _, e := range c.out.Mappings {
		written = append(written, e.Collection...)
		// A collection and its view give two mappings with one default name.
		name := strings.Join(slices.Sorted(slices.Values(e.Collection)), ",")
		if names[name] {
			e.Name = name + " to " + e.Elasticsearch.Index
		}
		names[name] = true
	}
	for _, u := range c.unclear {
		if !anyCovers(written, u.pattern) {
			c.note(u.setting, "no wildcard says the same, so of %s only what mappings lists is synced: "+
				"add the other collections that you want", u.pattern)
		}
	}
	if len(c.out.Mappings) == 0 {
		c.add(placeholder, placeholder, "")
		c.note("namespaces", "no collection could be carried over: put yours in the place of "+placeholder)
	}
	c.drops()
	c.note("indexes", "the names are Monstache's, and Driftless leaves an index that it did not make alone: give each "+
		"a new name for the cut-over, and never let Monstache write to an index of Driftless")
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
