package sync

import (
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

// logInterval is the least time between two log lines about the same trouble.
const logInterval = 30 * time.Second

// Counters count what this process has done in one lane since it started.
type Counters struct {
	// Events counts change events, and UnknownEvents those of them that were skipped for their unknown type.
	Events, UnknownEvents int64
	// Upserts and Deletes count applied writes, Superseded those that met a higher version, and Deferred those that the
	// sink asked to have sent again.
	Upserts, Deletes, Superseded, Deferred int64
	// Copied counts documents written by snapshots.
	Copied int64
	// DeadLetters counts letters recorded, and Restarts the terms that a failure ended.
	DeadLetters, Restarts int64
	// Snapshots counts the generations started, by cause.
	Snapshots map[string]int64
}

// monitor counts what a lane or a lease does and keeps its current problem, which it logs without flooding.
type monitor struct {
	log *slog.Logger

	events, unknownEvents, upserts, deletes, superseded, deferred, copied, letters, restarts atomic.Int64

	letterLog rate.Sometimes

	mu        sync.Mutex
	snapshots map[string]int64
	problem   state.Problem
	// announced is whether the problem was logged, and loggedAt when any last was.
	announced bool
	loggedAt  time.Time
	// blocked holds the outboxes of which the sink takes nothing. The problem stays while there is one.
	blocked map[*outbox]bool
	// unwell is whether the sink failed its last check, which keeps the problem too.
	unwell bool
}

func newMonitor(log *slog.Logger) *monitor {
	return &monitor{
		log: log, letterLog: rate.Sometimes{First: 3, Interval: logInterval},
		snapshots: map[string]int64{}, blocked: map[*outbox]bool{},
	}
}

func (m *monitor) wrote(writes []sinks.Write, results []sinks.Result) {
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
	m.upserts.Add(upserts)
	m.deletes.Add(deletes)
	m.superseded.Add(superseded)
	m.deferred.Add(deferred)
}

func (m *monitor) lettered(name string, letters []state.Letter) {
	total := m.letters.Add(int64(len(letters)))
	m.letterLog.Do(func() {
		m.log.Warn("documents became dead letters; see `driftless dead-letters list`",
			"mapping", name, "key", letters[0].Key, "reason", letters[0].Reason, "total", total)
	})
}

func (m *monitor) startedSnapshot(cause string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.snapshots[cause]++
}

// failing records a problem, which dates from the first failure since all was last well.
func (m *monitor) failing(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problem.Text = explain(err).Error()
	if m.problem.Since.IsZero() {
		m.problem.Since = state.Now()
	}
	quiet := logInterval
	if !m.announced {
		quiet = maxBackoff
	}
	if time.Since(m.loggedAt) >= quiet {
		m.announced, m.loggedAt = true, time.Now()
		m.log.Warn("retrying", "error", m.problem.Text, "for", time.Since(m.problem.Since).Round(time.Second))
	}
}

func (m *monitor) recovered() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.blocked) > 0 || m.unwell {
		return
	}
	if m.announced {
		m.log.Info("recovered", "after", time.Since(m.problem.Since).Round(time.Millisecond))
	}
	m.problem, m.announced = state.Problem{}, false
}

// moved dates a problem from now, as the lane has got somewhere in spite of it.
func (m *monitor) moved() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.problem.Since.IsZero() {
		m.problem.Since = state.Now()
	}
}

func (m *monitor) checked(err error) {
	m.mu.Lock()
	m.unwell = err != nil
	m.mu.Unlock()
	if err != nil {
		m.failing(err)
	}
}

func (m *monitor) stuck(o *outbox, err error) {
	m.mu.Lock()
	m.blocked[o] = true
	m.mu.Unlock()
	m.failing(err)
}

func (m *monitor) unstuck(o *outbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.blocked, o)
}

func (m *monitor) currentProblem() state.Problem {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.problem
}

func (m *monitor) counters() Counters {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Counters{
		Events: m.events.Load(), UnknownEvents: m.unknownEvents.Load(),
		Upserts: m.upserts.Load(), Deletes: m.deletes.Load(),
		Superseded: m.superseded.Load(), Deferred: m.deferred.Load(), Copied: m.copied.Load(),
		DeadLetters: m.letters.Load(), Restarts: m.restarts.Load(), Snapshots: maps.Clone(m.snapshots),
	}
}
