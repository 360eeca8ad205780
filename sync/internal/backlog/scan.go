package backlog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/apply"
)

// startScan starts the oldest purge, fill or refill that is due, with those that the same pass can do.
func (r *Runner) startScan(ctx context.Context, all *sync.WaitGroup) (started bool) {
	due := r.due(false, scansAtOnce)
	if len(due) == 0 {
		return false
	}
	first := due[0]
	t := &task{g: r.Generation(first.Generation)}
	if t.g == nil {
		return false
	}
	t.Work = r.Checkpoints.Progress.TakeJobs(func(job state.Job) bool {
		return job.Generation == first.Generation && job.Kind == first.Kind && job.Next.Equal(first.Next) &&
			(job.Kind != state.Fill || job.Collection == first.Collection)
	})
	if t.Work == nil {
		return false
	}
	work := map[state.JobKind]func(context.Context, *task) error{
		state.Purge: r.purge, state.Refill: r.refill,
		state.Fill: func(ctx context.Context, t *task) error { return r.Fill(ctx, t.g, t.Work) },
	}[first.Kind]
	r.start(ctx, all, false, []*task{t}, func() error {
		err := work(ctx, t)
		if err == nil {
			t.Finish()
			t.g.NoteSuccess()
		}
		return r.outcome(t, err)
	})
	return true
}

func (r *Runner) refill(ctx context.Context, t *task) error {
	if indexes, ok := t.g.Writer.(sinks.IndexWriter); ok {
		// The partition that found the index gone may not have got that far.
		for _, job := range t.Jobs() {
			err := t.g.Page(ctx, func() error { return indexes.ReleaseIndex(ctx, t.g.InSink, job.Index, job.IndexID, false) })
			if err != nil {
				return err
			}
		}
	}
	if err := r.Fill(ctx, t.g, t.Work); err != nil {
		return err
	}
	// As after a copy, the echo vouches for the writes before the catalog does.
	if err := r.Checkpoints.Commit(); err != nil {
		return err
	}
	for _, job := range t.Jobs() {
		if err := r.Catalog.FinishRefill(job.Generation, job.IndexID, max(t.g.Partition.Count, 1)); err != nil {
			return err
		}
	}
	return nil
}

// purge deletes what was written for some collections before each was dropped. A later collection of the same name has
// higher versions. The sink does not know whose share a document is, so each partition deletes all that it finds.
func (r *Runner) purge(ctx context.Context, t *task) error {
	if err := t.g.AwaitWrites(ctx); err != nil {
		return err
	}
	dropped := map[mapping.Namespace]bson.Timestamp{}
	var shared []state.Job
	for _, job := range t.Jobs() {
		dropped[job.Collection] = job.Until
		if removed, err := removeOwnIndexes(ctx, t.g, job.Collection); err != nil {
			return err
		} else if !removed {
			shared = append(shared, job)
		}
	}
	if len(shared) > 0 {
		switch err := r.deleteDocuments(ctx, t, shared); {
		case errors.Is(err, errDigest):
			return r.giveUp(t, state.Reason{Cause: state.CauseCollection, Text: err.Error()})
		case err != nil:
			return err
		}
	}
	return t.g.ClearLetters(ctx, dropped)
}

// removeOwnIndexes deletes a dropped collection's indexes whole, if nothing else is or can get into them meanwhile.
func removeOwnIndexes(ctx context.Context, g *apply.Generation, ns mapping.Namespace) (removed bool, err error) {
	indexes, ok := g.Writer.(sinks.IndexWriter)
	if !ok || g.Partition.Count > 1 {
		return false, nil
	}
	own := g.Mapping.LocationsOf(ns)
	err = g.Page(ctx, func() error {
		sources := g.Sources()
		removed = len(sources) > 0 && !slices.ContainsFunc(sources, func(other mapping.Namespace) bool {
			return own.MayShareIndex(g.Mapping.LocationsOf(other))
		})
		if !removed {
			return nil
		}
		err := indexes.RemoveIndexes(ctx, g.InSink, own.HasIndex)
		if errors.Is(err, sinks.ErrBusy) {
			g.NoteDeferral(err.Error())
			return apply.ErrDeferred
		}
		return err
	})
	return removed, err
}

var errDigest = errors.New("a collection was dropped or renamed, and overlong ids do not tell whose documents they are")

func (r *Runner) deleteDocuments(ctx context.Context, t *task, jobs []state.Job) error {
	var failed, deferred error
	scanErr := r.Reader.Scan(ctx, t.g.InSink, func(entries []sinks.Entry) error {
		for _, job := range jobs {
			var locations []mapping.Location
			if locations, failed = locationsBefore(entries, t.g.Mapping.LocationsOf(job.Collection), job.Until); failed != nil {
				return failed
			}
			for page := range slices.Chunk(locations, apply.PageSize) {
				// One index that is blocked does not keep the documents of the others.
				if err := t.g.Empty(ctx, page, job.Until); errors.Is(err, apply.ErrDeferred) && t.g.Record.Load().Writable() {
					deferred = err
				} else if failed = err; err != nil {
					return err
				}
				t.Update(func(j *state.Job) {
					if j.Collection == job.Collection {
						j.Done += int64(len(page))
					}
				})
			}
		}
		return nil
	})
	if failed == nil && scanErr != nil {
		// A read has no effect, so the term can go on.
		t.g.NoteDeferral(scanErr.Error())
		return apply.ErrDeferred
	}
	return cmp.Or(failed, deferred)
}

func locationsBefore(entries []sinks.Entry, own mapping.Locations, at bson.Timestamp) ([]mapping.Location, error) {
	var found []mapping.Location
	for _, e := range entries {
		if has, sure := own.Has(e.Location); has && e.Version < sinks.DeleteAt(at) {
			if found = append(found, e.Location); !sure {
				return nil, errDigest
			}
		}
	}
	return found, nil
}
