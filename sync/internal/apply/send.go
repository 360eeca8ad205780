package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

const (
	maxDeferralBackoff = 2 * time.Second
	// deferralGrace is how long a sink may take nothing before that counts as a problem.
	deferralGrace = 2 * time.Second
	// stuckAfter is how often in a row it must do so, which takes about 7 seconds, for the generation to be stuck.
	stuckAfter = 8
	// maxUnansweredTries is how often in a row a request may go unanswered before the term ends.
	maxUnansweredTries = 5
)

// errReadTooOld means that what was read has waited too long to be sent, and must be read again.
var errReadTooOld = errors.New("the sink did not take a page in time")

// send repeats the writes until none is deferred, and returns a result for each. If the generation is frozen
// meanwhile it gives up, and the results mean nothing.
func (b *writeBatch) send(ctx context.Context, pending []pendingWrite, expires bool) ([]sinks.Result, error) {
	g := b.generation
	results := make([]sinks.Result, len(pending))
	writes, places := make([]sinks.Write, len(pending)), make([]int, len(pending))
	for i, p := range pending {
		writes[i], places[i] = p.Write, i
	}
	movedAt, pace := time.Now(), retry.NewBackoff(maxDeferralBackoff)
	blocker := health.Blocker{Monitor: g.Monitor}
	defer blocker.Set(nil)
	for vainTries := 1; len(writes) > 0 && !g.Record.Load().Frozen; vainTries++ {
		if expires && time.Since(movedAt) > MaxReadAge {
			return nil, errReadTooOld
		}
		answers, err := b.write(ctx, writes)
		if err != nil {
			return nil, fmt.Errorf("writing mapping %s: %w", g.InSink.Definition.Name, err)
		}
		g.Monitor.CountWrites(writes, answers)
		deferred, reason := 0, ""
		for i, answer := range answers {
			results[places[i]] = answer
			if answer.Outcome == sinks.Refused && writes[i].Version.IsDelete() {
				return nil, fmt.Errorf("the sink refuses to delete %s: %s", writes[i].Location, answer.Reason)
			}
			if answer.Outcome == sinks.Deferred {
				writes[deferred], places[deferred], reason = writes[i], places[i], answer.Reason
				deferred++
			}
		}
		if deferred < len(writes) {
			movedAt, vainTries = time.Now(), 0
			pace.Reset()
			blocker.Set(nil)
		} else if time.Since(movedAt) > deferralGrace {
			blocker.Set(fmt.Errorf("the sink takes no writes for mapping %s: %s", g.InSink.Definition.Name, reason))
		}
		if writes = writes[:deferred]; deferred > 0 {
			if err = pace.Wait(ctx); err == nil && !b.expires && vainTries >= stuckAfter {
				err = g.Stuck(ctx, g.InSink.Number)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

// write is one call of the sink, which is repeated if it goes unanswered.
func (b *writeBatch) write(ctx context.Context, writes []sinks.Write) ([]sinks.Result, error) {
	g := b.generation
	if err := g.unanswered.check(writes); err != nil {
		return nil, err
	}
	for try, pace := 1, retry.NewBackoff(maxDeferralBackoff); ; try++ {
		results, err := g.Writer.Write(ctx, g.InSink, writes)
		if err == nil && len(results) != len(writes) {
			err = fmt.Errorf("the sink gave %d results for %d writes", len(results), len(writes))
		}
		if !errors.Is(err, sinks.ErrUnanswered) || try == maxUnansweredTries {
			return results, err
		}
		b.wentUnanswered = true
		g.Monitor.Deferred.Add(int64(len(writes)))
		if err := cmp.Or(g.unanswered.add(writes), pace.Wait(ctx)); err != nil {
			return nil, err
		}
	}
}
