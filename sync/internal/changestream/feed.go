package changestream

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// feedBytes bounds the events that are read but not yet taken by the tail. One larger batch may be queued alone.
const feedBytes = 4 << 20

// Feed reads a stream ahead of the tail, so that batches grow while the sink is busy and never wait while it is idle.
type Feed struct {
	// Batches must be passed to Gather. Once it is closed, Err says why.
	Batches chan Batch
	Err     error
	room    *semaphore.Weighted
	cancel  context.CancelFunc
}

// StartFeed takes over a stream.
func StartFeed(ctx context.Context, s Stream) *Feed {
	ctx, cancel := context.WithCancel(ctx)
	f := &Feed{Batches: make(chan Batch, 1024), room: semaphore.NewWeighted(feedBytes), cancel: cancel}
	go func() {
		defer close(f.Batches)
		defer s.Close(ctx)
		for f.Err == nil {
			f.Err = f.queueNext(ctx, s)
		}
	}()
	return f
}

func (f *Feed) queueNext(ctx context.Context, s Stream) error {
	b, err := s.Next(ctx)
	if err != nil {
		return err
	}
	if err := f.room.Acquire(ctx, b.weight()); err != nil {
		return err
	}
	select {
	case f.Batches <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b Batch) weight() int64 { return int64(min(b.bytes, feedBytes)) }

// nextSize is how many events to ask for after these. Each batch takes a round trip, so it is up to twice as many if
// that many fit in the feed.
func (b Batch) nextSize() int32 {
	fit := int64(len(b.Events)) * feedBytes / int64(max(b.bytes, 1))
	return int32(min(max(fit, streamBatch), 2*streamBatch))
}

// Gather joins a batch that was received with all those queued behind it.
func (f *Feed) Gather(b Batch) Batch {
	weight := b.weight()
	for range len(f.Batches) {
		next := <-f.Batches
		weight += next.weight()
		b.Events, b.Position = append(b.Events, next.Events...), next.Position
	}
	f.room.Release(weight)
	return b
}

// Stop discards what is queued, and returns once the stream is closed.
func (f *Feed) Stop() {
	f.cancel()
	for range f.Batches {
	}
}
