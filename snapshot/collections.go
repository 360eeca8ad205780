package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/mapping"
)

// UUID tells a collection from an earlier or later one of the same name.
type UUID [16]byte

// Collection describes a collection, a view or a time-series collection.
type Collection struct {
	Namespace mapping.Namespace
	// Kind is MongoDB's word: collection, view or timeseries. Only the first has a UUID and a change stream.
	Kind string
	UUID UUID
	// Images reports whether change events carry pre- and post-images.
	Images    bool
	Collation bson.Raw
	// Joined marks a collection that the mapping looks up, and Source one that it copies. It can be both.
	Source, Joined bool
}

// Watchable reports whether the collection has a change stream.
func (c Collection) Watchable() bool { return c.Kind == "collection" }

// NeedsImages reports whether the mapping for which the collection was listed cannot do without its images.
func (c Collection) NeedsImages(m *mapping.Mapping) bool {
	return c.Source && m.NeedsPreImage() || c.Joined && slices.ContainsFunc(m.Joins(), func(join *mapping.Join) bool {
		return join.From == c.Namespace.Collection && join.NeedsImages()
	})
}

// Collections lists what the mapping reads and exists now, in the order of Compare. A wildcard passes over views and
// time-series collections; one that the mapping names is listed, so that it can be refused.
func (r *Reader) Collections(ctx context.Context, m *mapping.Mapping) ([]Collection, error) {
	var databases []string
	for _, pattern := range m.Patterns() {
		databases = append(databases, pattern.DB)
	}
	if slices.ContainsFunc(databases, glob.IsWild) {
		var err error
		databases, err = r.client.ListDatabaseNames(ctx, bson.D{}, options.ListDatabases().SetAuthorizedDatabases(true))
		if err != nil {
			return nil, fmt.Errorf("listing databases: %w", err)
		}
	}
	return r.CollectionsIn(ctx, m, databases)
}

const databasesAtOnce = 16

// CollectionsIn is Collections for some databases only.
func (r *Reader) CollectionsIn(ctx context.Context, m *mapping.Mapping, databases []string) ([]Collection, error) {
	databases = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(databases))), func(name string) bool {
		// A pattern's own collection part matches itself, so this asks only about the database.
		return !slices.ContainsFunc(m.Patterns(), func(p mapping.Namespace) bool {
			return p.DB == name || m.Matches(mapping.Namespace{DB: name, Collection: p.Collection})
		})
	})
	names, found := namesToList(m), make([][]Collection, len(databases))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(databasesAtOnce)
	for at, database := range databases {
		group.Go(func() error {
			listed, err := r.list(ctx, database, names)
			for i := range listed {
				c := &listed[i]
				c.Source = m.Matches(c.Namespace) && (c.Watchable() || slices.Contains(m.Patterns(), c.Namespace))
				c.Joined = slices.ContainsFunc(m.Joins(), func(j *mapping.Join) bool { return j.From == c.Namespace.Collection })
			}
			if slices.ContainsFunc(listed, func(c Collection) bool { return c.Source }) {
				found[at] = slices.DeleteFunc(listed, func(c Collection) bool { return !c.Source && !c.Joined })
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := slices.Concat(found...)
	slices.SortFunc(all, func(a, b Collection) int { return Compare(a.Namespace, b.Namespace) })
	return all, nil
}

// Collation returns that of a query's collection, or nil if it has none. It can fail with ErrReplaced.
func (r *Reader) Collation(ctx context.Context, q Query) (bson.Raw, error) {
	listed, err := r.list(ctx, q.Namespace.DB, []string{q.Namespace.Collection})
	if err != nil || len(listed) == 0 || q.UUID != (UUID{}) && listed[0].UUID != q.UUID {
		return nil, cmp.Or(err, ErrReplaced)
	}
	return listed[0].Collation, nil
}

// Compare orders namespaces by database, then collection.
func Compare(a, b mapping.Namespace) int {
	return cmp.Or(strings.Compare(a.DB, b.DB), strings.Compare(a.Collection, b.Collection))
}

// namesToList returns the collection names to look for, or nil for all.
func namesToList(m *mapping.Mapping) (names []string) {
	for _, pattern := range m.Patterns() {
		names = append(names, pattern.Collection)
	}
	for _, join := range m.Joins() {
		names = append(names, join.From)
	}
	if slices.ContainsFunc(names, glob.IsWild) {
		return nil
	}
	return names
}

func (r *Reader) list(ctx context.Context, database string, names []string) ([]Collection, error) {
	filter := bson.D{}
	if names != nil {
		filter = bson.D{{Key: "name", Value: bson.D{{Key: "$in", Value: names}}}}
	}
	var specifications []mongo.CollectionSpecification
	err := repeat(ctx, func() (err error) {
		specifications, err = r.client.Database(database).ListCollectionSpecifications(ctx, filter)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listing the collections of %s: %w", database, err)
	}
	collections := make([]Collection, len(specifications))
	for i, spec := range specifications {
		c := Collection{Namespace: mapping.Namespace{DB: database, Collection: spec.Name}, Kind: spec.Type}
		if spec.UUID != nil {
			copy(c.UUID[:], spec.UUID.Data)
		}
		c.Images, _ = spec.Options.Lookup("changeStreamPreAndPostImages", "enabled").BooleanOK()
		c.Collation, _ = spec.Options.Lookup("collation").DocumentOK()
		collections[i] = c
	}
	return collections, nil
}

// Count estimates the number of documents in a collection from its metadata.
func (r *Reader) Count(ctx context.Context, ns mapping.Namespace) (int64, error) {
	var count int64
	err := repeat(ctx, func() (err error) {
		count, err = r.client.Database(ns.DB).Collection(ns.Collection).EstimatedDocumentCount(ctx)
		return err
	})
	if err != nil {
		return 0, readError(ns, err)
	}
	return count, nil
}
