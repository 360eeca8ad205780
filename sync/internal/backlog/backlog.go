// Package backlog does the jobs that the tail has left behind its position: it replays missed events, writes the
// parents of a join, and purges and fills collections and indexes. A job writes through package apply, a page at a time
// in turn with the tail, and keeps its progress in the checkpoint.
package backlog

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/copier"
)

const (
	replaysAtOnce, scansAtOnce = 4, 2
	// maxPause is the longest between two tries of a job, and lookInterval between two looks at those that wait.
	maxPause     = 5 * time.Second
	lookInterval = 50 * time.Millisecond
	// Generations share a stream if their jobs begin within so many seconds of each other.
	sharedWithin = 60
)

// Runner lasts for one term.
type Runner struct {
	copier.Copier
	Open func(context.Context, changestream.Scope, state.Position) (changestream.Stream, error)
	// Generation returns one that the tail writes to, or nil.
	Generation func(number int64) *apply.Generation
	// Reader is nil if the sink cannot be read.
	Reader sinks.Reader
	// Fail ends the term.
	Fail func(error)
	// Finished is called when some jobs are done.
	Finished func()

	mu sync.Mutex
	// queues is by generation and by whether the jobs are replays. Those never wait for a scan, which can take hours.
	queues  map[queueKey]*queue
	running map[pool]int
}

// pool is the jobs that share a limit. Those that may wait for a model take no place of the others.
type pool struct{ replays, embeds bool }

type queueKey struct {
	generation int64
	replays    bool
}

type queue struct {
	busy   bool
	pauses *retry.Backoff
	dueAt  time.Time
}

// Run returns when ctx has ended, and every job has stopped.
func (r *Runner) Run(ctx context.Context) {
	r.queues, r.running = map[queueKey]*queue{}, map[pool]int{}
	var all sync.WaitGroup
	defer all.Wait()
	progress := r.Checkpoints.Progress
	for ctx.Err() == nil {
		progress.DropJobs(r.isPointless)
		for r.startReplay(ctx, &all) || r.startScan(ctx, &all) {
			continue
		}
		var look <-chan time.Time
		if len(progress.Jobs()) > 0 {
			look = time.After(lookInterval)
		}
		select {
		case <-look:
		case <-progress.JobAdded:
		case <-ctx.Done():
		}
	}
}

// isPointless holds for the jobs that a rebuild will make up for. Replays still keep the old copy as fresh as can be.
func (r *Runner) isPointless(job state.Job) bool {
	g := r.Generation(job.Generation)
	return g == nil || g.Record.Load().Frozen || g.Record.Load().Gap != nil && !job.Replays()
}

// due returns the jobs of one kind of queue that can start now, of which atOnce may run in each pool.
func (r *Runner) due(replays bool, atOnce int) []state.Job {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(r.Checkpoints.Progress.Jobs(), func(job state.Job) bool {
		g, q := r.Generation(job.Generation), r.queues[queueKey{job.Generation, replays}]
		if job.Replays() != replays || g == nil || !g.Record.Load().Writable() || g.Blocked(job.Index) ||
			r.running[pool{replays, g.Embeds()}] >= atOnce || q != nil && (q.busy || time.Now().Before(q.dueAt)) {
			return true
		}
		// A page of the copy could land after the purge.
		part, _ := r.Checkpoints.Progress.CopyOf(job.Generation)
		return job.Kind == state.Purge && !part.Done
	})
}

// task is jobs of one generation that are being done.
type task struct {
	*checkpoint.Work
	g *apply.Generation
	// retry says that some of the work has to be repeated, after a pause.
	retry bool
	// began is zero once the task is released.
	began time.Time
	key   queueKey
}

// start runs work in the background. A task that it does not finish waits again.
func (r *Runner) start(ctx context.Context, all *sync.WaitGroup, replays bool, tasks []*task, work func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	in := pool{replays, tasks[0].g.Embeds()}
	r.running[in]++
	for _, t := range tasks {
		if t.began, t.key = time.Now(), (queueKey{t.g.InSink.Number, replays}); r.queues[t.key] == nil {
			r.queues[t.key] = &queue{pauses: retry.NewBackoff(maxPause)}
		}
		r.queues[t.key].busy = true
	}
	all.Go(func() {
		if err := work(); err != nil && ctx.Err() == nil {
			r.Fail(err)
		}
		for _, t := range tasks {
			r.release(t)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.running[in]--
	})
}

// release lets the generation's next jobs start. Only its first call for a task does anything.
func (r *Runner) release(t *task) {
	if t.began.IsZero() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.Return()
	if q := r.queues[t.key]; t.retry {
		// A scan that fails late is not repeated back to back.
		q.busy, q.dueAt = false, time.Now().Add(max(q.pauses.Next(), min(time.Since(t.began), maxPause)))
	} else {
		delete(r.queues, t.key)
	}
	t.began = time.Time{}
	r.Finished()
}

// outcome turns a failure that concerns only the task's generation into a later try or a gap.
func (r *Runner) outcome(t *task, err error) error {
	switch {
	case errors.Is(err, apply.ErrDeferred):
	case errors.Is(err, snapshot.ErrReplaced):
		t.g.SawUnknownUUID.Store(true)
	case errors.Is(err, snapshot.ErrRejected):
		return r.giveUp(t, state.Reason{Cause: state.CauseHeld, Text: err.Error()})
	default:
		return err
	}
	t.retry = true
	return nil
}

// giveUp leaves the task's work to a rebuild.
func (r *Runner) giveUp(t *task, reason state.Reason) error {
	err := r.Catalog.MarkGap(t.g.InSink.Number, reason, false)
	if err == nil {
		t.Finish()
	}
	return err
}
