package sync

import (
	"context"
	"errors"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

// errAbandoned cancels the copy of a generation that will never be published.
var errAbandoned = errors.New("the generation was abandoned")

// jobs is the work that runs beside the tail. Only the tail's goroutine uses it.
type jobs struct {
	// copies is by generation.
	copies map[int64]*job
	// steps is by owner. A step is never cancelled and an owner has one at a time, so that the sink sees its
	// generations created, published and swept in order.
	steps map[string]*job
	// confirmed holds the serving generations whose publishing was repeated in this term.
	confirmed map[int64]bool
	// heldUntil says when to try the step of a held generation again.
	heldUntil map[int64]time.Time
}

type job struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
}

func newJobs() jobs {
	return jobs{
		copies: map[int64]*job{}, steps: map[string]*job{},
		confirmed: map[int64]bool{}, heldUntil: map[int64]time.Time{},
	}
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

// spawn runs work beside the tail. Its failure ends the term.
func (t *term) spawn(ctx context.Context, work func(context.Context) error) *job {
	ctx, cancel := context.WithCancelCause(ctx)
	j := &job{cancel: cancel, done: make(chan struct{})}
	t.background.Go(func() {
		defer t.wake()
		defer close(j.done)
		defer cancel(nil)
		if err := work(ctx); err != nil && ctx.Err() == nil {
			t.fail(err)
		}
	})
	return j
}

// startJobs starts the copies and, in partition 0, the steps that the catalog calls for.
func (t *term) startJobs(ctx context.Context) {
	t.jobs.abandonCopies(func(number int64) bool { return t.replica(number).record.Load().Gap != nil })
	for _, r := range *t.replicas.Load() {
		number, record := r.generation.Number, r.record.Load()
		if record.Stage == state.Copying && record.Gap == nil && !record.HasPart(t.partition) &&
			t.jobs.copies[number] == nil && !t.reviewOf(r.generation.Owner).suspects(number) {
			t.jobs.copies[number] = t.spawn(ctx, func(ctx context.Context) error { return t.runCopy(ctx, r) })
		}
	}
	if t.partition != 0 {
		return
	}
	for _, target := range t.attached.Targets {
		// A step that has just ended may have changed the catalog, and the tail must act on that first.
		if target.Left || t.jobs.steps[target.Owner].running() || t.attached != t.catalog.Load() {
			continue
		}
		if step := t.nextStep(&target); step != nil {
			t.jobs.steps[target.Owner] = t.spawn(ctx, step)
		}
	}
}

func (j *jobs) copying() bool {
	for _, copying := range j.copies {
		if copying.running() {
			return true
		}
	}
	return false
}

// abandonCopies stops the chosen copies for good, and waits for them.
func (j *jobs) abandonCopies(chosen func(generation int64) bool) {
	for number, copying := range j.copies {
		if chosen(number) {
			copying.cancel(errAbandoned)
			<-copying.done
			delete(j.copies, number)
		}
	}
}

// stopCopies leaves their pins in place, as the next term will go on with them.
func (j *jobs) stopCopies() {
	for _, copying := range j.copies {
		copying.cancel(context.Canceled)
	}
}
