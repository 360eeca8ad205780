// Package snapshot reads MongoDB at a point in time: the pages of a collection, and documents by key.
//
// Every [Page] shows the data as of its At time, which is no earlier than the query's NotBefore. MongoDB evaluates the
// filter and the pipeline, so they mean what they mean there. Reads are short and a page fits one reply, so no cursor
// outlives the server's snapshot window and memory stays flat.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
)

// Reader reads one MongoDB deployment. It is safe for concurrent use.
type Reader struct {
	client     *mongo.Client
	preference *readpref.ReadPref
}

// NewReader returns a reader that sends document reads where preference says, or to the primary if it is nil.
func NewReader(client *mongo.Client, preference *readpref.ReadPref) *Reader {
	return &Reader{client: client, preference: cmp.Or(preference, readpref.Primary())}
}

// Query says which documents of a collection to read, and how to shape them.
type Query struct {
	Namespace mapping.Namespace
	// UUID, if set, makes the read fail with ErrReplaced unless the collection is still that one.
	UUID      UUID
	Mapping   *mapping.Mapping
	Partition Partition
	NotBefore bson.Timestamp
	// Exactly has a page read at NotBefore itself, which must be within MongoDB's history: five minutes by default.
	Exactly bool
	// SourceForLocation says that a row's Source need only tell its locations, which can spare Keys a round trip.
	SourceForLocation bool
}

// Page holds the documents that passed the filter at one time.
type Page struct {
	At bson.Timestamp
	// Asked holds the ids that a read by key looked for: those without a row were absent at At.
	Asked []bson.RawValue
	Rows  []Row
}

// BodyBytes estimates the size of the rows as JSON.
func (p Page) BodyBytes() (size int) {
	for _, row := range p.Rows {
		size += len(row.Shaped)
	}
	return size + size/8
}

// Now returns a cluster time that no write acknowledged before the call is later than.
func (r *Reader) Now(ctx context.Context) (bson.Timestamp, error) {
	var reply bson.Raw
	err := repeat(ctx, func() (err error) {
		reply, err = r.client.Database("admin").RunCommand(ctx, bson.D{{Key: "ping", Value: 1}}).Raw()
		return err
	})
	if err != nil {
		return bson.Timestamp{}, fmt.Errorf("reading MongoDB's cluster time: %w", err)
	}
	t, i, ok := reply.Lookup("operationTime").TimestampOK()
	if !ok {
		return bson.Timestamp{}, errors.New("MongoDB reports no cluster time: is its replica set initiated?")
	}
	return bson.Timestamp{T: t, I: i}, nil
}

// errTooLarge means that the result does not fit one reply, so the read must ask for less.
var errTooLarge = errors.New("the result does not fit one reply")

// unlimitedBatch as a batch size leaves the size of a reply as the only limit.
const unlimitedBatch = 1 << 30

// fetch runs a find or an aggregate whose result must fit one reply. The time is zero if the server names none.
func (r *Reader) fetch(ctx context.Context, q Query, command, concern bson.D) ([]bson.Raw, bson.Timestamp, error) {
	db := r.client.Database(q.Namespace.DB)
	routing := options.RunCmd().SetReadPreference(r.preference)
	var reply bson.Raw
	err := repeat(ctx, func() (err error) {
		reply, err = db.RunCommand(ctx, q.withConcernAndUUID(command, concern), routing).Raw()
		return err
	})
	if err != nil {
		return nil, bson.Timestamp{}, readError(q.Namespace, err)
	}
	cursor, _ := reply.Lookup("cursor").DocumentOK()
	if id, _ := cursor.Lookup("id").Int64OK(); id != 0 {
		kill := bson.D{{Key: "killCursors", Value: q.Namespace.Collection}, {Key: "cursors", Value: bson.A{id}}}
		_ = db.RunCommand(ctx, kill, routing).Err() // if this fails, the server times the cursor out
		return nil, bson.Timestamp{}, errTooLarge
	}
	batch, ok := cursor.Lookup("firstBatch").ArrayOK()
	values, err := batch.Values()
	if !ok || err != nil {
		return nil, bson.Timestamp{}, fmt.Errorf("reading %s: the reply holds no documents", q.Namespace)
	}
	docs := make([]bson.Raw, len(values))
	for i, value := range values {
		docs[i] = value.Value
	}
	t, i, _ := cursor.Lookup("atClusterTime").TimestampOK()
	return docs, bson.Timestamp{T: t, I: i}, nil
}

// withConcernAndUUID makes a command read at a time, and fail if the collection was replaced.
func (q Query) withConcernAndUUID(command, concern bson.D) bson.D {
	full := append(slices.Clip(command), bson.E{Key: "readConcern", Value: concern})
	if q.UUID != (UUID{}) {
		full = append(full, bson.E{Key: "collectionUUID", Value: bson.Binary{Subtype: 4, Data: q.UUID[:]}})
	}
	return full
}

func (q Query) concern(level string) bson.D {
	concern := bson.D{{Key: "level", Value: level}}
	if q.Exactly && level == "snapshot" {
		concern = append(concern, bson.E{Key: "atClusterTime", Value: q.NotBefore})
	} else if !q.NotBefore.IsZero() {
		concern = append(concern, bson.E{Key: "afterClusterTime", Value: q.NotBefore})
	}
	return concern
}

// find starts a find command. Conditions that are empty are left out.
func (q Query) find(conditions ...bson.D) bson.D {
	filter := bson.D{}
	if all := slices.DeleteFunc(conditions, func(c bson.D) bool { return len(c) == 0 }); len(all) > 0 {
		filter = bson.D{{Key: "$and", Value: all}}
	}
	return bson.D{{Key: "find", Value: q.Namespace.Collection}, {Key: "filter", Value: filter}}
}

var (
	byID            = bson.D{{Key: "_id", Value: 1}}
	hintID          = bson.E{Key: "hint", Value: byID}
	onlyID          = bson.E{Key: "projection", Value: byID}
	allInFirstBatch = bson.E{Key: "batchSize", Value: unlimitedBatch}
)

// ErrReplaced means that the collection is gone, or is no longer the one that the query's UUID names.
var ErrReplaced = errors.New("the collection was dropped or replaced")

// ErrRejected means that MongoDB refuses a mapping's filter or pipeline, whatever the documents are.
var ErrRejected = errors.New("MongoDB rejects the filter or pipeline")

func readError(ns mapping.Namespace, err error) error {
	if mongoerr.CollectionGone(err) {
		err = ErrReplaced
	}
	return fmt.Errorf("reading %s: %w", ns, err)
}
