package copier

import (
	"context"
	"errors"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

// Fill copies the collection of a fill, or all for the indexes of refills, a page at a time in turn with the tail. The
// jobs go on from the same place. It can fail with apply.ErrDeferred.
func (c Copier) Fill(ctx context.Context, g *apply.Generation, work *checkpoint.Work) error {
	first, record := work.Jobs()[0], g.Record.Load()
	sources := record.Sources(g.Mapping)
	var only map[string]bool
	if first.Kind == state.Fill {
		sources = slices.DeleteFunc(sources, func(ns mapping.Namespace) bool { return ns != first.Collection })
	} else {
		only = map[string]bool{}
		for _, job := range work.Jobs() {
			only[job.Index] = true
		}
	}
	total, err := c.count(ctx, sources)
	if err != nil {
		return err
	}
	work.Update(func(job *state.Job) { job.Total = total })

	progress, size := c.Checkpoints.Progress, min(apply.PageSize, c.Limits.maxSize)
	for _, ns := range sources {
		start := state.Place{Namespace: ns}
		if order := snapshot.Compare(ns, first.Next.Namespace); order < 0 {
			continue
		} else if order == 0 {
			start = first.Next
		}
		q := g.Query(ns, progress.Seen())
		err := c.Source.Walk(ctx, q, start.From, func() int { return size }, func(span snapshot.Span) error {
			if err := c.Limits.rate.WaitN(ctx, size); err != nil {
				return err
			}
			documents, err := g.FillRange(ctx, progress, ns, span, only)
			if err == nil {
				work.Update(func(job *state.Job) { job.Next, job.Done = after(ns, span), job.Done+int64(documents) })
			}
			return err
		})
		if err := c.unlessPurged(ctx, g, record.Collection(ns), err); err != nil {
			return err
		}
	}
	return nil
}

// count estimates the documents of some collections.
func (c Copier) count(ctx context.Context, sources []mapping.Namespace) (total int64, _ error) {
	for _, ns := range sources {
		count, err := c.Source.Count(ctx, ns)
		if err != nil && !errors.Is(err, snapshot.ErrReplaced) {
			return 0, err
		}
		total += count
	}
	return total, nil
}

// after is the place at which a walk goes on after a span.
func after(ns mapping.Namespace, span snapshot.Span) state.Place {
	if span.Last {
		ns.Collection += "\x00" // the least name that sorts after this one
		return state.Place{Namespace: ns}
	}
	return state.Place{Namespace: ns, From: span.To}
}
