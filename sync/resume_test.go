package sync

import (
	"testing"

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
		"the sink was flushed":         {[]string{""}, 1, 300, 200, causeSinkLost},
		"a part was flushed":           {[]string{"n", ""}, 1, 300, 200, causeSinkLost},
		"the sink was restored":        {[]string{"older"}, 1, 300, 200, causeSinkLost},
		"the position is in future":    {[]string{"n"}, 1, 100, 0, causeHistoryLost},
		"the partitions have changed":  {[]string{"n"}, 2, 300, 0, ""},
		"the sink names no checkpoint": {nil, 1, 300, 200, causeSinkLost},
	} {
		s, cause := resume(lane, c.echoes, c.layout, bson.Timestamp{T: c.now}), ""
		if s.gap != nil {
			cause = s.gap.Cause
		}
		if s.from.Position.Time.T != c.from || cause != c.cause {
			t.Errorf("%s: resumes from %d with cause %q", name, s.from.Position.Time.T, cause)
		}
	}
}

func TestRewindingKeepsTheStartOfAGenerationAndLosesItsProgress(t *testing.T) {
	since := bson.Timestamp{T: 150}
	s := resume(state.Lane{
		Previous: state.Checkpoint{Echo: "p", Position: at(100), Copies: []state.Copy{{Generation: 1, Done: true}}},
		Next: state.Checkpoint{Echo: "n", Position: at(200), Copies: []state.Copy{
			{Generation: 1, Done: true}, {Generation: 2, Since: since, Done: true},
		}},
	}, []string{"p"}, 0, bson.Timestamp{T: 300})
	if diff := cmp.Diff([]state.Copy{{Generation: 1, Done: true}, {Generation: 2, Since: since}}, s.from.Copies); diff != "" {
		t.Error(diff)
	}

	parts := []state.Part{{Partition: 0}}
	catalog := &state.Catalog{Targets: []state.Target{{Generations: []state.Generation{
		{Number: 1, Parts: parts}, {Number: 2, Parts: parts},
	}}}}
	s.markGaps(catalog, 0)
	if generations := catalog.Targets[0].Generations; generations[0].Gap != nil || generations[1].Gap == nil {
		t.Errorf("only the generation whose copy was lost has a gap, but they have %v and %v", generations[0].Gap, generations[1].Gap)
	}
}

func TestCheckpointWaitsForTheOldestUnsettledRead(t *testing.T) {
	p := newProgress(state.Checkpoint{Position: at(1)})
	first := p.pin(7)
	p.advance(at(2), true)
	p.pin(8)
	p.advance(at(3), true)
	for _, step := range []struct {
		do   func()
		want uint32
	}{{func() {}, 1}, {func() { p.unpin(first) }, 2}, {func() { p.abandon(7) }, 2}, {func() { p.abandon(8) }, 3}} {
		if step.do(); p.checkpoint().Position.Time.T != step.want {
			t.Fatalf("the checkpoint is at %v, not %d", p.checkpoint().Position.Time, step.want)
		}
	}
}
