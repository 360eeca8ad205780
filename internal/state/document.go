package state

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

// Document names a source document.
type Document struct {
	Namespace mapping.Namespace `bson:"namespace"`
	ID        bson.RawValue     `bson:"id"`
}

// DocumentKey is equal for two documents exactly if MongoDB takes them for the same.
type DocumentKey struct {
	ns       mapping.Namespace
	identity string
}

// Key stands for the document in a map.
func (d Document) Key() DocumentKey { return DocumentKey{d.Namespace, mapping.Identity(d.ID)} }
