package sync

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/health"
	"github.com/driftless-sync/driftless/sync/internal/lane"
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
	// Models has an entry for each embedder.
	Models []ModelCounters
}

// LaneActivity is one lane of this process.
type LaneActivity struct {
	LaneStatus
	Counters
}

// Counters count what this process has done in one lane since it started.
type Counters struct {
	// Events counts change events, and UnknownEvents those of them that were skipped for their unknown type.
	Events, UnknownEvents int64
	// Upserts and Deletes count applied writes, Superseded those that met a higher version, and Deferred those that the
	// sink asked to have sent again.
	Upserts, Deletes, Superseded, Deferred int64
	// Skipped counts the updates that called for no write, as they changed only fields which a mapping does not use.
	Skipped int64
	// Copied counts documents written by snapshots.
	Copied int64
	// DeadLetters counts letters recorded, and Restarts the terms that a failure ended.
	DeadLetters, Restarts int64
	// Snapshots counts the generations started, by cause.
	Snapshots map[string]int64
}

func countersOf(m *health.Monitor) Counters {
	return Counters{
		Events: m.Events.Load(), UnknownEvents: m.UnknownEvents.Load(), Upserts: m.Upserts.Load(), Deletes: m.Deletes.Load(),
		Superseded: m.Superseded.Load(), Deferred: m.Deferred.Load(), Skipped: m.Skipped.Load(), Copied: m.Copied.Load(),
		DeadLetters: m.DeadLetters.Load(), Restarts: m.Restarts.Load(), Snapshots: m.Snapshots(),
	}
}

// Activity reports on the calls of this Service that are under way.
func (s *Service) Activity() Activity {
	activity := Activity{Models: s.modelCounters()}
	all := catalogs{}
	var views []laneView
	var entries []TargetStatus
	for _, b := range s.runningBids() {
		leading, problem := b.Leading.Load(), b.Monitor.Problem().Text
		if b.OneShot && !leading {
			continue
		}
		activity.Leading = activity.Leading || leading
		activity.Standby = activity.Standby || !leading && problem == "" && b.Admitted.Load()
		if problem != "" {
			activity.Problem = problem
		}
		if leading {
			entries = append(entries, b.liveEntries(bson.Timestamp{})...)
		}
		for _, l := range b.lanes {
			view := laneView{sink: l.Name(), partition: b.Partition.Index}
			if leading {
				view = liveView(l, b.Partition.Index)
			}
			if view.catalog != nil {
				all[l.Name()], views = view.catalog, append(views, view)
			}
			activity.Lanes = append(activity.Lanes, LaneActivity{view.status(bson.Timestamp{}), countersOf(l.Monitor())})
		}
	}
	if activity.Leading {
		activity.Targets = append(s.targetStatuses(all, views, bson.Timestamp{}), entries...)
	}
	return activity
}

// Probe asks every sink what a term of the partition would ask it first, and returns the failures by sink. It shows
// that a sink can be reached and lets this process in, but not that it would take writes. It changes nothing.
func (s *Service) Probe(ctx context.Context, partition int) map[string]error {
	lanes := s.configured()
	errs, failures := make([]error, len(lanes)), map[string]error{}
	var probes sync.WaitGroup
	for i, l := range lanes {
		probes.Go(func() { _, errs[i] = l.Sink.Survey(ctx, partition) })
	}
	probes.Wait()
	for i, err := range errs {
		if err != nil {
			failures[lanes[i].Name] = err
		}
	}
	return failures
}

// laneView is a lane as the state or this process's memory has it.
type laneView struct {
	sink      string
	partition int
	state.Checkpoint
	state.Problems
	// lag is that of the position, as of until.
	lag   *float64
	until time.Time
	// catalog is set for a lane of this process that has had a term.
	catalog *state.Catalog
}

// ledLane returns a lane that this process leads, whose catalog is nil if there is none or it has had no term.
func (s *Service) ledLane(sink string, partition int) laneView {
	if l := s.leadingLane(sink, partition); l != nil {
		return liveView(l, partition)
	}
	return laneView{}
}

func (s *Service) leadingLane(sink string, partition int) *lane.Lane {
	for _, b := range s.runningBids() {
		if i := slices.Index(b.Bid.Sinks, sink); i >= 0 && b.Partition.Index == partition && b.Leading.Load() {
			return b.lanes[i]
		}
	}
	return nil
}

func liveView(l *lane.Lane, partition int) laneView {
	view := laneView{sink: l.Name(), partition: partition, Problems: l.Monitor().Problems(), until: time.Now()}
	view.Checkpoint, view.catalog = l.Latest()
	if currentAt := view.Position.CurrentAt; !currentAt.IsZero() {
		view.lag = seconds(time.Since(currentAt))
	} else if !view.Problem.Since.IsZero() {
		view.lag = seconds(time.Since(view.Problem.Since))
	}
	return view
}

func storedView(stored []state.Lane, sink string, partition int, leases state.Leases) laneView {
	i := slices.IndexFunc(stored, func(l state.Lane) bool { return l.Sink == sink && l.Partition == partition })
	if i < 0 {
		return laneView{sink: sink, partition: partition}
	}
	return viewOfLane(stored[i], leases.Led(partition))
}

func viewOfLane(stored state.Lane, running bool) laneView {
	view, checkpoint := laneView{sink: stored.Sink, partition: stored.Partition}, stored.Next
	if view.Checkpoint = checkpoint; running {
		view.Problems = stored.Problems
	}
	// A healthy lane saves only now and then while it is idle, which is no lag.
	view.until = time.Now()
	recent := view.until.Sub(checkpoint.SavedAt) < lane.MaxCheckpointAge
	if running && view.Problem.Text == "" && recent {
		view.until = checkpoint.SavedAt
	}
	if !view.Position.CurrentAt.IsZero() {
		view.lag = seconds(view.until.Sub(view.Position.CurrentAt))
	}
	return view
}

func (v laneView) status(oldestOplogEntry bson.Timestamp) LaneStatus {
	return LaneStatus{
		Sink: v.sink, Partition: v.partition, LagSeconds: v.lag, Problem: v.Problem.Text, ProblemSince: v.Problem.Since.UTC(),
		OplogHeadroomSeconds: headroom(v.Position.Time, oldestOplogEntry),
	}
}

func headroom(position, oldestOplogEntry bson.Timestamp) *float64 {
	if position.IsZero() || oldestOplogEntry.IsZero() {
		return nil
	}
	return seconds(time.Duration(int64(position.T)-int64(oldestOplogEntry.T)) * time.Second)
}

func seconds(d time.Duration) *float64 { return new(float64(max(d, 0).Milliseconds()) / 1000) }
