package backlog

import (
	"context"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// replay is the task of applying the events from one time until another to a generation.
type replay struct {
	*task
	apply.Replay
	from, until bson.Timestamp
}

// startReplay opens a stream at the oldest job that is due, for all that begin about then.
func (r *Runner) startReplay(ctx context.Context, all *sync.WaitGroup) (started bool) {
	due := r.due(true, replaysAtOnce)
	if len(due) == 0 {
		return false
	}
	oldest := slices.MinFunc(due, func(a, b state.Job) int { return a.From.Compare(b.From) })
	var replays []*replay
	var tasks []*task
	for _, job := range due {
		sameTask := job.Generation == oldest.Generation
		if slices.ContainsFunc(tasks, func(t *task) bool { return t.g.InSink.Number == job.Generation }) ||
			!sameTask && (r.isSlow(job) || r.isSlow(oldest) || job.From.T > oldest.From.T+sharedWithin) {
			continue
		}
		if p := r.takeReplay(job.Generation); p != nil {
			replays, tasks = append(replays, p), append(tasks, p.task)
		}
	}
	if len(replays) > 0 {
		r.start(ctx, all, true, tasks, func() error { return r.replayAll(ctx, replays) })
	}
	return len(replays) > 0
}

// isSlow holds for the jobs that can take long, so that others in the same stream would wait.
func (r *Runner) isSlow(job state.Job) bool {
	g := r.Generation(job.Generation)
	return job.Kind == state.Join || g != nil && g.Embeds()
}

func (r *Runner) takeReplay(number int64) *replay {
	g, progress := r.Generation(number), r.Checkpoints.Progress
	if g == nil {
		return nil
	}
	work := progress.TakeJobs(func(job state.Job) bool {
		return job.Generation == number && job.Replays() && !g.Blocked(job.Index)
	})
	if work == nil {
		return nil
	}
	p := &replay{task: &task{Work: work, g: g}, from: work.Jobs()[0].From, Replay: apply.Replay{
		Generation: g, Progress: progress, JoinsOnly: true,
		Wrote: func(documents int) { work.Update(func(job *state.Job) { job.Done += int64(documents) }) },
	}}
	for _, job := range work.Jobs() {
		if job.From.Before(p.from) {
			p.from = job.From
		}
		p.until, p.JoinsOnly = clustertime.Later(p.until, job.Until), p.JoinsOnly && job.Kind == state.Join
		p.Indexes = append(p.Indexes, job.Index)
	}
	return p
}

func (r *Runner) replayAll(ctx context.Context, replays []*replay) error {
	var mappings []*mapping.Mapping
	for _, p := range replays {
		mappings = append(mappings, p.Mapping)
	}
	scope := changestream.NewScope(mappings, r.Catalog.Partition, true)
	scope.Poll = changestream.FastAwait
	from := slices.MinFunc(replays, func(a, b *replay) int { return a.from.Compare(b.from) }).from
	stream, err := r.Open(ctx, scope, state.Position{Time: from})
	if err != nil {
		return r.streamFailed(replays, err)
	}
	defer stream.Close(ctx)
	for len(replays) > 0 {
		b, err := stream.Next(ctx)
		if err != nil {
			return r.streamFailed(replays, err)
		}
		var left []*replay
		for _, p := range replays {
			more, err := r.replayBatch(ctx, p, b)
			if err := r.outcome(p.task, err); err != nil {
				return err
			}
			if more {
				left = append(left, p)
			} else {
				r.release(p.task)
			}
		}
		replays = left
	}
	return nil
}

// replayBatch reports whether later batches concern the generation too.
func (r *Runner) replayBatch(ctx context.Context, p *replay, b changestream.Batch) (more bool, _ error) {
	events := slices.DeleteFunc(slices.Clone(b.Events), func(e changestream.Event) bool {
		// A job can end inside a transaction. If the rest of that makes a collection, the tail has yet to learn of it.
		known := p.Record.Load().Collection(e.Namespace)
		return e.Time.Before(p.from) || e.Time.After(p.until) || known != nil && known.Purged && e.Time == p.until
	})
	changes, gap := p.Collect(events)
	if gap != nil {
		if err := r.Catalog.MarkGap(p.InSink.Number, *gap, false); err != nil {
			return false, err
		}
	}
	if !changes.Empty() {
		missed, err := p.Apply(ctx, changes)
		if err != nil {
			return false, err
		}
		since := slices.MinFunc(p.Jobs(), func(a, b state.Job) int { return a.Since.Compare(b.Since) }).Since
		for _, job := range missed.Jobs(p.InSink.Number, events, since) {
			p.retry = p.retry || !p.Blocked(job.Index)
			p.Progress.AddJob(job)
		}
	}
	if !b.Position.Through.Before(p.until) {
		if p.Finish(); !p.retry {
			p.NoteSuccess()
		}
		return false, nil
	}
	p.Update(func(job *state.Job) {
		if b.Position.Time.After(job.From) {
			job.From, job.Since = b.Position.Time, b.Position.CurrentAt
			job.Until = clustertime.Later(job.Until, job.From)
		}
	})
	return true, nil
}

// streamFailed lets the term go on, as the tail's own stream may be well.
func (r *Runner) streamFailed(replays []*replay, err error) error {
	if failure.Classify(err) != failure.HistoryLost {
		for _, p := range replays {
			p.retry = true
			p.NoteDeferral(failure.WithAdvice(err).Error())
		}
		return nil
	}
	// The others may begin late enough.
	oldest := slices.MinFunc(replays, func(a, b *replay) int { return a.from.Compare(b.from) })
	const text = "history was lost: the changes that it had yet to take have left the oplog"
	return r.giveUp(oldest.task, state.Reason{Cause: state.CauseHistoryLost, Text: text})
}
