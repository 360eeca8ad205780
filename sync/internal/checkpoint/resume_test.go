package checkpoint

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

func at(seconds uint32) state.Position { return state.Position{Time: bson.Timestamp{T: seconds}} }

func TestResumeTrustsOnlyWhatTheSinkVouchesFor(t *testing.T) {
	lane := state.Lane{
		Previous: state.Checkpoint{Echo: "p", Layout: 1, Position: at(100)},
		Next:     state.Checkpoint{Echo: "n", Layout: 1, Position: at(200)},
	}
	for name, c := range map[string]struct {
		echoes []string
		layout int64
		now    uint32
		from   uint32
		cause  string
	}{
		"the echo moved":               {[]string{"n"}, 1, 300, 200, ""},
		"the echo did not move":        {[]string{"p"}, 1, 300, 100, ""},
		"it moved in a part":           {[]string{"n", "p"}, 1, 300, 100, ""},
		"the sink was flushed":         {[]string{""}, 1, 300, 200, state.CauseSinkLost},
		"a part was flushed":           {[]string{"n", ""}, 1, 300, 200, state.CauseSinkLost},
		"the sink was restored":        {[]string{"older"}, 1, 300, 200, state.CauseSinkLost},
		"the position is in future":    {[]string{"n"}, 1, 100, 0, state.CauseHistoryLost},
		"the partitions have changed":  {[]string{"n"}, 2, 300, 0, ""},
		"the sink names no checkpoint": {nil, 1, 300, 200, state.CauseSinkLost},
	} {
		s, cause := Resume(lane, c.echoes, c.layout, bson.Timestamp{T: c.now}), ""
		if s.Gap != nil {
			cause = s.Gap.Cause
		}
		if s.From.Position.Time.T != c.from || cause != c.cause {
			t.Errorf("%s: resumes from %d with cause %q", name, s.From.Position.Time.T, cause)
		}
	}
}

func TestRewindingKeepsTheStartOfAGenerationAndLosesItsProgress(t *testing.T) {
	since := bson.Timestamp{T: 150}
	s := Resume(state.Lane{
		Previous: state.Checkpoint{Echo: "p", Position: at(100), Copies: []state.Copy{{Generation: 1, Done: true}}},
		Next: state.Checkpoint{Echo: "n", Position: at(200), Copies: []state.Copy{
			{Generation: 1, Done: true}, {Generation: 2, Since: since, Done: true},
		}},
	}, []string{"p"}, 0, bson.Timestamp{T: 300})
	if diff := cmp.Diff([]state.Copy{{Generation: 1, Done: true}, {Generation: 2, Since: since}}, s.From.Copies); diff != "" {
		t.Error(diff)
	}
}

func TestCheckpointWaitsForTheOldestUnsettledRead(t *testing.T) {
	p := NewProgress(state.Checkpoint{Position: at(1)})
	first := p.Pin(7)
	p.Advance(at(2), true)
	p.Pin(8)
	p.Advance(at(3), true)
	for _, step := range []struct {
		do   func()
		want uint32
	}{{func() {}, 1}, {func() { p.Unpin(first) }, 2}, {func() { p.DropPins(7) }, 2}, {func() { p.DropPins(8) }, 3}} {
		if step.do(); p.checkpoint().Position.Time.T != step.want {
			t.Fatalf("the checkpoint is at %v, not %d", p.checkpoint().Position.Time, step.want)
		}
	}
}

func TestLaneIsNotAtRestWhileABatchIsBeingApplied(t *testing.T) {
	position := state.Position{Time: bson.Timestamp{T: 1}, CurrentAt: time.Now().Add(time.Hour)}
	p := NewProgress(state.Checkpoint{Position: position})
	position.Time.T++
	if p.See(position.Time); p.AtRest() {
		t.Error("it is at rest before the batch is acknowledged")
	}
	if p.Advance(position, true); !p.AtRest() {
		t.Error("it is not at rest afterwards")
	}
}
