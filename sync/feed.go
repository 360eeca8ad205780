package sync

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// feedBytes bounds the events that are read but not yet taken by the tail. One larger batch may be queued alone.
const feedBytes = 4 << 20

// feed reads a stream ahead of the tail, so that batches grow while the sink is busy and never wait while it is idle.
type feed struct {
	scope   scope
	batches chan batch
	// err says why the feed ended, once batches is closed.
	err    error
	room   *semaphore.Weighted
	cancel context.CancelFunc
}

func startFeed(ctx context.Context, s *stream) *feed {
	ctx, cancel := context.WithCancel(ctx)
	f := &feed{scope: s.scope, batches: make(chan batch, 1024), room: semaphore.NewWeighted(feedBytes), cancel: cancel}
	go func() {
		defer close(f.batches)
		defer s.close(ctx)
		for f.err == nil {
			f.err = f.queueNext(ctx, s)
		}
	}()
	return f
}

func (f *feed) queueNext(ctx context.Context, s *stream) error {
	b, err := s.next(ctx)
	if err != nil {
		return err
	}
	if err := f.room.Acquire(ctx, b.weight()); err != nil {
		return err
	}
	select {
	case f.batches <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b batch) weight() int64 { return int64(min(b.bytes, feedBytes)) }

// gather joins a batch that was received with all those queued behind it.
func (f *feed) gather(b batch) batch {
	weight := b.weight()
	for range len(f.batches) {
		next := <-f.batches
		weight += next.weight()
		b.events, b.position = append(b.events, next.events...), next.position
	}
	f.room.Release(weight)
	return b
}

// stop discards what is queued, and returns once the stream is closed.
func (f *feed) stop() {
	f.cancel()
	for range f.batches {
	}
}
