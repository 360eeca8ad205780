package sync

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
)

// copyPart copies this partition's share of a generation, and reports it complete once the tail has caught up with it.
func (t *term) copyPart(ctx context.Context, r *replica) error {
	number := r.generation.Number
	part, _ := t.progress.copyOf(number)
	if !part.Done {
		if err := t.copyCollections(ctx, r, part); err != nil {
			return err
		}
	}
	// Until the tail has passed the last read, the generation can lack a document that moved while it was being copied.
	now, err := t.service.primary.Now(ctx)
	if err != nil {
		return err
	}
	if err := t.progress.await(ctx, now); err != nil {
		return err
	}
	if err := t.commit(); err != nil {
		return err
	}
	part, _ = t.progress.copyOf(number)
	return t.updateGeneration(ctx, number, func(g *state.Generation) {
		if !g.HasPart(t.partition) {
			g.Parts = append(g.Parts, state.Part{Partition: t.partition, Documents: part.Documents})
		}
	})
}

func (t *term) copyCollections(ctx context.Context, r *replica, part state.Copy) error {
	// Listing again, after Since, finds the collections whose first documents the tail was not yet there to see.
	listed, err := t.service.collections(ctx, r.mapping)
	if err != nil {
		return err
	}
	if err := t.updateGeneration(ctx, part.Generation, func(g *state.Generation) { learnAll(g, listed) }); err != nil {
		return err
	}
	sources := r.sources()
	if part.Total == 0 {
		for _, ns := range sources {
			count, err := t.service.primary.Count(ctx, ns)
			if err != nil {
				return err
			}
			part.Total += count
		}
		t.progress.setCopy(part)
	} else {
		t.logOf(r).Info("snapshot continues from its saved progress", "scanned", part.Scanned, "total", part.Total)
	}

	mark := &watermark{progress: t.progress, part: part, rate: t.service.opts.Snapshot.Rate}
	group, spanCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for _, ns := range sources {
			var from bson.RawValue
			if order := snapshot.Compare(ns, part.Namespace); order < 0 {
				continue
			} else if order == 0 {
				from = part.From
			}
			err := t.service.bulk.Walk(spanCtx, r.query(ns, part.Since), from, mark.spanSize, func(span snapshot.Span) error {
				return t.startSpan(spanCtx, group, r, mark.begin(ns, span))
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	part = mark.part
	part.Done, part.Scanned, part.From = true, part.Total, bson.RawValue{}
	t.progress.setCopy(part)
	return nil
}

// startSpan waits for the rate limit and a free slot, which all copies of the lane share, and copies in the background.
func (t *term) startSpan(ctx context.Context, group *errgroup.Group, r *replica, s *pendingSpan) error {
	if err := t.lane.copyRate.WaitN(ctx, s.size); err != nil {
		return err
	}
	if err := t.lane.copySlots.Acquire(ctx, 1); err != nil {
		return err
	}
	group.Go(func() error {
		defer t.lane.copySlots.Release(1)
		yield, err := r.copySpan(ctx, t.service.bulk, t.progress, s.ns, s.span)
		if err == nil {
			s.mark.finish(s, yield)
			t.lane.monitor.copied.Add(int64(yield.documents))
		}
		return err
	})
	return nil
}

// runCopy is copyPart as a job. A collection that goes away under it does not end the term: the tail comes to the
// reason, or the review finds that there is none, and either gives the generation a gap, which abandons the copy.
// If neither has happened after a minute, the term does end.
func (t *term) runCopy(ctx context.Context, r *replica) error {
	err := t.copyPart(ctx, r)
	if errors.Is(err, snapshot.ErrReplaced) || isRejected(err) {
		r.puzzled.Store(true)
		t.wake()
		_ = retry.Sleep(ctx, time.Minute)
	}
	if errors.Is(context.Cause(ctx), errAbandoned) {
		t.progress.abandon(r.generation.Number)
		return nil
	}
	return err
}
