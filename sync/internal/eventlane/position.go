package eventlane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

const positionFormat = 1

// position is stored in the sink, as Extended JSON. It names no stream, so it outlasts any change of the entry.
type position struct {
	Format int `bson:"format"`
	// Restart is the request that it began with.
	Restart int64 `bson:"restart"`
	// The stream resumes at Time, and passes over the events whose tokens do not sort after After.
	Time  bson.Timestamp `bson:"time"`
	After string         `bson:"after"`
	// Collection is that of the last change, or else any of the entry's. It is zero while there is none.
	Collection knownCollection `bson:"collection"`
	// Copy is set until the snapshot, which comes before those events, is complete.
	Copy   *copyPosition     `bson:"copy,omitempty"`
	Counts state.EventCounts `bson:"counts"`
	// Retried is the dead letter that was last published after all, and may not be cleared yet.
	Retried *state.Outcome `bson:"retried,omitempty"`
	Retries int64          `bson:"retries"`
}

// begin fences the sink and finds the position, or makes one.
func (t *term) begin(ctx context.Context) error {
	// The clock keeps the terms rising even if the state is lost.
	lane, err := t.lease.BeginTerm(ctx, t.Name(), time.Now().UnixMilli())
	if err != nil {
		return err
	}
	restart, hasRun := t.asked.Restart != t.report.Seen.Restart, !t.report.Checkpoint.Position.Time.IsZero()
	var stored []byte
	t.writer, stored, err = t.Sink.OpenEvents(ctx, t.Entry.Definition, lane.Term)
	switch lost := errors.Is(err, sinks.ErrPositionLost); {
	case lost && restart:
		return cmp.Or(t.Sink.ForgetEvents(ctx, t.Entry.Name), failure.ErrFenceNeeded)
	case lost, err == nil && stored == nil && hasRun && !restart:
		return lostError(fmt.Sprintf("the sink has lost its position, which was at about %s, and maybe records: "+
			"it was flushed, failed over or replaced", spell(t.report.Checkpoint.Position.Time)))
	case err != nil:
		return err
	case stored != nil:
		if err := bson.UnmarshalExtJSON(stored, true, &t.at); err != nil || t.at.Format != positionFormat {
			return fmt.Errorf("its position in the sink has format %d, and this Driftless reads format %d: upgrade it",
				t.at.Format, positionFormat)
		}
	}
	anew := stored == nil || t.at.Restart < t.asked.Restart
	if anew || !t.Entry.Source.Matches(t.at.Collection.Namespace) {
		t.at.Collection = knownCollection{}
	}
	if err = t.checkCluster(ctx); err == nil {
		err = t.prepareSource(ctx)
	}
	if err != nil {
		return err
	}
	if lost := t.report.Counts.Published - t.at.Counts.Published; stored != nil && lost > 0 {
		t.Log.Warn("the sink has lost its latest records, as in a failover: publishing them again", "changes", lost)
		t.at.Counts.Rewinds++
	}
	if anew {
		if err := t.startAnew(ctx, stored != nil); err != nil {
			return err
		}
	} else if t.at.Retries < t.report.Retries {
		return lostError("the sink has lost dead letters that were published on a retry, as in a failover")
	} else if !hasRun {
		t.Log.Info("entry continues from the position that the sink holds", "from", spell(t.at.Time))
	}
	if err := cmp.Or(t.readLetters(ctx), t.findCollection(ctx), t.storePosition(ctx)); err != nil {
		return err
	}
	t.report.Seen.Restart, t.report.Seen.Pause, t.report.Hold, t.held = t.asked.Restart, 0, "", false
	t.report.Checkpoint.Copies, t.report.Checkpoint.Position = nil, state.Position{
		Time: t.at.Time, Through: clustertime.JustBefore(t.at.Time),
		CurrentAt: cmp.Or(t.report.Checkpoint.Position.CurrentAt, state.Now()),
	}
	if t.at.Copy != nil {
		t.report.Checkpoint.Position.Through, t.report.Checkpoint.Copies = bson.Timestamp{}, []state.Copy{{}}
	}
	return t.save(ctx)
}

// prepareSource turns images on, if it may.
func (t *term) prepareSource(ctx context.Context) error {
	listed, err := t.Source.Collections(ctx, t.Entry.Source)
	obstacle := ""
	if err == nil && t.Entry.UsesImages() {
		obstacle, err = t.Source.Prepare(ctx, t.Entry.Source, listed, t.Log)
	} else if err == nil {
		obstacle, err = t.Source.Obstacle(ctx, t.Entry.Source, listed)
	}
	if obstacle != "" {
		return errors.New(obstacle)
	}
	return err
}

// startAnew begins as the entry says. A place in the oplog that is still there is kept, so that nothing is skipped.
func (t *term) startAnew(ctx context.Context, hasPlace bool) error {
	now, err := t.Source.Now(ctx)
	if err == nil && hasPlace {
		err = t.read(ctx, t.at.Time, func(changestream.Batch) bool { return false })
	}
	switch {
	case isHistoryLost(err), err == nil && !hasPlace:
		t.at.Time, t.at.After = bson.Timestamp{T: now.T, I: now.I + 1}, ""
		t.report.Checkpoint.Position.CurrentAt = state.Now()
	case err != nil:
		return err
	}
	if t.at.Format, t.at.Restart, t.at.Copy = positionFormat, t.asked.Restart, nil; t.Entry.Snapshot {
		t.at.Copy = &copyPosition{Began: now}
	}
	t.at.Retries = t.report.Retries
	t.Log.Info("entry started", "from", spell(t.at.Time), "snapshot", t.Entry.Snapshot)
	return t.lease.DropLetters(ctx, t.Name(), t.Entry.Name, math.MaxInt64, nil)
}
