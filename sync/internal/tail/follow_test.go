package tail

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

func TestStreamModeFollowsLagAndWaiters(t *testing.T) {
	behind, fastPoll := streamMode{behind: true}, streamMode{poll: changestream.FastAwait}
	for name, c := range map[string]struct {
		before streamMode
		events int
		lag    time.Duration
		poll   time.Duration
		want   streamMode
	}{
		"falls behind":                      {events: 1, lag: 2 * checkpoint.FarBehind, want: behind},
		"a little late":                     {events: 1, lag: 2 * nearlyCurrent},
		"still catching up":                 {before: behind, events: 1, lag: 2 * nearlyCurrent, want: behind},
		"shards still scanning":             {before: behind, lag: 2 * nearlyCurrent, want: behind},
		"caught up":                         {before: behind, events: 1},
		"awaited and quiet":                 {poll: changestream.FastAwait, want: fastPoll},
		"awaited, after an event":           {events: 1, poll: changestream.FastAwait},
		"no longer awaited, after an event": {before: fastPoll, events: 1, want: fastPoll},
		"no longer awaited, and quiet":      {before: fastPoll},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := changestream.Batch{Events: make([]changestream.Event, c.events), Position: state.Position{CurrentAt: time.Now().Add(-c.lag)}}
			if got := c.before.after(b, c.poll); got != c.want {
				t.Errorf("%s: got %+v, want %+v", name, got, c.want)
			}
		})
	}
}
