package tail

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

// aheadAfter is how long the sink may defer a batch before the deletes behind it are applied ahead of their turn.
const aheadAfter = 2 * time.Second

// deleteAheadIfDeferred watches over one batch, until stop is called. A full cache defers upserts until deletes have
// made room, and those would wait behind the upserts for ever. So a second stream reads on, and applies only deletes.
// The position does not move, so the tail comes to the same events later.
//
// Search servers are left out: one that defers writes defers deletes too.
func (t *Tail) deleteAheadIfDeferred(ctx context.Context, all []*apply.Generation) (stop func() error) {
	generations := slices.DeleteFunc(slices.Clone(all), func(g *apply.Generation) bool {
		return g.InSink.Definition.Format == mapping.FormatSearch
	})
	if len(generations) == 0 {
		return func() error { return nil }
	}
	// Only reading is cancelled: a write that is cut short would have an unknown outcome.
	reading, cancel := context.WithCancel(ctx)
	position, deferred, done := t.Checkpoints.Progress.Position(), t.Monitor.Deferred.Load(), make(chan error, 1)
	// It returns only what must end the term. A stream that fails is opened again.
	follow := func() error {
		stream, err := t.Open(reading, t.scope, position)
		if err != nil {
			return nil
		}
		defer stream.Close(ctx)
		for {
			var b changestream.Batch
			if b, err = stream.Next(reading); err != nil || reading.Err() != nil {
				return nil
			}
			for _, g := range generations {
				if err := g.DeleteAhead(ctx, b.Events); err != nil && !errors.Is(err, snapshot.ErrRejected) {
					return err
				}
			}
			position = b.Position
		}
	}
	timer := time.AfterFunc(aheadAfter, func() {
		var err error
		for err == nil && reading.Err() == nil {
			if t.Monitor.Deferred.Load() > deferred {
				err = follow()
			}
			_ = retry.Sleep(reading, aheadAfter)
		}
		done <- err
	})
	return func() error {
		if cancel(); timer.Stop() {
			return nil
		}
		return <-done
	}
}
