package apply

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

const (
	// maxRest is the longest that the tail leaves an index alone which has taken nothing.
	maxRest = 5 * time.Second
	// Deferrals are a problem once they have gone on for deferralGrace, and until none has come for deferralsForgotten.
	deferralGrace      = 2 * time.Second
	deferralsForgotten = 30 * time.Second
)

// ErrDeferred means that the sink has not taken all of some work, which must be repeated later. The term goes on.
var ErrDeferred = errors.New("the sink has put off writes")

// Missed is what one call has left undone. It is safe for concurrent use.
type Missed struct {
	mu sync.Mutex
	// indexes has an entry for each that did not take a write, which is true if that was a delete. A sink without
	// indexes has the one named "".
	indexes map[string]bool
	// vain, if set, counts for each index the requests of which it took no upsert.
	vain map[string]int
	// parents says that changed joined documents have more parents than fit a page, and that those were not written.
	parents bool
}

func (m *Missed) add(index string, isDelete bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.indexes == nil {
		m.indexes = map[string]bool{}
	}
	m.indexes[index] = m.indexes[index] || isDelete
}

func (m *Missed) addVain(index string) {
	if m.vain != nil {
		m.vain[index]++
	}
}

// Jobs returns those that make up for what was missed of some events. since is the time of the first on this process's
// clock. The call must have returned.
func (m *Missed) Jobs(generation int64, events []changestream.Event, since time.Time) (jobs []state.Job) {
	job := state.Job{Generation: generation, From: events[0].Time, Until: events[len(events)-1].Time, Since: since}
	if job.Kind = state.Join; m.parents {
		jobs = append(jobs, job)
	}
	for _, job.Index = range slices.Sorted(maps.Keys(m.indexes)) {
		job.Kind = state.CatchUp
		jobs = append(jobs, job)
	}
	return jobs
}

func (m *Missed) has(index string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found := m.indexes[index]
	return found
}

func (m *Missed) hasDelete() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, isDelete := range m.indexes {
		if isDelete {
			return true
		}
	}
	return false
}

func (m *Missed) err() error {
	if len(m.indexes) > 0 {
		return ErrDeferred
	}
	return nil
}

// refusals is what a generation knows of the indexes that take no writes. It spares them, and the other mappings, tries
// that are sure to fail. A wrong entry costs time only, since a write that is not tried is missed like a deferred one.
type refusals struct {
	mu sync.Mutex
	// blocked holds the reasons from the last check of the sink.
	blocked map[string]string
	// deferring holds the indexes that did not take all of their last request.
	deferring map[string]*deferring
	// reason is that of the last deferral, at last. since is the first one after the last page that went through.
	reason      string
	since, last time.Time
}

type deferring struct {
	rests    *retry.Backoff
	restEnds time.Time
}

// SetBlocked takes the reasons, by index, for which a check says that writes would be refused.
func (g *Generation) SetBlocked(reasons map[string]string) {
	g.refusals.mu.Lock()
	defer g.refusals.mu.Unlock()
	g.refusals.blocked = reasons
}

// Blocked reports whether a check has said that an index would refuse writes.
func (g *Generation) Blocked(index string) bool {
	g.refusals.mu.Lock()
	defer g.refusals.mu.Unlock()
	return g.refusals.blocked[index] != ""
}

// Problem says why the sink takes no writes for the generation, or is empty.
func (g *Generation) Problem() string {
	r := &g.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case len(r.blocked) > 0:
		return r.blocked[slices.Min(slices.Collect(maps.Keys(r.blocked)))]
	case time.Since(r.since) > deferralGrace && time.Since(r.last) < deferralsForgotten:
		return r.reason
	}
	return ""
}

// NoteDeferral records why work that has to be repeated did not get through.
func (g *Generation) NoteDeferral(reason string) {
	r := &g.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.last) > deferralsForgotten {
		r.since = time.Now()
	}
	r.reason, r.last = reason, time.Now()
}

// NoteSuccess ends the problem. The writes of the tail or of a replay do not: they say nothing of those that wait.
func (g *Generation) NoteSuccess() {
	g.refusals.mu.Lock()
	defer g.refusals.mu.Unlock()
	g.refusals.last = time.Time{}
}

// worthTrying reports whether to send a write. Deletes are spared only a block, since they may make room.
func (r *refusals) worthTrying(index string, isDelete, inTail bool) bool {
	d := r.deferring[index]
	return r.blocked[index] == "" && (isDelete || !inTail || d == nil || time.Now().After(d.restEnds))
}

// noteUpserts takes in whether an index took some and missed some of the upserts that it was sent.
func (r *refusals) noteUpserts(index string, took, missed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !missed {
		delete(r.deferring, index)
		return
	}
	if r.deferring == nil {
		r.deferring = map[string]*deferring{}
	}
	if took || r.deferring[index] == nil {
		r.deferring[index] = &deferring{rests: retry.NewBackoff(maxRest)}
	}
	if d := r.deferring[index]; !took {
		d.restEnds = time.Now().Add(d.rests.Next())
	}
}

func (r *refusals) isDeferringWrite(w sinks.Write) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deferring[w.Location.Index] != nil
}
