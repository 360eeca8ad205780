package sync

import (
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Phase is what is being done for a target.
type Phase string

// The phases of a target.
const (
	// PhasePending needs a snapshot that has not begun.
	PhasePending Phase = "pending"
	// PhaseSnapshot is being copied, and PhasePublishing is complete and replacing the generation before it.
	PhaseSnapshot   Phase = "snapshot"
	PhasePublishing Phase = "publishing"
	// PhaseWaiting has a complete copy that is kept current until a person publishes it.
	PhaseWaiting Phase = "waiting"
	// PhaseTailing is published and follows the source.
	PhaseTailing Phase = "tailing"
	// PhaseKept serves the last copy of a dropped collection.
	PhaseKept Phase = "kept"
	// PhaseHeld needs a person.
	PhaseHeld Phase = "held"
	// PhasePaused gets no writes until it is resumed.
	PhasePaused Phase = "paused"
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
	// Reason says why the target is held or waiting, or why it is being copied.
	Reason string `json:"reason,omitempty"`
	// Waiting says why the sink puts off creating or publishing a copy, or deleting the one before.
	Waiting string `json:"waiting,omitempty"`
	// WaitingIndex is the name under which the copy of PhaseWaiting can be searched.
	WaitingIndex string `json:"waiting_index,omitempty"`
	// PreviousUntil is how long a replaced copy is kept current, so that reverting the config serves it at once.
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	// Generation is the number of the one that readers see, or 0. Gapped says that it may have missed changes.
	Generation int64 `json:"generation"`
	Gapped     bool  `json:"gapped"`
	// Progress is set during a snapshot.
	Progress *Progress `json:"progress"`
	// LagSeconds is the age of the oldest change that the target has yet to take, in any partition.
	LagSeconds  *float64 `json:"lag_seconds"`
	DeadLetters int64    `json:"dead_letters"`
	// OplogHeadroomSeconds is how much oplog lies before that change, where the lanes have such a figure.
	OplogHeadroomSeconds *float64 `json:"oplog_headroom_seconds,omitempty"`
	// Jobs is the work that goes on, or waits, while the sink's other mappings are kept current.
	Jobs []Job `json:"jobs,omitempty"`
	// Events is set for an Entry, whose name is in Mapping.
	Events *EventCounts `json:"events,omitempty"`
}

// Job is one piece of long work on a target, over all partitions.
type Job struct {
	// Kind is catch_up, join, purge, fill or refill.
	Kind string `json:"kind"`
	// Subject is the collection or the index that it is about, if any.
	Subject string `json:"subject,omitempty"`
	// Done counts documents. Total estimates how many there are, or is 0 if that is not known.
	Done  int64     `json:"done"`
	Total int64     `json:"total"`
	Since time.Time `json:"since"`
}

// Stuck is the oldest problem of a target or of its lanes.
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

// targetStatuses lists the targets in the config, and then those that only the catalogs have.
func (s *Service) targetStatuses(all catalogs, views []laneView, oldestOplogEntry bson.Timestamp) []TargetStatus {
	statuses := []TargetStatus{}
	targets, _, _ := s.choose(Selection{})
	inConfig := map[[2]string]bool{}
	for _, want := range targets {
		inConfig[[2]string{want.lane.Name, want.definition.Name}] = true
		status := TargetStatus{Mapping: want.definition.Name, Sink: want.lane.Name, Phase: PhasePending}
		if target := all.target(want); target != nil {
			status = targetStatus(all[want.lane.Name], target, views)
			for _, view := range views {
				if view.sink == status.Sink {
					status.addLane(view, target.Numbers(), oldestOplogEntry)
				}
			}
		}
		statuses = append(statuses, status)
	}
	for _, sink := range slices.Sorted(maps.Keys(all)) {
		for _, target := range all[sink].Targets {
			if !inConfig[[2]string{sink, target.Definition.Name}] {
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
	for _, g := range target.Generations {
		if g.IsPrevious() && g.Gap == nil {
			status.PreviousUntil = g.ReplacedAt.Add(target.Definition.KeepPrevious).UTC()
		}
	}
	views = slices.DeleteFunc(slices.Clone(views), func(v laneView) bool { return v.sink != catalog.Sink })
	switch rebuild := plan.WhyRebuild(target, catalog.Layout); {
	case target.Left:
		status.Phase = PhaseLeft
	case target.Paused:
		status.Phase = PhasePaused
	case target.Held() != "":
		status.Phase, status.Reason = PhaseHeld, target.Held()
	case target.Kept:
		status.Phase = PhaseKept
	case rebuild != nil:
		status.Phase, status.Reason = PhasePending, rebuild.Text
	case newest.Awaits != nil:
		status.Phase, status.Reason = PhaseWaiting, plan.Advice(status.Mapping, newest.Awaits)
		status.WaitingIndex = newest.Awaits.Name
	case newest.Restores > 0 && !plan.Serves(newest):
		status.Phase, status.Reason = PhasePublishing, newest.Reason.Text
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

// addLane takes in how far one partition has come with the target's generations.
func (t *TargetStatus) addLane(view laneView, generations []int64, oldestOplogEntry bson.Timestamp) {
	note := func(lag *float64, position bson.Timestamp) {
		if lag != nil && (t.LagSeconds == nil || *lag > *t.LagSeconds) {
			t.LagSeconds = lag
		}
		if left := headroom(position, oldestOplogEntry); left != nil &&
			(t.OplogHeadroomSeconds == nil || *left < *t.OplogHeadroomSeconds) {
			t.OplogHeadroomSeconds = left
		}
	}
	note(view.lag, view.Position.Time)
	for _, job := range view.Jobs {
		if !slices.Contains(generations, job.Generation) {
			continue
		}
		if t.addJob(job); job.Replays() {
			note(seconds(view.until.Sub(job.Since)), job.From)
		} else {
			note(seconds(view.until.Sub(job.Since)), bson.Timestamp{})
		}
	}
	problems := []state.Problem{view.Problem}
	for _, stuck := range view.Stuck {
		if slices.Contains(generations, stuck.Generation) {
			problems = append(problems, stuck.Problem)
		}
	}
	for _, p := range problems {
		if p.Text != "" && t.Phase != PhasePaused && (t.Stuck == nil || p.Since.Before(t.Stuck.Since)) {
			t.Stuck = &Stuck{Since: p.Since.UTC(), Reason: p.Text}
		}
	}
}

func (t *TargetStatus) addJob(stored state.Job) {
	job := Job{
		Kind: string(stored.Kind), Subject: stored.Index, Done: stored.Done, Total: stored.Total, Since: stored.Since.UTC(),
	}
	if stored.Collection != (mapping.Namespace{}) {
		job.Subject = stored.Collection.String()
	} else if stored.Index == state.AllIndexes {
		job.Subject = ""
	}
	i := slices.IndexFunc(t.Jobs, func(other Job) bool { return other.Kind == job.Kind && other.Subject == job.Subject })
	if i < 0 {
		t.Jobs = append(t.Jobs, job)
		return
	}
	// Each partition counts its own documents, against the total of all.
	known := &t.Jobs[i]
	if known.Done, known.Total = known.Done+job.Done, max(known.Total, job.Total); job.Since.Before(known.Since) {
		known.Since = job.Since
	}
}

// progressOf takes the mean over the partitions, since each of them goes through the whole collection.
func progressOf(generation *state.Generation, views []laneView) *Progress {
	progress := &Progress{Generation: generation.Number, StartedAt: generation.StartedAt.UTC()}
	var parts int64
	for _, view := range views {
		for _, part := range view.Copies {
			if part.Generation == generation.Number {
				progress.Done, progress.Total, parts = progress.Done+part.Scanned, max(progress.Total, part.Total), parts+1
			}
		}
	}
	progress.Done /= max(parts, 1)
	return progress
}
