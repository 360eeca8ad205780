package lane

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

const (
	// pollInterval is the longest that the loop goes without looking for requests, and for what other partitions have
	// recorded. It is above the stream's wait, so that an idle lane polls when its stream has woken it anyway.
	pollInterval = changestream.Await + 100*time.Millisecond
	// earlyPoll is how long after the last poll a batch brings the next one forward.
	earlyPoll  = changestream.Await * 4 / 5
	drainLimit = 3 * time.Second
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
		case <-stop.Done():
			return t.drain(ctx)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (t *term) take(ctx context.Context, b changestream.Batch, open bool) error {
	if err := t.Take(ctx, b, open, t.lane.opts.OneShot || t.reconciler.Jobs.Copying()); err != nil {
		return err
	}
	return t.reconciler.AnswerWaiting(ctx)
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
