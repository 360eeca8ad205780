// Package state keeps in MongoDB what must outlive a process: leases, checkpoints, generations, requests, dead
// letters, vectors and the reports of entries. It holds no secrets and no document bodies.
//
// Reads and writes use majority concern, and a leader's writes are conditional on its lease. There are no transactions:
// a leader that is paused inside one would hold its locks, and keep the standby out, for a minute.
package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/driftless-sync/driftless/mapping"
)

// Format numbers the layout of the stored documents. A document gets NewestFormat only once it holds something that
// older code would misread, so that an upgrade alone can be undone.
const (
	Format       = 1
	NewestFormat = 2
)

var (
	// ErrNewerFormat means that a later release wrote the state.
	ErrNewerFormat = errors.New("the state was written by a newer release of Driftless: upgrade this one")
	// ErrDeposed means that the lease has run out or passed to another process.
	ErrDeposed = errors.New("this process no longer holds the lease")
)

const (
	collectionPrefix = "driftless_"
	operationTimeout = 30 * time.Second
	requestLifetime  = 24 * time.Hour
)

// Store is the state of one deployment. Several deployments can share a database.
type Store struct {
	deployment                                                   string
	leases, catalogs, lanes, requests, letters, vectors, entries *mongo.Collection
}

// NewStore touches nothing, so a store can be read without the right to write.
func NewStore(db *mongo.Database, deployment string) *Store {
	collection := func(name string) *mongo.Collection {
		return db.Collection(collectionPrefix+name, options.Collection().
			SetReadPreference(readpref.Primary()).
			SetReadConcern(readconcern.Majority()).
			SetWriteConcern(writeconcern.Majority()))
	}
	return &Store{
		deployment: deployment,
		leases:     collection("leases"),
		catalogs:   collection("catalogs"),
		lanes:      collection("lanes"),
		requests:   collection("requests"),
		letters:    collection("dead_letters"),
		vectors:    collection("vectors"),
		entries:    collection("entries"),
	}
}

// Namespaces lists the state's collections that a deployment writes to, with or without entries and vectors.
func (s *Store) Namespaces(entries, vectors bool) (all []mapping.Namespace) {
	for _, c := range []*mongo.Collection{s.leases, s.catalogs, s.lanes, s.requests, s.letters, s.entries, s.vectors} {
		if (entries || c != s.entries) && (vectors || c != s.vectors) {
			all = append(all, mapping.Namespace{DB: c.Database().Name(), Collection: c.Name()})
		}
	}
	return all
}

// Owns reports whether ns is one of the state's collections, which are never synced.
func (s *Store) Owns(ns mapping.Namespace) bool {
	return ns.DB == s.leases.Database().Name() && strings.HasPrefix(ns.Collection, collectionPrefix)
}

func (s *Store) createIndexes(ctx context.Context) error {
	byGenerationAnd := func(field string) mongo.IndexModel {
		return mongo.IndexModel{Keys: bson.D{
			{Key: "deployment", Value: 1}, {Key: "sink", Value: 1}, {Key: "generation", Value: 1}, {Key: field, Value: 1},
		}}
	}
	_, err := s.letters.Indexes().CreateMany(ctx, []mongo.IndexModel{byGenerationAnd("_id"), byGenerationAnd("at")})
	if err != nil {
		return err
	}
	_, err = s.requests.Indexes().CreateOne(ctx, mongo.IndexModel{
		Keys:    bson.D{{Key: "created", Value: 1}},
		Options: options.Index().SetExpireAfterSeconds(int32(requestLifetime.Seconds())),
	})
	return err
}

// do bounds one operation on the state and says in its error what it was for.
func do(ctx context.Context, purpose string, operation func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	err := operation(ctx)
	if err == nil || errors.Is(err, ErrDeposed) || errors.Is(err, ErrNewerFormat) {
		return err
	}
	return fmt.Errorf("%s in the state database: %w", purpose, err)
}

// decode refuses a newer format before it looks at anything else.
func decode[T any](raw bson.Raw, into *T) error {
	if format, _ := raw.Lookup("format").AsInt64OK(); format > NewestFormat {
		return fmt.Errorf("%w (it has format %d, and this one knows %d)", ErrNewerFormat, format, NewestFormat)
	}
	return bson.Unmarshal(raw, into)
}

// findOne leaves into as it is when there is no such document.
func findOne[T any](ctx context.Context, purpose string, collection *mongo.Collection, filter bson.M, into *T) error {
	return do(ctx, purpose, func(ctx context.Context) error {
		raw, err := collection.FindOne(ctx, filter).Raw()
		if errors.Is(err, mongo.ErrNoDocuments) {
			return nil
		}
		if err != nil {
			return err
		}
		return decode(raw, into)
	})
}

func findAll[T any](
	ctx context.Context, purpose string, collection *mongo.Collection, filter bson.M,
	opts ...options.Lister[options.FindOptions],
) (all []T, err error) {
	err = do(ctx, purpose, func(ctx context.Context) error {
		cursor, err := collection.Find(ctx, filter, opts...)
		if err != nil {
			return err
		}
		defer func() { _ = cursor.Close(ctx) }()
		for err == nil && cursor.Next(ctx) {
			all = append(all, *new(T))
			err = decode(cursor.Current, &all[len(all)-1])
		}
		return cmp.Or(err, cursor.Err())
	})
	return all, err
}
