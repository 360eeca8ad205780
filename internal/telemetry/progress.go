package telemetry

import (
	"fmt"
	"log/slog"
	"slices"
	gosync "sync"
	"time"

	"github.com/driftless-sync/driftless/sync"
)

const (
	// ProgressLogPause is the time between two log lines about the same task.
	ProgressLogPause = 10 * time.Second
	// rateWindow is how far back a rate looks.
	rateWindow = 15 * time.Second
)

// Task is a long job on one target. Kind is "snapshot" or "verify".
type Task struct {
	Kind, Mapping, Sink string
}

// Reading is how far a task has come.
type Reading struct {
	Task
	Done, Total int64
	// Rate is in documents per second, and 0 while the task stands still or has only just begun.
	Rate float64
}

// Left spells the time that the task still needs at its present rate.
func (r Reading) Left() string {
	if r.Rate <= 0 || r.Total <= 0 {
		return "?"
	}
	return Seconds(float64(max(0, r.Total-r.Done)) / r.Rate)
}

// Tracker turns counts into rates. The zero value is ready, and is safe for concurrent use.
type Tracker struct {
	mu    gosync.Mutex
	tasks []*tracked
}

type tracked struct {
	Reading
	// marks holds earlier counts, oldest first. Only the first can be older than rateWindow.
	marks    []mark
	loggedAt time.Time
}

type mark struct {
	at   time.Time
	done int64
}

// Snapshots replaces the snapshots that are tracked by those under way in targets.
func (t *Tracker) Snapshots(targets []sync.TargetStatus) {
	t.mu.Lock()
	defer t.mu.Unlock()
	running := map[Task]bool{}
	for _, target := range targets {
		if p := target.Progress; p != nil {
			task := Task{"snapshot", target.Mapping, target.Sink}
			running[task] = true
			t.set(task, p.Done, p.Total)
		}
	}
	t.tasks = slices.DeleteFunc(t.tasks, func(e *tracked) bool { return e.Kind == "snapshot" && !running[e.Task] })
}

// Verifying is a sync.VerifyOptions.Progress. Targets are verified in turn, so each replaces the one before.
func (t *Tracker) Verifying(mapping, sink string, done, total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	task := Task{"verify", mapping, sink}
	t.tasks = slices.DeleteFunc(t.tasks, func(e *tracked) bool { return e.Kind == task.Kind && e.Task != task })
	t.set(task, done, total)
}

func (t *Tracker) set(task Task, done, total int64) {
	now := time.Now()
	i := slices.IndexFunc(t.tasks, func(e *tracked) bool { return e.Task == task })
	if i < 0 {
		i, t.tasks = len(t.tasks), append(t.tasks, &tracked{Reading: Reading{Task: task}, loggedAt: now})
	}
	e := t.tasks[i]
	if done < e.Done { // it has started again
		e.marks = nil
	}
	e.Done, e.Total = done, total
	if len(e.marks) == 0 || now.Sub(e.marks[len(e.marks)-1].at) >= time.Second {
		e.marks = append(e.marks, mark{now, done})
	}
	for len(e.marks) > 1 && now.Sub(e.marks[1].at) >= rateWindow {
		e.marks = e.marks[1:]
	}
}

func (e *tracked) reading() Reading {
	reading := e.Reading
	if elapsed := time.Since(e.marks[0].at); elapsed >= time.Second {
		reading.Rate = float64(e.Done-e.marks[0].done) / elapsed.Seconds()
	}
	return reading
}

// Readings lists the tasks in the order in which they began.
func (t *Tracker) Readings() (readings []Reading) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.tasks {
		readings = append(readings, e.reading())
	}
	return readings
}

// Log writes a line for each task that has gone for pause without one, so a short task gets none.
func (t *Tracker) Log(log *slog.Logger, pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.tasks {
		if time.Since(e.loggedAt) < pause {
			continue
		}
		e.loggedAt = time.Now()
		r := e.reading()
		log.Info(r.Kind+" progress", "sink", r.Sink, "mapping", r.Mapping, "percent", Percent(r.Done, r.Total),
			"done", r.Done, "total", r.Total, "per_second", int64(r.Rate), "left", r.Left())
	}
}

// Seconds spells a time span with its two largest units, as in 0.4s, 12s, 3m05s, 2h10m and 4d03h.
func Seconds(seconds float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch n := int64(seconds); {
	case seconds < 9.95:
		return fmt.Sprintf("%.1fs", seconds)
	case n < minute:
		return fmt.Sprintf("%ds", max(n, 10))
	case n < hour:
		return fmt.Sprintf("%dm%02ds", n/minute, n%minute)
	case n < day:
		return fmt.Sprintf("%dh%02dm", n/hour, n%hour/minute)
	default:
		return fmt.Sprintf("%dd%02dh", n/day, n%day/hour)
	}
}

// Percent allows for a total that is an estimate, and may be too low or not known yet.
func Percent(done, total int64) int64 {
	if total <= 0 {
		return 0
	}
	return min(100, 100*done/total)
}
