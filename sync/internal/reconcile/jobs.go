package reconcile

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Jobs is the work that runs beside the tail. Only the tail's goroutine may use it.
type Jobs struct {
	// ended is called as each job ends, with its error unless it was cancelled.
	ended func(error)
	all   sync.WaitGroup
	// copies is by generation.
	copies map[int64]*job
}

type job struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// NewJobs takes a function that any goroutine may call, with nil or with the failure that is to end the term.
func NewJobs(ended func(error)) *Jobs { return &Jobs{ended: ended, copies: map[int64]*job{}} }

func (j *Jobs) start(ctx context.Context, work func(context.Context) error) *job {
	ctx, cancel := context.WithCancel(ctx)
	started := &job{cancel: cancel, done: make(chan struct{})}
	j.all.Go(func() {
		defer cancel()
		// A failure ends the term before the job is seen to be over, or another could follow a step that may yet land.
		if err := work(ctx); err != nil && ctx.Err() == nil {
			j.ended(err)
		}
		close(started.done)
		j.ended(nil)
	})
	return started
}

func (j *job) running() bool {
	if j == nil {
		return false
	}
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// Copying reports whether a copy is running.
func (j *Jobs) Copying() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(j.copies)), (*job).running)
}

// StopCopies leaves their pins in place, as the next term will go on with them.
func (j *Jobs) StopCopies() {
	for _, copying := range j.copies {
		copying.cancel()
	}
}

// Wait returns once every job has ended.
func (j *Jobs) Wait() { j.all.Wait() }
