package harness

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func (w *World) cleanUp(what string, remove func(context.Context) error) {
	w.tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		if err := remove(ctx); err != nil {
			w.tb.Errorf("delete the %s of %s: %v", what, w.Name, err)
		}
	})
}

func (w *World) dropDatabases(ctx context.Context) error {
	ours := bson.M{"name": bson.Regex{Pattern: w.Name}}
	names, err := w.Mongo.ListDatabaseNames(ctx, ours)
	for _, name := range names {
		err = errors.Join(err, w.Mongo.Database(name).Drop(ctx))
	}
	return errors.Join(err, w.Mongo.Disconnect(ctx))
}

// deleteIndexes lists again after a failure: a sweep that a killed process had already sent may take an index first,
// which fails the whole request.
func (w *World) deleteIndexes(ctx context.Context) (err error) {
	for range 3 {
		if err = w.deleteListedIndexes(ctx); err == nil {
			break
		}
	}
	return err
}

func (w *World) deleteListedIndexes(ctx context.Context) error {
	names, err := w.indexes(ctx)
	// Elasticsearch refuses to delete by wildcard, and a request line has room for only so many names.
	for some := range slices.Chunk(names, 10) {
		path := "/" + url.PathEscape(strings.Join(some, ",")) + "?ignore_unavailable=true"
		err = errors.Join(err, w.searchJSON(ctx, http.MethodDelete, path, "", nil))
	}
	return err
}

func (w *World) deleteKeys(ctx context.Context) error {
	keys, err := w.scan(ctx, "*"+w.Name+"*")
	for some := range slices.Chunk(keys, 1000) {
		err = errors.Join(err, w.Redis.Unlink(ctx, some...).Err())
	}
	return errors.Join(err, w.Redis.Close())
}
