package sync

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
)

const (
	// pollInterval is the longest that the tail goes without looking for requests, and for what other partitions have
	// recorded. It is above streamAwait, so that an idle lane polls when its stream has woken it anyway.
	pollInterval = streamAwait + 100*time.Millisecond
	// earlyPoll is how long after the last poll a batch brings the next one forward.
	earlyPoll  = streamAwait * 4 / 5
	drainLimit = 3 * time.Second
	// generationsAtOnce bounds how many generations one batch is applied to concurrently.
	generationsAtOnce = 8
)

// tail applies events until the term fails or stop ends. Between batches it acts on the catalog and on requests, so
// none of that ever races with a batch.
func (t *term) tail(ctx, stop context.Context) error {
	defer context.AfterFunc(stop, func() {
		_ = retry.Sleep(ctx, drainLimit)
		t.fail(context.Canceled)
	})()
	pollDue := time.NewTimer(0)
	defer pollDue.Stop()
	err := t.poll(ctx)
	for err == nil {
		pollDue.Reset(pollInterval - time.Since(t.polledAt))
		var batches <-chan batch
		if t.feed != nil {
			batches = t.feed.batches
		}
		select {
		case b, open := <-batches:
			if err = t.take(ctx, b, open); err == nil && time.Since(t.polledAt) > earlyPoll {
				err = t.poll(ctx)
			}
		case <-t.wakeup:
			err = t.reconcile(ctx)
		case <-pollDue.C:
			err = t.poll(ctx)
		case <-stop.Done():
			return t.drain(ctx)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// drain applies what was written before the stop, as far as drainLimit allows.
func (t *term) drain(ctx context.Context) error {
	t.jobs.stopCopies()
	if t.candidate.role.transient {
		return nil // a command has had all that it waited for
	}
	now, err := t.service.primary.Now(ctx)
	for err == nil && t.feed != nil && t.progress.position().Time.Before(now) {
		b, open := <-t.feed.batches
		err = t.take(ctx, b, open)
	}
	return err
}

// take applies a batch from the feed, with all that is queued behind it.
func (t *term) take(ctx context.Context, b batch, open bool) error {
	if !open {
		return t.feed.err
	}
	b = t.feed.gather(b)
	worked, err := t.applyEvents(ctx, b.events)
	if err != nil {
		return err
	}
	t.progress.advance(b.position, worked)
	if next := t.tempo.after(b, t.candidate.role.transient || t.jobs.copying()); next != t.tempo {
		t.tempo = next
		if err := t.follow(ctx, t.attached); err != nil {
			return err
		}
	}
	if len(t.waiting) > 0 {
		return t.answerWaiting(ctx)
	}
	return nil
}

// applyEvents returns once every event is acknowledged by the sink, a dead letter, or recorded as a gap.
func (t *term) applyEvents(ctx context.Context, events []event) (worked bool, err error) {
	if len(events) == 0 {
		return false, nil
	}
	t.progress.see(events[len(events)-1].time)
	t.lane.monitor.events.Add(int64(len(events)))
	var replicas []*replica
	for _, r := range *t.replicas.Load() {
		if !r.record.Load().Frozen {
			replicas = append(replicas, r)
		}
	}
	if err := t.learnCollections(ctx, replicas, events); err != nil {
		return false, err
	}

	gaps := make([]*state.Reason, len(replicas))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(generationsAtOnce)
	for i, r := range replicas {
		var c *changes
		if c, gaps[i] = r.collect(events, t.service.store.Owns); c.empty() {
			continue
		}
		worked = true
		group.Go(func() error {
			err := r.apply(groupCtx, c)
			if isRejected(err) {
				gaps[i], err = &state.Reason{Cause: causeHeld, Text: err.Error()}, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return false, err
	}
	for i, gap := range gaps {
		if r := replicas[i]; gap != nil && r.record.Load().Gap == nil {
			if err := t.updateGeneration(ctx, r.generation.Number, func(g *state.Generation) { g.MarkGap(*gap) }); err != nil {
				return false, err
			}
		}
	}
	// Drops come last, so that the events before them still reach a copy that is to be kept.
	return worked, t.noteCollectionEvents(ctx, events)
}

// caughtUpTo reports whether every event up to a time is applied.
func (t *term) caughtUpTo(at bson.Timestamp) bool { return t.feed == nil || t.progress.reached(at) }
