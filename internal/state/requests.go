package state

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
)

// Request is work that a command leaves for whoever leads a lane. Every kind is safe to do twice.
type Request struct {
	ID         bson.ObjectID `bson:"_id"`
	Format     int           `bson:"format"`
	Deployment string        `bson:"deployment"`
	Sink       string        `bson:"sink"`
	Partition  int           `bson:"partition"`
	Created    time.Time     `bson:"created"`

	Kind        RequestKind        `bson:"kind"`
	Time        bson.Timestamp     `bson:"time,omitempty"`
	Mapping     string             `bson:"mapping,omitempty"`
	Mappings    []string           `bson:"mappings,omitempty"`
	Fingerprint string             `bson:"fingerprint,omitempty"`
	Permits     Permits            `bson:"permits"`
	Generation  int64              `bson:"generation,omitempty"`
	Documents   []Document         `bson:"documents,omitempty"`
	Locations   []mapping.Location `bson:"locations,omitempty"`

	Answer *Answer `bson:"answer,omitempty"`
}

// RequestKind says what a request asks for, and which of its fields count.
type RequestKind string

const (
	// Reach is answered once every event up to Time is applied to the Mappings, or to all if there are none, but for
	// those that are paused.
	Reach RequestKind = "reach"
	// Review is a Reach before which the lane looks again at what holds its mappings.
	Review RequestKind = "review"
	// Resnapshot asks for a new generation of Mapping, whose definition must have this Fingerprint, with Permits.
	Resnapshot RequestKind = "resnapshot"
	// Rewrite reads the Documents again into Generation, and empties its Locations as of Time.
	Rewrite RequestKind = "rewrite"
	// Retire deletes what a Mapping that has left the config wrote.
	Retire RequestKind = "retire"
	// Publish lets Generation, which waits for that, be published.
	Publish RequestKind = "publish"
	// Pause stops the writes to Mapping.
	Pause RequestKind = "pause"
	// Resume undoes Pause.
	Resume RequestKind = "resume"
)

// Answer is the leader's reply.
type Answer struct {
	Error string `bson:"error,omitempty"`
}

// Submit leaves a request whose ID the caller has chosen, so that submitting it again does no harm.
func (s *Store) Submit(ctx context.Context, request Request) error {
	request.Format, request.Deployment, request.Created = Format, s.deployment, Now()
	return do(ctx, "leaving a request", func(ctx context.Context) error {
		if _, err := s.requests.InsertOne(ctx, request); !mongo.IsDuplicateKeyError(err) {
			return err
		}
		return nil
	})
}

// AnswerTo returns nil while the request is unanswered.
func (s *Store) AnswerTo(ctx context.Context, id bson.ObjectID) (*Answer, error) {
	var request Request
	err := findOne(ctx, "reading an answer", s.requests, bson.M{"_id": id, "answer": bson.M{"$exists": true}}, &request)
	return request.Answer, err
}

// Withdraw deletes a request, answered or not.
func (s *Store) Withdraw(ctx context.Context, id bson.ObjectID) error {
	return do(ctx, "withdrawing a request", func(ctx context.Context) error {
		_, err := s.requests.DeleteOne(ctx, bson.M{"_id": id})
		return err
	})
}

// Requests returns the unanswered requests for the lease's partition of a sink, oldest first.
func (l *Lease) Requests(ctx context.Context, sink string) ([]Request, error) {
	return findAll[Request](ctx, "reading requests", l.requests, bson.M{
		"deployment": l.deployment, "sink": sink, "partition": l.partition, "answer": bson.M{"$exists": false},
	}, options.Find().SetSort(bson.M{"_id": 1}))
}

// Answer replies to a request.
func (l *Lease) Answer(ctx context.Context, id bson.ObjectID, answer Answer) error {
	return do(ctx, "answering a request", func(ctx context.Context) error {
		_, err := l.requests.UpdateByID(ctx, id, bson.M{
			"$set": bson.M{"answer": answer}, "$unset": bson.M{"documents": 1, "locations": 1},
		})
		return err
	})
}
