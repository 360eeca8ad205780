package eventlane

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

var operations = map[changestream.Kind]events.Operation{
	changestream.Inserted: events.Insert, changestream.Updated: events.Update,
	changestream.Replaced: events.Replace, changestream.Deleted: events.Delete,
}

func (t *term) openStream(ctx context.Context, from bson.Timestamp) (changestream.Stream, error) {
	if t.OldestInOplog(ctx).After(from) {
		return nil, errOplogBeginsLater
	}
	scope := changestream.NewScope([]*mapping.Mapping{t.Entry.Source}, snapshot.Partition{}, false)
	scope.PreImages, scope.PostImages = t.Entry.UsesImages(), t.Entry.UsesImages()
	scope.UpdateDescriptions, scope.FailOnReconnect, scope.Poll = true, true, changestream.FastAwait
	scope.Narrow()
	return changestream.Open(ctx, t.Source, scope, state.Position{Time: from})
}

// read shows batches from a time on, for as long as visit wants more.
func (t *term) read(ctx context.Context, from bson.Timestamp, visit func(changestream.Batch) (more bool)) error {
	stream, err := t.openStream(ctx, from)
	if err != nil {
		return err
	}
	defer stream.Close(ctx)
	for {
		if b, err := stream.Next(ctx); err != nil || !visit(b) {
			return err
		}
	}
}

// follow publishes the stream's changes until reading ends.
func (t *term) follow(ctx, reading context.Context) error {
	stream, err := t.openStream(reading, t.at.Time)
	if err != nil {
		return err
	}
	feed := changestream.StartFeed(reading, stream)
	defer feed.Stop()
	// The stream says nothing while it scans other collections' oplog.
	ticks := time.NewTicker(pollInterval)
	defer ticks.Stop()
	for err == nil {
		select {
		case b, open := <-feed.Batches:
			if !open {
				return feed.Err
			}
			err = t.take(ctx, feed.Gather(b))
		case <-ticks.C:
		}
		if err == nil && time.Since(t.storedAt) > heartbeat {
			if err = t.storePosition(ctx); err == nil {
				t.succeeded()
			}
		}
		if err == nil && t.asked.Retry != t.report.Seen.Retry {
			err = t.retryLetters(ctx)
		}
		if err == nil {
			err = t.poll(ctx)
		}
	}
	return err
}

func (t *term) take(ctx context.Context, b changestream.Batch) error {
	steps, after, listAgain := make([]step, 0, len(b.Events)), t.at.After, false
	for i := range b.Events {
		e := &b.Events[i]
		ours := t.Entry.Source.Matches(e.Namespace) && !t.Source.IsState(e.Namespace)
		comes := e.Kind == changestream.Renamed && t.Entry.Source.Matches(e.To)
		listAgain = listAgain || comes || ours && !e.ChangesDocument() && e.Kind != changestream.Irrelevant
		s := step{Change: changeOf(e), collection: knownCollection{e.Namespace, e.UUID}}
		if !ours && !comes || s.ID <= after {
			continue
		}
		switch after = s.ID; {
		case e.Kind == changestream.Dropped, e.Kind == changestream.Renamed:
			t.Log.Warn("a collection was dropped or renamed, and its documents get no events",
				"collection", e.Namespace.String())
			s.Operation, s.counts.Drops, s.collection = "", 1, knownCollection{}
		case !e.ChangesDocument() || !t.Entry.Takes(s.Operation):
			continue
		case e.Kind != changestream.Inserted && t.Entry.UsesImages() &&
			(e.Before == nil || e.Kind == changestream.Updated && e.After == nil):
			t.imageLog.Do(func() {
				t.Log.Warn("a change has no pre-image or post-image, so its event has null there",
					"collection", e.Namespace.String(), "fix", "set source.enable_images: true")
			})
			s.counts.MissingImages = 1
		}
		steps = append(steps, s)
	}
	t.monitor.Events.Add(int64(len(b.Events)))
	advance := func(p *position, s *step) { p.Time, p.After, p.Collection = s.Time, s.ID, s.collection }
	if err := t.publishSteps(ctx, steps, advance); err != nil {
		return err
	}
	if len(steps) > 0 || len(b.Events) == 0 {
		t.succeeded()
	}
	t.at.Time, t.report.Checkpoint.Position = clustertime.Later(t.at.Time, b.Position.Time), b.Position
	t.report.Checkpoint.Position.Token = nil
	if !listAgain {
		return nil
	}
	if err := t.prepareSource(ctx); err != nil || t.at.Collection != (knownCollection{}) {
		return err
	}
	return cmp.Or(t.findCollection(ctx), t.storePosition(ctx))
}

func changeOf(e *changestream.Event) events.Change {
	return events.Change{
		ID: e.Token(), Operation: operations[e.Kind], Namespace: e.Namespace, Time: e.Time,
		Key: e.Key, Before: e.Before, After: e.After, Update: e.Update, Event: e.Raw,
	}
}
