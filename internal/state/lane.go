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
	Problems `bson:",inline"`
}

// Problems is what keeps a lane, or single generations in it, from working.
type Problems struct {
	Problem Problem `bson:"problem"`
	// Stuck is in the order of the generations.
	Stuck []Stuck `bson:"stuck"`
}

// Stuck is a generation whose writes the sink does not take.
type Stuck struct {
	Mapping    string  `bson:"mapping"`
	Generation int64   `bson:"generation"`
	Problem    Problem `bson:"problem"`
	// Replaced says that a newer generation is being built, which will end the problem.
	Replaced bool `bson:"replaced"`
}

// Checkpoint is all that a lane resumes from. It passes a write only once that is acknowledged, a dead letter or a job.
type Checkpoint struct {
	// Echo is this checkpoint's name in the sink.
	Echo string `bson:"echo"`
	// Layout is that of the leases: a checkpoint of another layout was about other documents.
	Layout   int64    `bson:"layout"`
	Position Position `bson:"position"`
	Copies   []Copy   `bson:"copies"`
	// Jobs is all that the lane has still to do for the events before Position.
	Jobs []Job `bson:"jobs"`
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

var noCheckpoints = bson.M{"previous": 0, "next": 0}

// LaneProblems is Lanes without the checkpoints, which grow with the mappings.
func (s *Store) LaneProblems(ctx context.Context) ([]Lane, error) {
	only := options.Find().SetProjection(noCheckpoints)
	return findAll[Lane](ctx, "reading problems", s.lanes, bson.M{"deployment": s.deployment}, only)
}

// Layout names the way in which documents are split among partitions under this lease.
func (l *Lease) Layout() int64 { return l.layout }

// BeginTerm numbers the lane's next term, above the given one. From then on, older leases and terms cannot write to it.
func (l *Lease) BeginTerm(ctx context.Context, sink string, above int64) (lane Lane, err error) {
	if err := findOne(ctx, "taking over a checkpoint", l.lanes, bson.M{"_id": l.laneID(sink)}, &lane); err != nil {
		return Lane{}, err
	}
	return l.claimLane(ctx, "taking over a checkpoint", sink, bson.M{"term": max(lane.Term, above) + 1},
		options.FindOneAndUpdate())
}

// SaveCheckpoint records that the sink's echo is about to move from previous to next. stored is the lane as the term
// began with it or last saved it.
func (l *Lease) SaveCheckpoint(ctx context.Context, stored Lane, previous, next Checkpoint) error {
	// A release that does not know jobs would resume from the position, and never do them.
	set := changes{"format": Format}
	if len(previous.Jobs)+len(next.Jobs) > 0 {
		set["format"] = NewestFormat
	}
	setCheckpoint(set, "previous", stored.Previous, previous)
	setCheckpoint(set, "next", stored.Next, next)
	return do(ctx, "saving a checkpoint", func(ctx context.Context) error {
		ours := bson.M{"_id": l.laneID(stored.Sink), "lease": l.number, "term": stored.Term}
		return matched(l.lanes.UpdateOne(ctx, ours, bson.M{"$set": set}))
	})
}

func setCheckpoint(set changes, path string, stored, wanted Checkpoint) {
	if stored.Echo == "" {
		set[path] = wanted
		return
	}
	setItems(set, path+".copies", stored.Copies, wanted.Copies)
	setItems(set, path+".jobs", stored.Jobs, wanted.Jobs)
	stored.Copies, wanted.Copies, stored.Jobs, wanted.Jobs = nil, nil, nil, nil
	setFields(set, path+".", stored, wanted)
}

// SaveProblems tells other processes what keeps the lane from working.
func (l *Lease) SaveProblems(ctx context.Context, sink string, problems Problems) error {
	fields := bson.M{"problem": problems.Problem, "stuck": problems.Stuck}
	_, err := l.claimLane(ctx, "noting a problem", sink, fields, options.FindOneAndUpdate().SetProjection(noCheckpoints))
	return err
}

// claimLane sets fields of the lane's document, unless a later lease has claimed it.
func (l *Lease) claimLane(
	ctx context.Context, purpose, sink string, fields bson.M, opts *options.FindOneAndUpdateOptionsBuilder,
) (lane Lane, err error) {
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
			opts.SetUpsert(true).SetReturnDocument(options.After)).Raw()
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
