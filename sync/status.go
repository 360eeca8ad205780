package sync

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// Status is the state of a deployment.
type Status struct {
	Name string `json:"name"`
	// Stuck says that some lane has a Problem, or some target is Stuck.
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
	// ReloadProblem says why the leader has not adopted the config that it was last asked to read.
	ReloadProblem string `json:"reload_problem,omitempty"`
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
	var stored []state.Lane
	status := Status{Name: s.opts.Name, RecentDeadLetters: []DeadLetter{}, Lanes: []LaneStatus{}}
	oldest := s.oldestOplogEntry(ctx)
	var views []laneView
	for partition := range cmp.Or(leases.Partitions, s.opts.Partitions) {
		leader := leases.Leader(partition)
		status.Partitions = append(status.Partitions,
			PartitionStatus{Partition: partition, Leader: leader.Name, ReloadProblem: leader.ReloadProblem})
		for _, l := range s.configured() {
			view := s.ledLane(l.Name, partition)
			if view.catalog == nil && stored == nil {
				if stored, err = s.store.Lanes(ctx); err != nil {
					return Status{}, err
				}
			}
			if view.catalog == nil {
				view = storedView(stored, l.Name, partition, leases)
			}
			views, status.Stuck = append(views, view), status.Stuck || view.Problem.Text != "" || len(view.Stuck) > 0
			status.Lanes = append(status.Lanes, view.status(oldest))
		}
	}

	status.Targets = s.targetStatuses(all, views, oldest)
	if err := s.addEntries(ctx, &status, leases.Led(0), oldest); err != nil {
		return Status{}, err
	}
	if err := s.addLetterCounts(ctx, all, &status); err != nil {
		return Status{}, err
	}
	return status, nil
}

func (s *Service) addLetterCounts(ctx context.Context, all catalogs, status *Status) (err error) {
	withLetters := map[string][]int64{}
	for sink := range all {
		if withLetters[sink], err = s.store.GenerationsWithLetters(ctx, sink); err != nil {
			return err
		}
	}
	for i, listed := range status.Targets {
		target := all.find(listed.Sink, listed.Mapping)
		if target == nil || listed.Events != nil || !slices.ContainsFunc(target.Numbers(), func(number int64) bool {
			return slices.Contains(withLetters[listed.Sink], number)
		}) {
			continue
		}
		var latest []DeadLetter
		if status.Targets[i].DeadLetters, latest, err = s.countLetters(ctx, listed.Sink, target); err != nil {
			return err
		}
		status.RecentDeadLetters = append(status.RecentDeadLetters, latest...)
	}
	slices.SortStableFunc(status.RecentDeadLetters, func(a, b DeadLetter) int { return b.At.Compare(a.At) })
	status.RecentDeadLetters = status.RecentDeadLetters[:min(state.LatestLetters, len(status.RecentDeadLetters))]
	return nil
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
