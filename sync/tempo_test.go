package sync

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

func TestTempoFollowsLagAndWaiters(t *testing.T) {
	behind, hurried := tempo{behind: true}, tempo{hurried: true}
	for name, c := range map[string]struct {
		before  tempo
		events  int
		lag     time.Duration
		awaited bool
		want    tempo
	}{
		"falls behind":                      {events: 1, lag: 2 * farBehind, want: behind},
		"a little late":                     {events: 1, lag: 2 * nearlyCurrent},
		"still catching up":                 {before: behind, events: 1, lag: 2 * nearlyCurrent, want: behind},
		"caught up":                         {before: behind, events: 1},
		"awaited and quiet":                 {awaited: true, want: hurried},
		"awaited, after an event":           {events: 1, awaited: true},
		"no longer awaited, after an event": {before: hurried, events: 1, want: hurried},
		"no longer awaited, and quiet":      {before: hurried},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := batch{events: make([]event, c.events), position: state.Position{CurrentAt: time.Now().Add(-c.lag)}}
			if got := c.before.after(b, c.awaited); got != c.want {
				t.Errorf("%s: got %+v, want %+v", name, got, c.want)
			}
		})
	}
}
