package drill

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Numbered returns the documents {_id: i, n: i} from first to last.
func Numbered(first, last int) (documents []any) {
	for i := first; i <= last; i++ {
		documents = append(documents, bson.M{"_id": i, "n": i})
	}
	return documents
}

// Documents returns so many documents, with the ids from 0 on and the fields that a function gives each.
func Documents(count int, fields func(id int) bson.M) []any {
	documents := make([]any, count)
	for id := range documents {
		document := fields(id)
		document["_id"] = id
		documents[id] = document
	}
	return documents
}

// Products returns documents of the kind that Churn writes, with the ids 1 to count.
func Products(count int) (documents []any) {
	for id := 1; id <= count; id++ {
		documents = append(documents, bson.M{"_id": id, "n": id, "sku": fmt.Sprintf("%d-0", id), "active": true})
	}
	return documents
}

// Transaction applies writes to a collection in order, in one transaction.
func (w World) Transaction(collection string, writes ...mongo.WriteModel) {
	w.t.Helper()
	session, err := w.Mongo.StartSession()
	testenv.Must(w.t, err)
	defer session.EndSession(w.t.Context())
	_, err = session.WithTransaction(w.t.Context(), func(ctx context.Context) (any, error) {
		return w.Collection(collection).BulkWrite(ctx, writes)
	})
	testenv.Must(w.t, err)
}

// UpdateAll applies an update, or a pipeline, to every document of a collection.
func (w World) UpdateAll(collection string, update any) {
	w.t.Helper()
	_, err := w.Collection(collection).UpdateMany(w.t.Context(), bson.M{}, update)
	testenv.Must(w.t, err)
}

// Drop drops a collection.
func (w World) Drop(collection string) {
	w.t.Helper()
	testenv.Must(w.t, w.Collection(collection).Drop(w.t.Context()))
}

// Rename renames a collection of DB, in place of any that has the new name.
func (w World) Rename(from, to string) {
	w.t.Helper()
	testenv.Must(w.t, w.Mongo.Database("admin").RunCommand(w.t.Context(), bson.D{
		{Key: "renameCollection", Value: w.Name + "." + from}, {Key: "to", Value: w.Name + "." + to},
		{Key: "dropTarget", Value: true},
	}).Err())
}
