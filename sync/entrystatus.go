package sync

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// EventCounts count what an entry has met since its first start.
type EventCounts struct {
	// Published counts changes, and the documents of snapshots.
	Published int64 `json:"published"`
	// Drops counts collections that were dropped or renamed, which gives their documents no events.
	Drops int64 `json:"drops"`
	// MissingImages counts the events that have null for an image which MongoDB did not have.
	MissingImages int64 `json:"missing_images"`
	// Rewinds counts the times that the sink had lost its latest records, which were then published again.
	Rewinds int64 `json:"rewinds"`
}

func entryStatus(e state.Entry, running bool, problem state.Problem, oldestOplogEntry bson.Timestamp) TargetStatus {
	status := TargetStatus{Mapping: e.Name, Sink: e.Sink, Phase: PhaseTailing, Events: new(EventCounts(e.Report.Counts))}
	checkpoint := e.Report.Checkpoint
	started := !checkpoint.Position.Time.IsZero()
	switch {
	case e.Asked.Pause != 0:
		status.Phase = PhasePaused
	case e.Held() != "":
		status.Phase, status.Reason, status.Gapped = PhaseHeld, e.Held(), true
	case !started || e.Asked.Restart != e.Report.Seen.Restart:
		status.Phase = PhasePending
	case len(checkpoint.Copies) > 0:
		status.Phase = PhaseSnapshot
		status.Progress = &Progress{
			Done: checkpoint.Copies[0].Scanned, Total: checkpoint.Copies[0].Total,
			StartedAt: checkpoint.Position.CurrentAt.UTC(),
		}
	}
	if started && status.Phase != PhaseSnapshot {
		status.Generation = 1
	}
	lane := state.Lane{Next: checkpoint, Problems: state.Problems{Problem: problem}}
	status.addLane(viewOfLane(lane, running && e.Asked.Pause == 0 && e.Held() == ""), nil, oldestOplogEntry)
	return status
}

// liveEntries returns those of the entries that a bid leads.
func (b *bid) liveEntries(oldestOplogEntry bson.Timestamp) (statuses []TargetStatus) {
	for _, l := range b.entries {
		latest := cmp.Or(l.Latest(), &state.Entry{Name: l.Entry.Name, Sink: l.SinkName})
		statuses = append(statuses, entryStatus(*latest, true, l.Monitor().Problem(), oldestOplogEntry))
	}
	return statuses
}

// addEntries adds those of the options, and then those that only the state has.
func (s *Service) addEntries(ctx context.Context, status *Status, led bool, oldestOplogEntry bson.Timestamp) error {
	stored, err := s.store.Entries(ctx)
	if err != nil || len(stored)+len(s.opts.Entries) == 0 {
		return err
	}
	lanes, err := s.store.LaneProblems(ctx)
	if err != nil {
		return err
	}
	byLane, problems, configured := map[string]state.Entry{}, map[string]state.Problem{}, map[string]bool{}
	for _, l := range lanes {
		problems[l.Sink] = l.Problem
	}
	for _, e := range s.opts.Entries {
		byLane[e.lane()], configured[e.lane()] = state.Entry{Name: e.Definition.Name, Sink: e.SinkName}, true
	}
	for _, e := range stored {
		byLane[state.EntryLane(e.Sink, e.Name)] = e
	}
	for _, lane := range slices.Sorted(maps.Keys(byLane)) {
		e := byLane[lane]
		target := entryStatus(e, led, problems[lane], oldestOplogEntry)
		if !configured[lane] {
			target = TargetStatus{Mapping: e.Name, Sink: e.Sink, Phase: PhaseLeft, Events: target.Events}
		}
		var latest []state.Letter
		if target.DeadLetters, latest, err = s.store.CountLetters(ctx, lane, 0); err != nil {
			return err
		}
		for _, letter := range latest {
			letter.Sink = e.Sink
			status.RecentDeadLetters = append(status.RecentDeadLetters, deadLetter(e.Name, letter))
		}
		status.Targets, status.Stuck = append(status.Targets, target), status.Stuck || target.Stuck != nil
	}
	return nil
}
