package state

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

// Job is work that a lane has left behind its position, for one generation. It is safe to repeat.
type Job struct {
	Generation int64   `bson:"generation"`
	Kind       JobKind `bson:"kind"`
	// From and Until are the times of the first and the last event that it is for, and Since is From on the leader's
	// clock. A refill has no events.
	From  bson.Timestamp `bson:"from"`
	Until bson.Timestamp `bson:"until"`
	Since time.Time      `bson:"since"`
	// Index is the one that missed writes or is refilled, and IndexID that of the deleted index.
	Index   string `bson:"index,omitempty"`
	IndexID string `bson:"index_id,omitempty"`
	// Collection is the one that is purged or filled.
	Collection mapping.Namespace `bson:"collection"`
	// Next is where a fill or a refill goes on.
	Next Place `bson:"next"`
	// Done counts documents. Total estimates how many there are, or is 0.
	Done  int64 `bson:"done"`
	Total int64 `bson:"total"`
}

// AllIndexes is the Index of a job for events of which nothing has been sent, not even the deletes.
const AllIndexes = "*"

// JobKind says what a job does. The names are shown by status.
type JobKind string

const (
	// CatchUp applies events again whose writes the sink did not take, or that came during a pause.
	CatchUp JobKind = "catch_up"
	// Join writes the parents of changed joined documents, where they were more than a page.
	Join JobKind = "join"
	// Purge deletes the documents of a collection that was dropped or renamed.
	Purge JobKind = "purge"
	// Fill copies a collection that was renamed into the mapping.
	Fill JobKind = "fill"
	// Refill copies the documents that belong in an index which was deleted.
	Refill JobKind = "refill"
)

// Replays reports whether the job reads the oplog again, so that it is lost with that.
func (j Job) Replays() bool { return j.Kind == CatchUp || j.Kind == Join }

// Place is the _id From in a collection, in the order in which collections are copied.
type Place struct {
	Namespace mapping.Namespace `bson:"namespace"`
	From      bson.RawValue     `bson:"from,omitempty"`
}

// Equal reports whether both are the same place.
func (p Place) Equal(other Place) bool {
	return p.Namespace == other.Namespace && p.From.Equal(other.From)
}
