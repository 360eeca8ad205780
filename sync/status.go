package sync

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Status is the state of a deployment.
type Status struct {
	Name string `json:"name"`
	// Stuck says that some lane has a Problem.
	Stuck      bool              `json:"stuck"`
	Partitions []PartitionStatus `json:"partitions"`
	Lanes      []LaneStatus      `json:"lanes"`
	Targets    []TargetStatus    `json:"targets"`
	// RecentDeadLetters holds a few of the newest.
	RecentDeadLetters []DeadLetter `json:"recent_dead_letters"`
}

// PartitionStatus says who runs a partition.
type PartitionStatus struct {
	Partition int `json:"partition"`
	// Leader is the host and process id of the leader, or empty if nobody runs the partition.
	Leader string `json:"leader"`
}

// LaneStatus is how far one partition has come in one sink.
type LaneStatus struct {
	Sink      string `json:"sink"`
	Partition int    `json:"partition"`
	// LagSeconds is how far the sink is behind the source. It is nil before the lane's first position.
	LagSeconds *float64 `json:"lag_seconds"`
	// OplogHeadroomSeconds is how much oplog lies before the lane's position: at zero, history is lost. It is nil
	// without the right to read the oplog, and on a sharded cluster.
	OplogHeadroomSeconds *float64 `json:"oplog_headroom_seconds"`
	// Problem says what keeps the lane from working, and ProblemSince since when.
	Problem      string    `json:"problem,omitempty"`
	ProblemSince time.Time `json:"problem_since,omitzero"`
}

// Phase is what is being done for a target.
type Phase string

// The phases of a target.
const (
	// PhasePending needs a snapshot that has not begun.
	PhasePending Phase = "pending"
	// PhaseSnapshot is being copied, and PhasePublishing is complete and replacing the generation before it.
	PhaseSnapshot   Phase = "snapshot"
	PhasePublishing Phase = "publishing"
	// PhaseTailing is published and follows the source.
	PhaseTailing Phase = "tailing"
	// PhaseKept serves the last copy of a dropped collection.
	PhaseKept Phase = "kept"
	// PhaseHeld needs a person.
	PhaseHeld Phase = "held"
	// PhaseLeft is no longer in the config, and stays as it was until it is retired.
	PhaseLeft Phase = "left"
)

// TargetStatus is the state of one mapping in one sink.
type TargetStatus struct {
	Mapping string `json:"mapping"`
	Sink    string `json:"sink"`
	// Stuck is set while the work of the phase does not get on.
	Stuck *Stuck `json:"stuck,omitempty"`
	Phase Phase  `json:"phase"`
	// Reason says why the target is held, or why it is being copied.
	Reason string `json:"reason,omitempty"`
	// Waiting says why the sink puts off creating or publishing a copy, or deleting the one before.
	Waiting string `json:"waiting,omitempty"`
	// Generation is the number of the one that readers see, or 0. Gapped says that it may have missed changes.
	Generation int64 `json:"generation"`
	Gapped     bool  `json:"gapped"`
	// Progress is set during a snapshot.
	Progress *Progress `json:"progress"`
	// LagSeconds is the greatest lag of the sink's lanes.
	LagSeconds  *float64 `json:"lag_seconds"`
	DeadLetters int64    `json:"dead_letters"`
}

