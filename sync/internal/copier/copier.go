// Package copier cuts collections into ranges and has them copied into a generation, beside the tail. It records its
// progress for the checkpoint, and its collections and finished part in the catalog.
package copier

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

// maxDeferredPause is the longest between two tries of a range that the sink does not take.
const maxDeferredPause = 2 * time.Second

// Source is the part of MongoDB that a copy lists and cuts. The documents are read by package apply.
type Source interface {
	Now(ctx context.Context) (bson.Timestamp, error)
	Collections(ctx context.Context, m *mapping.Mapping) ([]snapshot.Collection, error)
	Count(ctx context.Context, ns mapping.Namespace) (int64, error)
	Walk(ctx context.Context, q snapshot.Query, from bson.RawValue, size func() int, visit func(snapshot.Span) error) error
}

// Limits bound the load of all copies of one lane.
type Limits struct {
	// A range may wait for a model while it holds its slot, so those of mappings with embed have their own.
	slots, embedSlots *semaphore.Weighted
	rate              *rate.Limiter
	// parallelism is the number of slots, and maxSize that of the documents in a range.
	parallelism, maxSize int
}

// NewLimits takes the number of ranges at once, and the documents per second or zero.
func NewLimits(parallelism, perSecond int) Limits {
	l := Limits{
		slots: semaphore.NewWeighted(int64(parallelism)), embedSlots: semaphore.NewWeighted(int64(parallelism)),
		rate: rate.NewLimiter(rate.Inf, 0), parallelism: parallelism, maxSize: maxRangeSize,
	}
	if perSecond > 0 {
		l.maxSize = max(1, perSecond/rangesPerSecond)
		l.rate = rate.NewLimiter(rate.Limit(perSecond), l.maxSize)
	}
	return l
}

// Copier copies one partition's share of generations, for one term.
type Copier struct {
	Source      Source
	Catalog     *catalog.Catalog
	Checkpoints *checkpoint.Committer
	Limits      Limits
}

// Copy goes on from the saved progress, and records the part as complete once the tail has caught up with it.
func (c Copier) Copy(ctx context.Context, g *apply.Generation) error {
	number, progress := g.InSink.Number, c.Checkpoints.Progress
	if part, _ := progress.CopyOf(number); !part.Done {
		if err := c.copyCollections(ctx, g, part); err != nil {
			return err
		}
	}
	// Until the tail has passed the last read, the generation can lack a document that moved while it was being copied.
	now, err := c.Source.Now(ctx)
	if err != nil {
		return err
	}
	if err := progress.Await(ctx, func() bool { return progress.Reached(number, now) }); err != nil {
		return err
	}
	// A part that is recorded but not in the checkpoint would look to the next term like lost data.
	if err := c.Checkpoints.Commit(); err != nil {
		return err
	}
	part, _ := progress.CopyOf(number)
	return c.Catalog.FinishPart(number, part.Documents)
}

func (c Copier) copyCollections(ctx context.Context, g *apply.Generation, part state.Copy) error {
	// Listing again, after Since, finds the collections whose first documents the tail was not yet there to see.
	listedAt, err := c.Source.Now(ctx)
	if err != nil {
		return err
	}
	listed, err := c.Source.Collections(ctx, g.Mapping)
	if err != nil {
		return err
	}
	isNew := func(c snapshot.Collection) bool { return g.Record.Load().IsNew(c.Namespace, listedAt) }
	if slices.ContainsFunc(listed, isNew) {
		if err := c.Catalog.LearnListed(part.Generation, listed, listedAt); err != nil {
			return err
		}
	}
	record, progress := g.Record.Load(), c.Checkpoints.Progress
	sources := record.Sources(g.Mapping)
	if part.Total == 0 {
		if part.Total, err = c.count(ctx, sources); err != nil {
			return err
		}
		progress.SetCopy(part)
	} else {
		g.Monitor.Log.Info("snapshot continues from its saved progress", "mapping", g.InSink.Definition.Name,
			"generation", part.Generation, "scanned", part.Scanned, "total", part.Total)
	}

	mark := &watermark{progress: progress, part: part, maxSize: c.Limits.maxSize}
	group, ctx := errgroup.WithContext(ctx)
	// Ranges that wait for the sink hold no slot, so they need a limit of their own.
	group.SetLimit(1 + c.Limits.parallelism)
	group.Go(func() error {
		for _, ns := range sources {
			var from bson.RawValue
			if order := snapshot.Compare(ns, part.Namespace); order < 0 {
				continue
			} else if order == 0 {
				from = part.From
			}
			was := record.Collection(ns)
			err := c.Source.Walk(ctx, g.Query(ns, part.Since), from, mark.nextSize, func(span snapshot.Span) error {
				r := mark.begin(ns, span)
				if err := c.Limits.rate.WaitN(ctx, r.size); err != nil {
					return err
				}
				group.Go(func() error { return c.copyRange(ctx, g, was, mark, r) })
				return nil
			})
			if err := c.unlessPurged(ctx, g, was, err); err != nil {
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
	progress.SetCopy(part)
	return nil
}

// copyRange waits while the mapping is paused, and repeats the range until the sink has taken all of it.
func (c Copier) copyRange(
	ctx context.Context, g *apply.Generation, was *state.Collection, mark *watermark, r *pendingRange,
) error {
	slots := c.Limits.slots
	if g.Embeds() {
		slots = c.Limits.embedSlots
	}
	for pace := retry.NewBackoff(maxDeferredPause); ; {
		if g.Record.Load().Writable() {
			if err := slots.Acquire(ctx, 1); err != nil {
				return err
			}
			copied, err := g.CopyRange(ctx, mark.progress, r.ns, r.span)
			slots.Release(1)
			if err = c.unlessPurged(ctx, g, was, err); err == nil {
				mark.finish(r, copied)
				g.Monitor.Copied.Add(int64(copied.Documents - copied.Refused))
			}
			if !errors.Is(err, apply.ErrDeferred) {
				return err
			}
		}
		if err := pace.Wait(ctx); err != nil {
			return err
		}
	}
}

// unlessPurged passes over the failure of a read whose collection has gone, once the tail has found its drop. A later
// collection of that name is the tail's, or a job's.
func (c Copier) unlessPurged(ctx context.Context, g *apply.Generation, was *state.Collection, failure error) error {
	if !errors.Is(failure, snapshot.ErrReplaced) {
		return failure
	}
	now, err := c.Source.Now(ctx)
	if err != nil {
		return err
	}
	progress := c.Checkpoints.Progress
	if err := progress.Await(ctx, func() bool { return progress.Passed(now) }); err != nil {
		return err
	}
	known := g.Record.Load().Collection(was.Namespace)
	if known == nil || known.Purged || !known.Dropped && known.At.After(was.At) {
		return nil
	}
	return failure
}
