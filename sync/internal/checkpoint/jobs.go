package checkpoint

import (
	"slices"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
)

type job struct {
	state.Job
	// taken is set while it is being worked on. What is added meanwhile is a job of its own.
	taken bool
}

// AddJob comes before the position passes the job's events. It joins a waiting job of the same kind and subject, so
// their number does not grow with time.
func (p *Progress) AddJob(added state.Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addJob(added)
}

func (p *Progress) addJob(added state.Job) {
	p.unsaved = true
	for _, j := range p.jobs {
		switch same := j.Generation == added.Generation && j.Kind == added.Kind && j.Index == added.Index &&
			j.IndexID == added.IndexID && j.Collection == added.Collection; {
		case same && added.Kind == state.Refill: // it has no events, so there is nothing new about it
			return
		case same && !j.taken:
			if added.From.Before(j.From) {
				j.From, j.Since = added.From, added.Since
			}
			j.Until, j.Next, j.Done = clustertime.Later(j.Until, added.Until), state.Place{}, 0
			return
		}
	}
	p.jobs = append(p.jobs, &job{Job: added})
	select {
	case p.JobAdded <- struct{}{}:
	default:
	}
}

// Jobs returns all, also those that are being worked on.
func (p *Progress) Jobs() []state.Job {
	p.mu.Lock()
	defer p.mu.Unlock()
	return valuesOf(p.jobs)
}

func valuesOf(jobs []*job) (all []state.Job) {
	for _, j := range jobs {
		all = append(all, j.Job)
	}
	return all
}

// DropJobs forgets the selected ones, unless they are being worked on.
func (p *Progress) DropJobs(selected func(state.Job) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := len(p.jobs)
	if p.jobs = slices.DeleteFunc(p.jobs, func(j *job) bool { return !j.taken && selected(j.Job) }); len(p.jobs) < before {
		p.unsaved = true
		p.announce()
	}
}

// Work is some jobs of one generation that are done together. They stay in the checkpoint until Finish.
type Work struct {
	progress *Progress
	jobs     []*job
}

// TakeJobs returns the selected ones among those that wait, or nil.
func (p *Progress) TakeJobs(selected func(state.Job) bool) *Work {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := &Work{progress: p}
	for _, j := range p.jobs {
		if !j.taken && selected(j.Job) {
			j.taken, w.jobs = true, append(w.jobs, j)
		}
	}
	if len(w.jobs) == 0 {
		return nil
	}
	return w
}

// Jobs returns them as they are now. Only the goroutine that does the work may call it.
func (w *Work) Jobs() []state.Job { return valuesOf(w.jobs) }

// Update records how far each job has come, once the writes for that are acknowledged.
func (w *Work) Update(change func(*state.Job)) {
	p := w.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, j := range w.jobs {
		change(&j.Job)
	}
	p.unsaved = true
	p.announce()
}

// Finish removes the jobs. After it, Return does nothing.
func (w *Work) Finish() { w.release(false) }

// Return has the jobs wait again.
func (w *Work) Return() { w.release(true) }

func (w *Work) release(again bool) {
	p := w.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	p.jobs = slices.DeleteFunc(p.jobs, func(j *job) bool { return slices.Contains(w.jobs, j) })
	for _, j := range w.jobs {
		if p.unsaved = true; again {
			p.addJob(j.Job)
		}
	}
	w.jobs = nil
	p.announce()
}
