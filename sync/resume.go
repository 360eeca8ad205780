package sync

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// futureSlack is how many seconds a checkpoint may be ahead of the cluster time that a router happens to know.
const futureSlack = 60

// start is where a term begins.
type start struct {
	// stored is the checkpoint that the sink's echo names, or zero if it names none.
	stored state.Checkpoint
	from   state.Checkpoint
	// gap, if set, says why the generations that the lane has written to may have missed changes.
	gap *state.Reason
}

// resume chooses the checkpoint that the sink still vouches for. It does no I/O.
func resume(lane state.Lane, echoes []string, layout int64, now bson.Timestamp) start {
	previous, next := lane.Previous, lane.Next
	s := start{from: next}
	foreign := func(echo string) bool { return echo != previous.Echo && echo != next.Echo }
	switch {
	case next.Echo == "" || next.Layout != layout:
		return start{}
	case len(echoes) == 0 || slices.ContainsFunc(echoes, foreign):
		s.gap = &state.Reason{Cause: causeSinkLost, Text: "the sink does not hold the last checkpoint: " +
			"it was flushed, failed over or restored, or the state was restored"}
	case slices.Contains(echoes, previous.Echo):
		s.stored, s.from = previous, rewind(previous, next)
	default:
		s.stored = next
	}

	// MongoDB accepts a position in the future without complaint, and skips all writes until then.
	if s.from.Position.Time.T > now.T+futureSlack {
		s.from.Position = state.Position{}
		s.gap = &state.Reason{Cause: causeHistoryLost, Text: "the checkpoint is ahead of the source's cluster time"}
	} else if s.from.Position.Time.IsZero() && s.gap == nil {
		s.gap = &state.Reason{Cause: causeHistoryLost, Text: "history was lost: the resume token has left the oplog"}
	}
	return s
}

// rewind goes back to the previous checkpoint. The generations that the lane joined after it may have been written to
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

// markGaps records which generations this start leaves incomplete.
func (s start) markGaps(catalog *state.Catalog, partition int) {
	for _, part := range s.from.Copies {
		_, generation := catalog.Generation(part.Generation)
		switch {
		case generation == nil:
		case s.gap != nil:
			generation.MarkGap(*s.gap)
		case !part.Done && generation.HasPart(partition):
			generation.MarkGap(state.Reason{Cause: causeSinkLost, Text: "the sink has lost the end of the snapshot"})
		}
	}
}
