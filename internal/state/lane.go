package state

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
)

// Lane is how far one partition has come in one sink.
type Lane struct {
	Sink      string `bson:"sink"`
	Partition int    `bson:"partition"`
	Term      int64  `bson:"term"`
	// Previous and Next are written before the sink's echo moves from the one to the other, so the sink names one of
	// them unless it has lost data.
	Previous Checkpoint `bson:"previous"`
	Next     Checkpoint `bson:"next"`
	Problem  Problem    `bson:"problem"`
}

// Checkpoint is all that a lane resumes from. It never passes a write that is neither acknowledged nor a dead letter.
type Checkpoint struct {
	// Echo is this checkpoint's name in the sink.
	Echo string `bson:"echo"`
	// Layout is that of the leases: a checkpoint of another layout was about other documents.
	Layout   int64    `bson:"layout"`
	Position Position `bson:"position"`
	Copies   []Copy   `bson:"copies"`
	// SavedAt is on the same clock as the position's CurrentAt.
	SavedAt time.Time `bson:"saved_at"`
}

// Position is a place in the oplog. The zero value is none: the lane is new, has nothing to follow, or has lost its
// history.
type Position struct {
	// Token resumes the stream whose filter Stream names. Any other stream resumes at Time, which may repeat events.
	Token  bson.Raw       `bson:"token,omitempty"`
	Stream string         `bson:"stream,omitempty"`
	Time   bson.Timestamp `bson:"time"`
	// Through is the time up to which every event comes before this position.
	Through bson.Timestamp `bson:"through"`
	// CurrentAt is when, on the leader's clock, the source was here.
	CurrentAt time.Time `bson:"current_at"`
}

// Copy is a lane's part in one generation. It is stored before the lane's first write to the generation.
type Copy struct {
	Generation int64 `bson:"generation"`
	// Since divides the work: every read is at this time or later, and the tail applies the events after it.
	Since bson.Timestamp `bson:"since"`
	// Every document before From in Namespace, and in the namespaces before that, is copied.
	Namespace mapping.Namespace `bson:"namespace"`
	From      bson.RawValue     `bson:"from,omitempty"`
	Done      bool              `bson:"done"`
	// Documents counts those that the sink took. Scanned and Total estimate progress over all source documents.
	Documents int64 `bson:"documents"`
	Scanned   int64 `bson:"scanned"`
	Total     int64 `bson:"total"`
}

// Problem is what keeps a lane from working. The zero value is none.
type Problem struct {
	Text  string    `bson:"text"`
	Since time.Time `bson:"since"`
}

// IsZero reports whether there is no problem.
func (p Problem) IsZero() bool { return p.Text == "" }

// Lanes reads the lanes of the deployment.
func (s *Store) Lanes(ctx context.Context) ([]Lane, error) {
	return findAll[Lane](ctx, "reading checkpoints", s.lanes, bson.M{"deployment": s.deployment})
}

// Layout names the way in which documents are split among partitions under this lease.
func (l *Lease) Layout() int64 { return l.layout }

// BeginTerm numbers the lane's next term, above the given one. From then on, older leases and terms cannot write to it.
func (l *Lease) BeginTerm(ctx context.Context, sink string, above int64) (lane Lane, err error) {
	if err := findOne(ctx, "beginning a term", l.lanes, bson.M{"_id": l.laneID(sink)}, &lane); err != nil {
		return Lane{}, err
	}
	return l.claimLane(ctx, "beginning a term", sink, bson.M{"term": max(lane.Term, above) + 1})
}

// SaveCheckpoint records that the sink's echo is about to move from previous to next.
func (l *Lease) SaveCheckpoint(ctx context.Context, sink string, term int64, previous, next Checkpoint) error {
	return do(ctx, "saving a checkpoint", func(ctx context.Context) error {
		return matched(l.lanes.UpdateOne(ctx,
			bson.M{"_id": l.laneID(sink), "lease": l.number, "term": term},
			bson.M{"$set": bson.M{"previous": previous, "next": next}}))
	})
}

// SaveProblem tells other processes what keeps the lane from working.
func (l *Lease) SaveProblem(ctx context.Context, sink string, problem Problem) error {
	_, err := l.claimLane(ctx, "noting a problem", sink, bson.M{"problem": problem})
	return err
}

// claimLane sets fields of the lane's document, unless a later lease has claimed it.
func (l *Lease) claimLane(ctx context.Context, purpose, sink string, fields bson.M) (lane Lane, err error) {
	fields["lease"] = l.number
	err = do(ctx, purpose, func(ctx context.Context) error {
		if err := l.confirm(ctx); err != nil {
			return err
		}
		raw, err := l.lanes.FindOneAndUpdate(ctx,
			bson.M{"_id": l.laneID(sink), "lease": bson.M{"$lte": l.number}},
			bson.M{"$set": fields, "$setOnInsert": bson.M{
				"format": Format, "deployment": l.deployment, "sink": sink, "partition": l.partition,
			}},
			options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Raw()
		if mongo.IsDuplicateKeyError(err) {
			return ErrDeposed
		}
		return cmp.Or(err, decode(raw, &lane))
	})
	return lane, err
}

func (l *Lease) laneID(sink string) string {
	return fmt.Sprintf("%s/%s/%d", l.deployment, sink, l.partition)
}
