package lane

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

const (
	// pollInterval is the longest that the loop goes without looking for requests, and for what other partitions have
	// recorded. It is above the stream's wait, so that an idle lane polls when its stream has woken it anyway.
	pollInterval = changestream.Await + 100*time.Millisecond
	// earlyPoll is how long after the last poll a batch brings the next one forward.
	earlyPoll  = changestream.Await * 4 / 5
	drainLimit = 3 * time.Second
	// awaitedFor is how long after an application has waited the stream is read as if it would again.
	awaitedFor = 5 * time.Second
)

// loop applies batches until the term fails or stop ends. Between them it reconciles, so that never races with a batch.
func (t *term) loop(ctx, stop context.Context) error {
	defer context.AfterFunc(stop, func() {
		_ = retry.Sleep(ctx, drainLimit)
		t.fail(context.Canceled)
	})()
	var polledAt time.Time
	poll := func() error {
		polledAt = time.Now()
		return t.reconciler.Poll(ctx)
	}
	pollDue := time.NewTimer(0)
	defer pollDue.Stop()
	// The requests come first, so that a mapping which is to be paused or copied again is so before anything is written.
	err := poll()
	if err == nil {
		err = t.reconciler.AwaitInspections(ctx, t.wakeup)
	}
	if err == nil {
		t.passOnBlocks()
		t.beside.Go(func() { t.backlog.Run(ctx) })
	}
	for err == nil {
		pollDue.Reset(pollInterval - time.Since(polledAt))
		select {
		case b, open := <-t.Batches():
			if err = t.take(ctx, b, open); err == nil && time.Since(polledAt) > earlyPoll {
				err = poll()
			}
		case <-t.wakeup:
			if err = t.reconciler.Reconcile(ctx); err == nil {
				err = t.reconciler.AnswerWaiting(ctx)
			}
		case <-pollDue.C:
			err = poll()
		case <-t.lane.reloaded:
			return failure.ErrReloaded
		case <-stop.Done():
			return t.drain(ctx)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (t *term) take(ctx context.Context, b changestream.Batch, open bool) error {
	if err := t.Take(ctx, b, open, t.streamPoll()); err != nil {
		return err
	}
	return t.reconciler.AnswerWaiting(ctx)
}

// streamPoll is how soon a quiet stream is to report its position, or zero while nothing waits for that.
func (t *term) streamPoll() time.Duration {
	switch at := t.lane.awaitedAt.Load(); {
	case at != nil && time.Since(*at) < awaitedFor:
		return changestream.FastestAwait
	case t.lane.opts.OneShot || t.reconciler.Jobs.Copying():
		return changestream.FastAwait
	}
	return 0
}

// drain applies what was written before the stop, as far as drainLimit allows.
func (t *term) drain(ctx context.Context) error {
	t.reconciler.Jobs.StopCopies()
	if t.lane.opts.OneShot {
		return nil // a command has had all that it waited for
	}
	now, err := t.Source.Now(ctx)
	for err == nil && t.Batches() != nil && t.Checkpoints.Progress.Position().Time.Before(now) {
		b, open := <-t.Batches()
		err = t.take(ctx, b, open)
	}
	return err
}
