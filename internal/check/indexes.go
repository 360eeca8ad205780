package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// index is one MongoDB index.
type index struct {
	Key            bson.D
	Unique, Hidden bool
	Partial        bson.Raw `bson:"partialFilterExpression,omitempty"`
	Collation      struct{ Strength int }
}

type indexCache map[mapping.Namespace][]index

func (c *Checker) indexes(ctx context.Context, t *target, cache indexCache) error {
	for _, listed := range t.collections {
		ns := listed.Namespace
		if _, known := cache[ns]; known || !listed.Watchable() {
			continue
		}
		cursor, err := c.Clients.Source.Database(ns.DB).Collection(ns.Collection).Indexes().List(ctx)
		if err != nil {
			return err
		}
		var all []index
		if err := cursor.All(ctx, &all); err != nil {
			return err
		}
		cache[ns] = all
	}
	for _, source := range t.sources() {
		c.uniqueness(t, source, cache[source])
		for _, join := range t.Joins() {
			parent := source
			if join.Parent != nil {
				parent.Collection = join.Parent.From
			}
			joined := mapping.Namespace{DB: source.DB, Collection: join.From}
			var local, foreign []string
			for _, equality := range join.Equalities() {
				local, foreign = append(local, equality.Local), append(foreign, equality.Foreign)
			}
			c.joinSide(t, cache, joined, foreign, "each lookup")
			c.joinSide(t, cache, parent, local, "each change in "+join.From)
		}
	}
	return nil
}

func (c *Checker) joinSide(t *target, cache indexCache, ns mapping.Namespace, paths []string, occasion string) {
	exists := slices.ContainsFunc(t.collections, func(c snapshot.Collection) bool {
		return c.Namespace == ns && c.Watchable()
	})
	serves := func(x index) bool { return slices.ContainsFunc(paths, x.servesLookup) }
	if !exists || slices.Contains(paths, "_id") || slices.ContainsFunc(cache[ns], serves) {
		return
	}
	var keys []string
	for _, path := range paths {
		keys = append(keys, literal(path)+": 1")
	}
	c.Add(Warning, topicIndexes, fmt.Sprintf("mapping %s joins on %s of %s, which has no index: %s scans the collection",
		t.name, strings.Join(paths, " and "), ns, occasion),
		fmt.Sprintf("%s.createIndex({%s})", inMongosh(ns), strings.Join(keys, ", ")))
}

// servesLookup reports whether the index serves any query for a value at the path.
func (x index) servesLookup(path string) bool {
	if x.Hidden || x.Partial != nil || len(x.Key) == 0 {
		return false
	}
	if kind, special := x.Key[0].Value.(string); special && kind != "hashed" {
		return false
	}
	if below, wild := strings.CutSuffix(x.Key[0].Key, "$**"); wild {
		return strings.HasPrefix(path+".", below)
	}
	return x.Key[0].Key == path
}

// exactness is how much of a field a location shows.
type exactness int

const (
	coarse exactness = iota
	caseless
	exact
)

func shownFields(definition mapping.Definition) map[string]exactness {
	shown := map[string]exactness{}
	pieces, _ := braces.Split(definition.Index + " " + definition.Key + " " + definition.Member) // all compile
	for _, p := range pieces {
		level := exact
		switch {
		case p.Groups == nil:
			continue
		case p.Calls("date"):
			level = coarse
		case p.Calls("lower"):
			level = caseless
		}
		shown[p.Name()] = max(shown[p.Name()], level)
	}
	return shown
}

// keepsApart reports whether the index keeps two documents that pass the filter from showing the same fields.
func (x index) keepsApart(shown map[string]exactness, filter bson.Raw) bool {
	need := exact
	if strength := x.Collation.Strength; strength == 1 || strength == 2 {
		need = caseless
	}
	if !x.Unique || slices.ContainsFunc(x.Key, func(key bson.E) bool { return shown[key.Key] < need }) {
		return false
	}
	conditions, _ := x.Partial.Elements() // None without a partial filter.
	return !slices.ContainsFunc(conditions, func(condition bson.RawElement) bool {
		// A condition on a field of the location is taken to ask that the field is there.
		_, located := shown[condition.Key()]
		return !located && (len(filter) == 0 || !filter.Lookup(condition.Key()).Equal(condition.Value()))
	})
}

func (c *Checker) uniqueness(t *target, ns mapping.Namespace, indexes []index) {
	definition := t.Definition()
	shown := shownFields(definition)
	if t.Exclusive() || shown["_id"] == exact || !definition.HasBody() ||
		slices.ContainsFunc(indexes, func(x index) bool { return x.keepsApart(shown, definition.Filter) }) {
		return
	}
	var keys []string
	options := "unique: true"
	for _, field := range t.UniqueFields() {
		if shown[field] == coarse || field == "_id" {
			continue
		}
		keys = append(keys, literal(field)+": 1")
		if shown[field] == caseless {
			options = `unique: true, collation: {locale: "en", strength: 2}`
		}
	}
	fix := "put {{_id}} in the id or key"
	if len(keys) > 0 {
		fix = fmt.Sprintf("%s.createIndex({%s}, {%s})", inMongosh(ns), strings.Join(keys, ", "), options)
	}
	location := mapping.Location{Index: definition.Index, Key: definition.Key, Member: definition.Member}
	c.Add(Warning, topicIndexes, fmt.Sprintf("no unique index of %s backs the id or key %s of mapping %s: "+
		"documents that share one hide each other", ns, location, t.name), fix)
}
