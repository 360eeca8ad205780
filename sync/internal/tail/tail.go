// Package tail feeds one change stream to a set of generations, and moves the position on once a batch is applied. It
// writes to the sink through package apply, records new collections, gaps and drops in the catalog, and leaves as jobs
// what would make other mappings wait.
package tail

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/embed"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

// generationsAtOnce bounds how many generations one batch is applied to concurrently, for the sake of memory. A batch
// of up to fewEvents needs little, and its delay is made of round trips, so it goes to four times as many.
const generationsAtOnce, fewEvents = 8, 16

// Tail lasts for one term. Only one goroutine may use it, so that nothing races with a batch.
type Tail struct {
	Source      apply.Source
	Open        func(context.Context, changestream.Scope, state.Position) (changestream.Stream, error)
	Models      *embed.Models
	Letters     func(owner string, generation int64) apply.DeadLetters
	Catalog     *catalog.Catalog
	Checkpoints *checkpoint.Committer
	Monitor     *health.Monitor
	// Inspect asks for all of a target's collections to be inspected, and Changed for one that an event concerns.
	Inspect func(owner string)
	Changed func(owner string, ns mapping.Namespace)
	// Expires reports whether the sink lets a generation's documents expire.
	Expires func(sinks.Generation) bool

	// generations are those of followed in which this partition has a share. byNumber has the same for any goroutine.
	generations []*apply.Generation
	byNumber    atomic.Pointer[map[int64]*apply.Generation]
	followed    *state.Catalog
	// feed is nil while there is nothing to follow.
	feed  *changestream.Feed
	scope changestream.Scope
	mode  streamMode
}

// Batches is where the next batch for Take arrives. It is nil while there is nothing to follow.
func (t *Tail) Batches() <-chan changestream.Batch {
	if t.feed == nil {
		return nil
	}
	return t.feed.Batches
}

// Take applies what was received from Batches, with all that is queued behind it. poll is that of the Scope, for when
// something waits for the tail to catch up.
func (t *Tail) Take(ctx context.Context, b changestream.Batch, open bool, poll time.Duration) error {
	if !open {
		return t.feed.Err
	}
	b = t.feed.Gather(b)
	worked := false
	for events := b.Events; len(events) > 0; {
		run := untilNameIsFreed(events)
		wrote, err := t.applyEvents(ctx, run)
		if err != nil {
			return err
		}
		worked, events = worked || wrote, events[len(run):]
	}
	t.Checkpoints.Progress.Advance(b.Position, worked)
	if next := t.mode.after(b, poll); next != t.mode {
		t.mode = next
		return t.cover(ctx, t.followed)
	}
	return nil
}

// applyEvents returns once every event is acknowledged by the sink, a dead letter, a job, or recorded as a gap.
func (t *Tail) applyEvents(ctx context.Context, events []changestream.Event) (worked bool, err error) {
	progress := t.Checkpoints.Progress
	progress.See(events[len(events)-1].Time)
	t.Monitor.Events.Add(int64(len(events)))
	generations := slices.DeleteFunc(slices.Clone(t.generations), func(g *apply.Generation) bool {
		return g.Record.Load().Frozen
	})
	if err := t.learnCollections(generations, events); err != nil {
		return false, err
	}

	gaps := make([]*state.Reason, len(generations))
	group, groupCtx := errgroup.WithContext(ctx)
	if group.SetLimit(generationsAtOnce); len(events) <= fewEvents {
		group.SetLimit(4 * generationsAtOnce)
	}
	for i, g := range generations {
		var changes *apply.Changes
		changes, gaps[i] = g.Collect(events)
		t.Monitor.Skipped.Add(int64(changes.Skipped))
		if worked = worked || changes.Skipped > 0; changes.Empty() {
			continue
		}
		worked = true
		group.Go(func() error {
			missed, err := g.Apply(groupCtx, changes)
			for _, job := range missed.Jobs(g.InSink.Number, events, t.currentAt()) {
				progress.AddJob(job)
			}
			_, err = t.gapIfRejected(g, err)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return false, err
	}
	for i, gap := range gaps {
		if gap != nil {
			if err := t.Catalog.MarkGap(generations[i].InSink.Number, *gap, false); err != nil {
				return false, err
			}
		}
	}
	// Drops come last, so that the events before them still reach a copy that is to be kept.
	return worked, t.noteCollectionEvents(events)
}

// currentAt is when the source was where the tail is.
func (t *Tail) currentAt() time.Time {
	if at := t.Checkpoints.Progress.Position().CurrentAt; !at.IsZero() {
		return at
	}
	return time.Now()
}

// gapIfRejected keeps the term going if MongoDB has come to reject a mapping's pipeline. The gap leads to its hold.
func (t *Tail) gapIfRejected(g *apply.Generation, err error) (rejection string, _ error) {
	if !errors.Is(err, snapshot.ErrRejected) {
		return "", err
	}
	gap := state.Reason{Cause: state.CauseHeld, Text: err.Error()}
	return gap.Text, t.Catalog.MarkGap(g.InSink.Number, gap, false)
}

// Rewrite serves a request. It has no answer while the sink puts the writes off.
func (t *Tail) Rewrite(ctx context.Context, request state.Request) (*state.Answer, error) {
	var answer state.Answer
	var err error
	g := t.Generation(request.Generation)
	if g != nil && g.Record.Load().Writable() {
		answer.Error, err = t.gapIfRejected(g, g.Rewrite(ctx, request.Documents, request.Locations, request.Time))
	}
	switch deferred := errors.Is(err, apply.ErrDeferred); {
	case err != nil && !deferred:
		return nil, err
	case g == nil || g.Record.Load().Frozen:
		answer.Error = "the generation was replaced, or is no longer written to: see `driftless status`"
	case g.Record.Load().Target.Paused:
		answer.Error = "mapping " + g.InSink.Definition.Name + " is paused"
	case deferred:
		return nil, nil
	}
	return &answer, nil
}

// RetryLetters writes again a page of each generation's dead letters that are due for that.
func (t *Tail) RetryLetters(ctx context.Context) error {
	for _, g := range t.generations {
		// After a change of the partitions, a letter's document may be another partition's, and so look absent.
		if g.Record.Load().Layout != t.Catalog.Store.Layout() {
			continue
		}
		if _, err := t.gapIfRejected(g, g.RetryLetters(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// Passed reports whether the tail has come to every event up to a time, so that the drops among them are recorded.
func (t *Tail) Passed(at bson.Timestamp) bool {
	return t.feed == nil || t.Checkpoints.Progress.Passed(at)
}

// Reached reports whether every event up to a time is applied to a generation, by the tail or by a job.
func (t *Tail) Reached(generation int64, at bson.Timestamp) bool {
	return t.feed == nil || t.Checkpoints.Progress.Reached(generation, at)
}

// Generation returns one that the tail writes to, or nil. Any goroutine may call it.
func (t *Tail) Generation(number int64) *apply.Generation {
	if all := t.byNumber.Load(); all != nil {
		return (*all)[number]
	}
	return nil
}

// Stop returns once the stream is closed.
func (t *Tail) Stop() {
	if t.feed != nil {
		t.feed.Stop()
		t.feed = nil
	}
}
