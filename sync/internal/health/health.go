// Package health counts what a lane does, and keeps its current problem for status, /readyz and the log. Nothing that
// is written to a sink depends on it.
package health

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// LogInterval is the least time between two log lines about the same trouble.
const LogInterval = 30 * time.Second

// Monitor watches over one lane, lease or command. It is safe for concurrent use.
type Monitor struct {
	Log *slog.Logger
	// These are the fields of sync.Counters.
	Events, UnknownEvents, Upserts, Deletes, Superseded, Deferred, Skipped, Copied, DeadLetters, Restarts atomic.Int64

	letterLog rate.Sometimes

	mu        sync.Mutex
	snapshots map[string]int64
	problem   state.Problem
	// announced is whether the problem was logged, and loggedAt when any last was.
	announced bool
	loggedAt  time.Time
	// blockers counts those that are set.
	blockers int
	// stuck holds the generations that have a problem of their own.
	stuck []state.Stuck
	// saved is what the state has, or nil if that is unknown.
	saved atomic.Pointer[state.Problems]
}

// NewMonitor starts with no problem.
func NewMonitor(log *slog.Logger) *Monitor {
	return &Monitor{Log: log, letterLog: rate.Sometimes{First: 3, Interval: LogInterval}, snapshots: map[string]int64{}}
}

// CountWrites counts the results of one call of a sink.
func (m *Monitor) CountWrites(writes []sinks.Write, results []sinks.Result) {
	var upserts, deletes, superseded, deferred int64
	for i, result := range results {
		switch {
		case result.Outcome == sinks.Superseded:
			superseded++
		case result.Outcome == sinks.Deferred:
			deferred++
		case result.Outcome == sinks.Refused:
		case writes[i].Version.IsDelete():
			deletes++
		default:
			upserts++
		}
	}
	m.Upserts.Add(upserts)
	m.Deletes.Add(deletes)
	m.Superseded.Add(superseded)
	m.Deferred.Add(deferred)
}

// CountLetters counts a mapping's new dead letters, and logs a few of them.
func (m *Monitor) CountLetters(name string, letters []state.Letter) {
	total := m.DeadLetters.Add(int64(len(letters)))
	m.letterLog.Do(func() {
		m.Log.Warn("documents became dead letters; see `driftless dead-letters list`",
			"mapping", name, "key", letters[0].Key, "reason", letters[0].Reason, "total", total)
	})
}

// CountSnapshot counts a generation that was started.
func (m *Monitor) CountSnapshot(cause string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.snapshots[cause]++
}

// Snapshots returns the number of generations started, by cause.
func (m *Monitor) Snapshots() map[string]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.snapshots)
}

// Failing records a problem, which dates from the first failure since all was last well.
func (m *Monitor) Failing(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problem.Text = failure.WithAdvice(err).Error()
	if m.problem.Since.IsZero() {
		m.problem.Since = state.Now()
	}
	quiet := LogInterval
	if !m.announced {
		quiet = failure.MaxBackoff
	}
	if time.Since(m.loggedAt) >= quiet {
		m.announced, m.loggedAt = true, time.Now()
		m.Log.Warn("retrying", "error", m.problem.Text, "for", time.Since(m.problem.Since).Round(time.Second))
	}
}

// Recovered ends the problem, unless a Blocker is set.
func (m *Monitor) Recovered() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blockers > 0 {
		return
	}
	if m.announced {
		m.Log.Info("recovered", "after", time.Since(m.problem.Since).Round(time.Millisecond))
	}
	m.problem, m.announced = state.Problem{}, false
}

// Progressed dates the problem from now, so that a command does not give up on a lane that fails but gets on.
func (m *Monitor) Progressed() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.problem.Since.IsZero() {
		m.problem.Since = state.Now()
	}
}

// Problem returns the current one, or zero.
func (m *Monitor) Problem() state.Problem { return m.Problems().Problem }

// SetStuck replaces the problems of single generations. One that lasts keeps its date, also from term to term.
func (m *Monitor) SetStuck(stuck []state.Stuck) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ended := map[int64]state.Stuck{}
	for _, was := range m.stuck {
		ended[was.Generation] = was
	}
	for i, s := range stuck {
		if was, lasts := ended[s.Generation]; lasts {
			stuck[i].Problem.Since = was.Problem.Since
			delete(ended, s.Generation)
		} else {
			stuck[i].Problem.Since = state.Now()
			m.Log.Warn("retrying for one mapping, while the others go on",
				"mapping", s.Mapping, "generation", s.Generation, "error", s.Problem.Text)
		}
	}
	for _, was := range ended {
		m.Log.Info("recovered", "mapping", was.Mapping, "after", time.Since(was.Problem.Since).Round(time.Millisecond))
	}
	m.stuck = stuck
}

// Problems returns the lane's own, and those of its generations.
func (m *Monitor) Problems() state.Problems {
	m.mu.Lock()
	defer m.mu.Unlock()
	return state.Problems{Problem: m.problem, Stuck: m.stuck}
}

// Blocker is one cause that keeps the problem from ending while other work goes well, such as a failing check.
type Blocker struct {
	Monitor *Monitor
	set     bool
}

// Set records the cause, or with nil that it has passed.
func (b *Blocker) Set(err error) {
	b.Monitor.mu.Lock()
	if b.set {
		b.Monitor.blockers--
	}
	if b.set = err != nil; b.set {
		b.Monitor.blockers++
	}
	b.Monitor.mu.Unlock()
	if err != nil {
		b.Monitor.Failing(err)
	}
}

// Store is where other processes see a lane's problem.
type Store interface {
	SaveProblems(ctx context.Context, sink string, problems state.Problems) error
}

// Save stores the problems if they have changed. That is only a report, so a failure is left for next time.
func (m *Monitor) Save(ctx context.Context, store Store, sink string) {
	problems := m.Problems()
	saved := m.saved.Load()
	if saved != nil && saved.Problem == problems.Problem && slices.Equal(saved.Stuck, problems.Stuck) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if m.saved.Store(nil); store.SaveProblems(ctx, sink, problems) == nil {
		m.saved.Store(&problems)
	}
}

// ForgetSaved is for when another leader may have stored a problem meanwhile.
func (m *Monitor) ForgetSaved() { m.saved.Store(nil) }
