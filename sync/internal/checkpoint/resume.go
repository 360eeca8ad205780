package checkpoint

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// futureSlack is how many seconds a checkpoint may be ahead of the cluster time that a router happens to know.
const futureSlack = 60

// Start is where a term begins.
type Start struct {
	// Stored is the checkpoint that the sink's echo names, or zero if it names none.
	Stored state.Checkpoint
	From   state.Checkpoint
	// Gap, if set, says why the generations that the lane has written to may have missed changes.
	Gap *state.Reason
}

// Resume chooses the checkpoint whose writes the sink still holds, by its echo. It does no I/O.
func Resume(lane state.Lane, echoes []string, layout int64, now bson.Timestamp) Start {
	previous, next := lane.Previous, lane.Next
	s := Start{From: next}
	foreign := func(echo string) bool { return echo != previous.Echo && echo != next.Echo }
	switch {
	case next.Echo == "" && slices.ContainsFunc(echoes, foreign):
		s.Gap = &state.Reason{Cause: state.CauseSinkLost, Text: "the state has lost the checkpoint that the sink names"}
	case next.Echo == "" || next.Layout != layout:
		return Start{}
	case len(echoes) == 0 || slices.ContainsFunc(echoes, foreign):
		s.Gap = &state.Reason{Cause: state.CauseSinkLost, Text: "the sink does not hold the last checkpoint: " +
			"it was flushed, failed over or restored, or the state was restored"}
	case slices.Contains(echoes, previous.Echo):
		s.Stored, s.From = previous, rewind(previous, next)
	default:
		s.Stored = next
	}

	// MongoDB accepts a position in the future without complaint, and skips all writes until then.
	if s.From.Position.Time.T > now.T+futureSlack {
		s.From.Position = state.Position{}
		s.Gap = &state.Reason{Cause: state.CauseHistoryLost, Text: "the checkpoint is ahead of the source's cluster time"}
	} else if s.From.Position.Time.IsZero() && s.Gap == nil {
		s.Gap = &state.Reason{Cause: state.CauseHistoryLost, Text: "history was lost: the resume token has left the oplog"}
	}
	return s
}

// rewind goes back to the previous checkpoint. The generations whose parts began after it may have been written to
// all the same, so they keep their Since and lose their progress.
func rewind(previous, next state.Checkpoint) state.Checkpoint {
	if previous.Echo == "" || previous.Layout != next.Layout {
		// The first checkpoint is made before the first write, so there is nothing to replay.
		previous = state.Checkpoint{Position: next.Position}
	}
	previous.Copies = slices.Clone(previous.Copies)
	for _, part := range next.Copies {
		if !slices.ContainsFunc(previous.Copies, func(c state.Copy) bool { return c.Generation == part.Generation }) {
			previous.Copies = append(previous.Copies, state.Copy{Generation: part.Generation, Since: part.Since})
		}
	}
	return previous
}
