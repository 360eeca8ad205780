package snapshot

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const searchBatch = 1000

// Search finds documents by something other than their id.
type Search struct {
	Selector bson.D
	// Fields are the dotted paths that the results need, beside _id.
	Fields []string
	// Collation, if set, replaces the collection's own.
	Collation bson.Raw
	// Limit, if set, ends the search after that many documents.
	Limit int
}

// Search calls visit with batches of the matching documents in the query's partition, whatever the mapping's filter
// says. It is no snapshot: it finds every document that matches from NotBefore until the call ends, and maybe others,
// and some maybe twice.
func (r *Reader) Search(ctx context.Context, q Query, search Search, visit func([]bson.Raw) error) error {
	projection := slices.Clone(byID)
	for _, path := range search.Fields {
		top, _, _ := strings.Cut(path, ".")
		if !slices.ContainsFunc(projection, func(e bson.E) bool { return e.Key == top }) {
			projection = append(projection, bson.E{Key: top, Value: 1})
		}
	}
	command := append(q.find(search.Selector, q.Partition.condition()), bson.E{Key: "projection", Value: projection})
	if len(search.Collation) > 0 {
		command = append(command, bson.E{Key: "collation", Value: search.Collation})
	}
	if search.Limit > 0 {
		command = append(command, bson.E{Key: "limit", Value: search.Limit})
	}
	return r.scan(ctx, q, command, visit)
}

// scan runs a find of any length, one batch at a time. If its cursor is lost, it starts again.
func (r *Reader) scan(ctx context.Context, q Query, command bson.D, visit func([]bson.Raw) error) error {
	command = q.withConcernAndUUID(append(command, bson.E{Key: "batchSize", Value: searchBatch}), q.concern("majority"))
	routing := options.RunCmd().SetReadPreference(r.preference)
	var visitErr error
	err := repeat(ctx, func() error {
		cursor, err := r.client.Database(q.Namespace.DB).RunCommandCursor(ctx, command, routing)
		if err != nil {
			return err
		}
		defer func() { _ = cursor.Close(ctx) }()
		cursor.SetBatchSize(searchBatch)
		var docs []bson.Raw
		for visitErr == nil && cursor.Next(ctx) {
			if docs = append(docs, bytes.Clone(cursor.Current)); cursor.RemainingBatchLength() == 0 {
				visitErr, docs = visit(docs), nil
			}
		}
		return cursor.Err()
	})
	if err != nil {
		return readError(q.Namespace, err)
	}
	return visitErr
}
