// Package tail feeds one change stream to a set of generations, and moves the position on once a batch is applied. It
// writes to the sink through package apply, and records new collections, gaps and drops in the catalog.
package tail

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

// generationsAtOnce bounds how many generations one batch is applied to concurrently.
const generationsAtOnce = 8

// Tail lasts for one term. Only one goroutine may use it, so that nothing races with a batch.
type Tail struct {
	Source      apply.Source
	Open        func(context.Context, changestream.Scope, state.Position) (changestream.Stream, error)
	Letters     func(owner string, generation int64) apply.DeadLetters
	Catalog     *catalog.Catalog
	Checkpoints *checkpoint.Committer
	Monitor     *health.Monitor
	// Inspect asks for a target's collections to be inspected, as they may have changed.
	Inspect func(owner string)
	// Stuck is called, by any goroutine, while the sink has long taken nothing for a generation. It may freeze that.
	Stuck func(ctx context.Context, generation int64) error

	// generations are those of followed in which this partition has a share.
	generations []*apply.Generation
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

// Take applies what was received from Batches, with all that is queued behind it. awaited says that something will
// wait for the tail to catch up.
func (t *Tail) Take(ctx context.Context, b changestream.Batch, open, awaited bool) error {
	if !open {
		return t.feed.Err
	}
	b = t.feed.Gather(b)
	worked, err := t.applyEvents(ctx, b.Events)
	if err != nil {
		return err
	}
	t.Checkpoints.Progress.Advance(b.Position, worked)
	if next := t.mode.after(b, awaited); next != t.mode {
		t.mode = next
		return t.cover(ctx, t.followed)
	}
	return nil
}

// applyEvents returns once every event is acknowledged by the sink, a dead letter, or recorded as a gap.
func (t *Tail) applyEvents(ctx context.Context, events []changestream.Event) (worked bool, err error) {
	if len(events) == 0 {
		return false, nil
	}
	t.Checkpoints.Progress.See(events[len(events)-1].Time)
	t.Monitor.Events.Add(int64(len(events)))
	generations := slices.DeleteFunc(slices.Clone(t.generations), func(g *apply.Generation) bool {
		return g.Record.Load().Frozen
	})
	if err := t.learnCollections(ctx, generations, events); err != nil {
		return false, err
	}

	stopDeleting := t.deleteAheadIfDeferred(ctx, generations)
	gaps := make([]*state.Reason, len(generations))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(generationsAtOnce)
	for i, g := range generations {
		var changes *apply.Changes
		if changes, gaps[i] = g.Collect(events); changes.Empty() {
			continue
		}
		worked = true
		group.Go(func() error {
			_, err := t.gapIfRejected(groupCtx, g, g.Apply(groupCtx, changes))
			return err
		})
	}
	if err := cmp.Or(group.Wait(), stopDeleting()); err != nil {
		return false, err
	}
	for i, gap := range gaps {
		if gap != nil {
			if err := t.Catalog.MarkGap(ctx, generations[i].InSink.Number, *gap, false); err != nil {
				return false, err
			}
		}
	}
	// Drops come last, so that the events before them still reach a copy that is to be kept.
	return worked, t.noteCollectionEvents(ctx, events)
}

// gapIfRejected keeps the term going if MongoDB has come to reject a mapping's pipeline. The gap leads to its hold.
func (t *Tail) gapIfRejected(ctx context.Context, g *apply.Generation, err error) (rejection string, _ error) {
	if !errors.Is(err, snapshot.ErrRejected) {
		return "", err
	}
	gap := state.Reason{Cause: state.CauseHeld, Text: err.Error()}
	return gap.Text, t.Catalog.MarkGap(ctx, g.InSink.Number, gap, false)
}

// Rewrite serves a request, and returns why it cannot be done, if so.
func (t *Tail) Rewrite(ctx context.Context, request state.Request) (refusal string, err error) {
	g := t.Generation(request.Generation)
	if g != nil && !g.Record.Load().Frozen {
		refusal, err = t.gapIfRejected(ctx, g, g.Rewrite(ctx, request.Documents, request.Locations, request.Time))
	}
	if g == nil || g.Record.Load().Frozen {
		refusal = "the generation was replaced or is held"
	}
	return refusal, err
}

// RetryLetters writes again a page of each generation's dead letters that are due for that.
func (t *Tail) RetryLetters(ctx context.Context) error {
	for _, g := range t.generations {
		// After a change of the partitions, a letter's document may be another partition's, and so look absent.
		if g.Record.Load().Layout != t.Catalog.Store.Layout() {
			continue
		}
		if _, err := t.gapIfRejected(ctx, g, g.RetryLetters(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// Reached reports whether every event up to a time is applied to a generation. All share one position.
func (t *Tail) Reached(_ int64, at bson.Timestamp) bool {
	return t.feed == nil || t.Checkpoints.Progress.Reached(at)
}

// Generation returns one that the tail writes to, or nil.
func (t *Tail) Generation(number int64) *apply.Generation {
	for _, g := range t.generations {
		if g.InSink.Number == number {
			return g
		}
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
