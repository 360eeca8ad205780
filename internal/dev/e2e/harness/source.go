package harness

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Collection returns a collection of DB, or of another database if the name is like "%name%_other.items".
func (w *World) Collection(name string) *mongo.Collection {
	name = w.Expand(name)
	if database, collection, ok := strings.Cut(name, "."); ok && strings.Contains(database, w.Name) {
		return w.Mongo.Database(database).Collection(collection)
	}
	return w.DB.Collection(name)
}

// Insert inserts documents. Here and in the other writes, a document is a string of extended JSON or anything that
// the driver can marshal.
func (w *World) Insert(collection string, documents ...any) {
	w.tb.Helper()
	parsed := make([]any, len(documents))
	for i, document := range documents {
		parsed[i] = w.document(document)
	}
	_, err := w.Collection(collection).InsertMany(w.tb.Context(), parsed)
	w.must(err)
}

// Update applies an update such as `{"$set": {"n": 2}}` to a document, which must exist.
func (w *World) Update(collection string, id, update any) {
	w.tb.Helper()
	result, err := w.Collection(collection).UpdateOne(w.tb.Context(), bson.M{"_id": id}, w.document(update))
	w.must(err)
	if result.MatchedCount == 0 {
		w.tb.Fatalf("%s has no document %v to update", collection, id)
	}
}

// Replace replaces a document, or inserts it.
func (w *World) Replace(collection string, id, document any) {
	w.tb.Helper()
	upsert := options.Replace().SetUpsert(true)
	_, err := w.Collection(collection).ReplaceOne(w.tb.Context(), bson.M{"_id": id}, w.document(document), upsert)
	w.must(err)
}

// Delete deletes a document, which must exist.
func (w *World) Delete(collection string, id any) {
	w.tb.Helper()
	result, err := w.Collection(collection).DeleteOne(w.tb.Context(), bson.M{"_id": id})
	w.must(err)
	if result.DeletedCount == 0 {
		w.tb.Fatalf("%s has no document %v to delete", collection, id)
	}
}

// SetImages turns a collection's pre- and post-images on or off. It creates the collection if need be.
func (w *World) SetImages(collection string, enabled bool) {
	w.tb.Helper()
	c := w.Collection(collection)
	run := func(command string) error {
		return c.Database().RunCommand(w.tb.Context(), bson.D{
			{Key: command, Value: c.Name()}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": enabled}},
		}).Err()
	}
	if run("create") != nil {
		w.must(run("collMod"))
	}
}

func (w *World) document(document any) any {
	w.tb.Helper()
	text, ok := document.(string)
	if !ok {
		return document
	}
	var parsed bson.D
	w.must(bson.UnmarshalExtJSON([]byte(text), false, &parsed))
	return parsed
}
