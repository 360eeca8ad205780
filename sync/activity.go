package sync

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// Activity is what this process is doing. Unlike Status it comes from memory, so it is there while servers are down.
type Activity struct {
	// Leading says that the process holds a lease, and Standby that it is in touch with the state and waits for one.
	Leading, Standby bool
	// Problem says why it can do neither.
	Problem string
	// Lanes has the lanes that the process leads or would lead. Lag is known only while it leads.
	Lanes []LaneActivity
	// Targets is empty unless the process leads. Dead letters are not counted in it.
	Targets []TargetStatus
}

// LaneActivity is one lane of this process.
type LaneActivity struct {
	LaneStatus
	Counters
}

// Activity reports on the calls of this Service that are under way.
func (s *Service) Activity() Activity {
	var activity Activity
	s.mu.Lock()
	candidates := slices.Clone(s.candidates)
	s.mu.Unlock()
	all := catalogs{}
	var views []laneView
	for _, c := range candidates {
		leading, problem := c.leading.Load(), c.monitor.currentProblem().Text
		if c.role.transient && !leading {
			continue
		}
		activity.Leading = activity.Leading || leading
		activity.Standby = activity.Standby || !leading && problem == "" && c.reached.Load()
		if problem != "" {
			activity.Problem = problem
		}
		for _, l := range c.lanes {
			view := laneView{sink: l.Name, partition: l.candidate.partition}
			if leading {
				view = l.view()
			}
			if view.catalog != nil {
				all[l.Name], views = view.catalog, append(views, view)
			}
			activity.Lanes = append(activity.Lanes, LaneActivity{view.status(bson.Timestamp{}), l.monitor.counters()})
		}
	}
	if activity.Leading {
		activity.Targets = s.targetStatuses(all, views)
	}
	return activity
}

// laneView is a lane as the state or this process's memory has it.
type laneView struct {
	sink      string
	partition int
	position  state.Position
	copies    []state.Copy
	problem   state.Problem
	lag       *float64
	// catalog is set for a lane of this process that has had a term.
	catalog *state.Catalog
}

func (v laneView) sameLane(other laneView) bool {
	return v.sink == other.sink && v.partition == other.partition
}

func (s *Service) liveLanes() (views []laneView) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.candidates {
		for _, l := range c.lanes {
			if c.leading.Load() {
				views = append(views, l.view())
			}
		}
	}
	return views
}

func (l *lane) view() laneView {
	view := laneView{sink: l.Name, partition: l.candidate.partition, problem: l.monitor.currentProblem()}
	currentAt := view.problem.Since
	if t := l.latest.Load(); t != nil {
		view.position, view.copies, view.catalog = t.progress.position(), t.progress.allCopies(), t.catalog.Load()
		if !view.position.CurrentAt.IsZero() {
			currentAt = view.position.CurrentAt
		}
	}
	if !currentAt.IsZero() {
		view.lag = seconds(time.Since(currentAt))
	}
	return view
}

func storedView(stored []state.Lane, sink string, partition int, leases state.Leases) laneView {
	view := laneView{sink: sink, partition: partition}
	i := slices.IndexFunc(stored, func(l state.Lane) bool { return l.Sink == sink && l.Partition == partition })
	if i < 0 {
		return view
	}
	checkpoint, running := stored[i].Next, leases.Led(partition)
	view.position, view.copies = checkpoint.Position, checkpoint.Copies
	if running {
		view.problem = stored[i].Problem
	}
	// A healthy lane saves only now and then while it is idle, which is no lag.
	until := time.Now()
	recent := until.Sub(checkpoint.SavedAt) < idleCheckpointInterval+2*busyCheckpointInterval
	if running && view.problem.Text == "" && recent {
		until = checkpoint.SavedAt
	}
	if !view.position.CurrentAt.IsZero() {
		view.lag = seconds(until.Sub(view.position.CurrentAt))
	}
	return view
}

func (v laneView) status(oldestOplogEntry bson.Timestamp) LaneStatus {
	status := LaneStatus{
		Sink: v.sink, Partition: v.partition, LagSeconds: v.lag,
		Problem: v.problem.Text, ProblemSince: v.problem.Since.UTC(),
	}
	if !oldestOplogEntry.IsZero() && !v.position.Time.IsZero() {
		status.OplogHeadroomSeconds = seconds(time.Duration(int64(v.position.Time.T)-int64(oldestOplogEntry.T)) * time.Second)
	}
	return status
}

func seconds(d time.Duration) *float64 { return new(float64(max(d, 0).Milliseconds()) / 1000) }
