package reconcile

import (
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

const (
	maxRebuildBackoff = 30 * time.Second
	// rebuildsForgotten is the time without a rebuild after which the next one starts at once.
	rebuildsForgotten = 2 * maxRebuildBackoff
)

// paceRebuild lets the generation that a target needs start, or notes when to try again.
func (r *Reconciler) paceRebuild(rebuild plan.Rebuild) plan.Rebuild {
	var retryAt time.Time
	if rebuild.Hold != "" || rebuild.Keeps() {
		retryAt = time.Now().Add(holdRetry)
	} else if rebuild.Target.Requested == nil {
		retryAt = r.Pace.next(rebuild.Target.Owner)
	}
	if r.memoryOf(rebuild.Target.Owner).rebuildAt = retryAt; retryAt.IsZero() {
		rebuild.StartedAt = state.Now()
	}
	return rebuild
}

// Pace keeps a sink that loses its data again and again from costing the source one copy after another. It is by
// owner, and outlives terms.
type Pace map[string]*targetPace

type targetPace struct {
	backoff          *retry.Backoff
	lastAt, earliest time.Time
}

// next returns the time to wait for, or zero if a rebuild may start now, which it then counts.
func (all Pace) next(owner string) time.Time {
	p, now := all[owner], time.Now()
	if p == nil || now.Sub(p.lastAt) > rebuildsForgotten {
		p = &targetPace{backoff: retry.NewBackoff(maxRebuildBackoff)}
		all[owner] = p
	}
	if now.Before(p.earliest) {
		return p.earliest
	}
	p.lastAt, p.earliest = now, now.Add(p.backoff.Next())
	return time.Time{}
}
