package check

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

const (
	sampleSize        = 1000
	sampleCollections = 100
	sampleBytes       = 16 << 20
)

// sample is what a target would hold of one document.
type sample struct {
	mapping.Location
	body []byte
}

// sample renders random documents, so that the sinks' checks see real names and values. It also compares the mapping's
// paths with theirs.
func (c *Checker) sample(ctx context.Context, t *target) error {
	sources := t.sources()
	sources = sources[:min(len(sources), sampleCollections)]
	reader, size := snapshot.NewReader(c.Clients.Source, nil), 0
	now, err := reader.Now(ctx)
	if err != nil {
		return err
	}
	definition := t.Definition()
	stored, shaped := pathSet{}, pathSet{}
	var refusals []error
	for _, ns := range sources {
		ids, err := c.randomIDs(ctx, ns, len(sources), stored)
		if err != nil {
			return err
		}
		named := c.indexName(t, ns)
		query := snapshot.Query{Namespace: ns, Mapping: t.Mapping, NotBefore: now}
		err = reader.Keys(ctx, query, ids, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				if !row.Wanted() || size > sampleBytes {
					continue
				}
				shaped.addDocument(row.Shaped)
				if out, err := row.Output(t.Mapping, ns, new([]byte), nil); err == nil && len(out.Locations) > 0 {
					t.samples, size = append(t.samples, sample{out.Locations[0], out.Body}), size+len(out.Body)
				} else if err != nil && named {
					refusals = append(refusals, err)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, ns := range t.sources()[len(sources):] {
		c.indexName(t, ns)
	}
	if len(refusals) > 0 {
		c.Add(Warning, topicFields, fmt.Sprintf("%d of %d sampled documents of mapping %s would be dead letters in %s, "+
			"as in: %v", len(refusals), len(refusals)+len(t.samples), t.name, t.sink, refusals[0]),
			"correct the mapping or the documents, and try it with `driftless preview "+shellWord(t.name)+"`")
	}

	filter := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: definition.Filter}
	c.paths(t, "the filter", "document", stored, queryPaths("", filter, false)...)
	c.paths(t, "a template", "document", stored, t.LocationFields()...)
	what := "result of its pipeline"
	if len(definition.Pipeline) == 0 {
		what, shaped = "document", stored
	}
	c.paths(t, "include", what, shaped, definition.Include...)
	c.paths(t, "exclude", what, shaped, definition.Exclude...)
	pieces, _ := braces.Split(definition.Value + definition.Score + definition.ExpireAt) // all compile
	for _, p := range pieces {
		if p.Groups != nil && !strings.HasPrefix(p.Name(), "$") {
			c.paths(t, "a template", what, shaped, p.Name())
		}
	}
	for _, rename := range definition.Rename {
		c.paths(t, "rename", what, shaped, rename.From)
	}
	return c.joinPaths(ctx, t, stored)
}

func (c *Checker) joinPaths(ctx context.Context, t *target, stored pathSet) error {
	joined := map[string]pathSet{}
	for _, listed := range t.collections {
		if ns := listed.Namespace; listed.Joined && listed.Watchable() && len(joined[ns.Collection]) == 0 {
			joined[ns.Collection] = pathSet{}
			if _, err := c.randomIDs(ctx, ns, 1, joined[ns.Collection]); err != nil {
				return err
			}
		}
	}
	for _, join := range t.Joins() {
		c.paths(t, "a $lookup", "document of "+join.From, joined[join.From], join.Foreign)
		if join.Parent == nil {
			c.paths(t, "a $lookup", "document", stored, join.Local)
		} else {
			c.paths(t, "a $lookup", "document of "+join.Parent.From, joined[join.Parent.From], join.Local)
		}
	}
	return nil
}

// randomIDs takes a collection's share of a sample, whatever the filter, and adds the documents' paths to the set.
func (c *Checker) randomIDs(
	ctx context.Context, ns mapping.Namespace, shares int, paths pathSet,
) (ids []bson.RawValue, err error) {
	cursor, err := c.Clients.Source.Database(ns.DB).Collection(ns.Collection).Aggregate(ctx,
		bson.A{bson.M{"$sample": bson.M{"size": sampleSize / shares}}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = cursor.Close(ctx) }()
	for size := 0; size < sampleBytes/shares && cursor.Next(ctx); size += len(cursor.Current) {
		id := cursor.Current.Lookup("_id")
		id.Value = bytes.Clone(id.Value)
		ids = append(ids, id)
		paths.addDocument(cursor.Current)
	}
	return ids, cursor.Err()
}

// indexName reports whether the collection's name, or its database's, can stand in the target's index.
func (c *Checker) indexName(t *target, ns mapping.Namespace) bool {
	definition := t.Definition()
	// Only the variables are left to the mapping, so that no document is needed.
	index := braces.Replace(definition.Index, func(p braces.Piece) string {
		if strings.HasPrefix(p.Name(), "$") {
			return "{{" + p.Name() + "}}"
		}
		return "x"
	})
	if braces.Static(index) {
		return true
	}
	m, err := mapping.Compile(mapping.Definition{
		Collections: definition.Collections, UniqueIDs: true, Format: mapping.FormatSearch, Index: index, Key: "{{_id}}",
	})
	if err == nil {
		document, _ := bson.Marshal(bson.M{"_id": 1})
		_, err = m.Locate(ns, document)
	}
	if err != nil {
		fault := strings.TrimPrefix(err.Error(), "index "+index+": ")
		fault = fault[:max(0, strings.LastIndex(fault, ": "))] // The rest is advice for a field.
		c.Add(Error, topicNames, fmt.Sprintf("every document of %s would be a dead letter, since %s of mapping %s "+
			"can never be an index name there: %s", ns, definition.Index, t.name, fault),
			fmt.Sprintf("add except: [%s] to the mapping, and give that collection a mapping with an index of its own; "+
				"or rename it", literal(ns.String())))
	}
	return err == nil
}