// Stuck is the oldest problem of a target's lanes.
type Stuck struct {
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`
}

// Progress estimates how much of the source a snapshot has gone through.
type Progress struct {
	Generation int64     `json:"generation"`
	Done       int64     `json:"done"`
	Total      int64     `json:"total"`
	StartedAt  time.Time `json:"started_at"`
}

// Status reads the state of the deployment, with or without a running service.
func (s *Service) Status(ctx context.Context) (_ Status, err error) {
	defer addAdvice(&err)
	leases, err := s.store.Leases(ctx)
	if err != nil {
		return Status{}, err
	}
	all, err := s.readCatalogs(ctx)
	if err != nil {
		return Status{}, err
	}
	stored, err := s.store.Lanes(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{Name: s.opts.Name, RecentDeadLetters: []DeadLetter{}, Lanes: []LaneStatus{}}
	oldest := s.oldestOplogEntry(ctx)
	var views []laneView
	for partition := range cmp.Or(leases.Partitions, s.opts.Partitions) {
		leader := leases.Leader(partition).Name
		status.Partitions = append(status.Partitions, PartitionStatus{Partition: partition, Leader: leader})
		for _, l := range s.opts.Lanes {
			view := s.ledLane(l.Name, partition)
			if view.catalog == nil {
				view = storedView(stored, l.Name, partition, leases)
			}
			views, status.Stuck = append(views, view), status.Stuck || view.problem.Text != ""
			status.Lanes = append(status.Lanes, view.status(oldest))
		}
	}

	status.Targets = s.targetStatuses(all, views)
	for i, listed := range status.Targets {
		var latest []state.Letter
		status.Targets[i].DeadLetters, latest, err = s.countLetters(ctx, listed.Sink, all.find(listed.Sink, listed.Mapping))
		if err != nil {
			return Status{}, err
		}
		for _, letter := range latest {
			status.RecentDeadLetters = append(status.RecentDeadLetters, deadLetter(listed.Mapping, letter))
		}
	}
	slices.SortStableFunc(status.RecentDeadLetters, func(a, b DeadLetter) int { return b.At.Compare(a.At) })
	status.RecentDeadLetters = status.RecentDeadLetters[:min(state.LatestLetters, len(status.RecentDeadLetters))]
	return status, nil
}

// oldestOplogEntry returns zero if the oplog cannot be read.
func (s *Service) oldestOplogEntry(ctx context.Context) bson.Timestamp {
	var reply struct {
		Cursor struct {
			FirstBatch []struct {
				TS bson.Timestamp `bson:"ts"`
			} `bson:"firstBatch"`
		} `bson:"cursor"`
	}
	err := s.opts.Source.Database("local").RunCommand(ctx, bson.D{
		{Key: "find", Value: "oplog.rs"}, {Key: "projection", Value: bson.M{"ts": 1}},
		{Key: "limit", Value: 1}, {Key: "singleBatch", Value: true},
	}).Decode(&reply)
	if err != nil || len(reply.Cursor.FirstBatch) == 0 {
		return bson.Timestamp{}
	}
	return reply.Cursor.FirstBatch[0].TS
}

// targetStatuses lists the targets in the config, and then those that only the catalogs have.
func (s *Service) targetStatuses(all catalogs, views []laneView) []TargetStatus {
	statuses := []TargetStatus{}
	targets, _, _ := s.choose(Selection{})
	for _, want := range targets {
		status := TargetStatus{Mapping: want.definition.Name, Sink: want.lane.Name, Phase: PhasePending}
		if target := all.target(want); target != nil {
			status = targetStatus(all[want.lane.Name], target, views)
		}
		statuses = append(statuses, status)
	}
	for _, sink := range slices.Sorted(maps.Keys(all)) {
		for _, target := range all[sink].Targets {
			if !slices.ContainsFunc(targets, func(c chosen) bool {
				return c.lane.Name == sink && c.definition.Name == target.Definition.Name
			}) {
				status := targetStatus(all[sink], &target, nil)
				status.Phase, status.Reason, status.Progress = PhaseLeft, "", nil
				statuses = append(statuses, status)
			}
		}
	}
	return statuses
}

func targetStatus(catalog *state.Catalog, target *state.Target, views []laneView) TargetStatus {
	status := TargetStatus{Mapping: target.Definition.Name, Sink: catalog.Sink}
	published, newest := target.Published(), target.Newest()
	if published != nil {
		status.Generation, status.Gapped = published.Number, published.Gap != nil && !target.Kept
	}
	if newest != nil {
		status.Waiting = newest.Waiting.Text
	}
	views = slices.DeleteFunc(slices.Clone(views), func(v laneView) bool { return v.sink != catalog.Sink })
	for _, view := range views {
		if view.lag != nil && (status.LagSeconds == nil || *view.lag > *status.LagSeconds) {
			status.LagSeconds = view.lag
		}
		if p := view.problem; p.Text != "" && (status.Stuck == nil || p.Since.Before(status.Stuck.Since)) {
			status.Stuck = &Stuck{Since: p.Since.UTC(), Reason: p.Text}
		}
	}
	switch rebuild := plan.WhyRebuild(target, catalog.Layout); {
	case target.Left:
		status.Phase = PhaseLeft
	case target.Held() != "":
		status.Phase, status.Reason = PhaseHeld, target.Held()
	case target.Kept:
		status.Phase = PhaseKept
	case rebuild != nil:
		status.Phase, status.Reason = PhasePending, rebuild.Text
	case newest.Stage <= state.Copying:
		status.Phase, status.Reason, status.Progress = PhaseSnapshot, newest.Reason.Text, progressOf(newest, views)
	case !plan.Serves(newest):
		status.Phase, status.Reason = PhasePublishing, newest.Reason.Text
	case newest.HasDropped():
		status.Phase = PhaseKept
	default:
		status.Phase = PhaseTailing
	}
	return status
}

// progressOf takes the mean over the partitions, since each of them goes through the whole collection.
func progressOf(generation *state.Generation, views []laneView) *Progress {
	progress := &Progress{Generation: generation.Number, StartedAt: generation.StartedAt.UTC()}
	var parts int64
	for _, view := range views {
		for _, part := range view.copies {
			if part.Generation == generation.Number {
				progress.Done, progress.Total, parts = progress.Done+part.Scanned, max(progress.Total, part.Total), parts+1
			}
		}
	}
	progress.Done /= max(parts, 1)
	return progress
}
