package sync

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
)

// lane is one sink in one partition. It holds what this process remembers from one term to the next.
type lane struct {
	Lane
	candidate *candidate
	log       *slog.Logger
	monitor   *monitor
	copySlots *semaphore.Weighted
	copyRate  *rate.Limiter
	imagesLog rate.Sometimes

	// latest is the running term, or the last that got as far as reading its checkpoint.
	latest atomic.Pointer[term]
	// adopted is set once the catalog has been compared with the config. Later terms leave the catalog as it is,
	// unless it was dropped or restored.
	adopted bool
	// admitted is set once the sink and the source have accepted this process.
	admitted bool
	// rebuilds paces the generations that the lane starts by itself, by owner.
	rebuilds map[string]*rebuildPace
	// reported is the catalog whose changes have been logged, and reportedHolds is by owner.
	reported      *state.Catalog
	reportedHolds map[string]reportedHold
	// savedProblem is the problem that the state has, once savedProblemKnown.
	savedProblem      state.Problem
	savedProblemKnown bool
}

func (c *candidate) newLane(options Lane) *lane {
	l := &lane{
		candidate: c, Lane: options, log: c.log.With("sink", options.Name),
		copySlots: semaphore.NewWeighted(int64(c.service.opts.Snapshot.Parallelism)),
		copyRate:  rate.NewLimiter(rate.Inf, 0),
		rebuilds:  map[string]*rebuildPace{}, reportedHolds: map[string]reportedHold{},
	}
	if limit := c.service.opts.Snapshot.Rate; limit > 0 {
		l.copyRate = rate.NewLimiter(rate.Limit(limit), max(1, limit/spansPerSecond))
	}
	l.monitor = newMonitor(l.log)
	return l
}

// run serves one term after another, until stop or ctx ends or something is wrong that no retry can mend.
func (l *lane) run(ctx, stop context.Context, lease *state.Lease) error {
	l.savedProblemKnown = false
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	pace := retry.NewBackoff(maxBackoff)
	for {
		t := l.newTerm(ctx, lease)
		err := t.run(stop)
		switch {
		case ctx.Err() != nil || stop.Err() != nil:
			return nil
		case classify(err) == deposed, l.candidate.hopeless(err, l.admitted):
			return err
		}
		if t.productive() {
			pace.Reset()
		}
		if t.progress != nil && t.progress.gains() > 0 {
			l.monitor.moved()
		}
		if classify(err) == historyLost {
			l.log.Warn("history lost: the resume token has left the oplog, so every mapping gets a new snapshot", "error", err)
		} else {
			l.monitor.restarts.Add(1)
			l.monitor.failing(err)
			l.saveProblem(ctx, lease)
		}
		if pace.Wait(waiting) != nil {
			return nil
		}
	}
}

// saveProblem lets other processes see the lane's problem. It is only a report, so a failure is left for next time.
func (l *lane) saveProblem(ctx context.Context, lease *state.Lease) {
	problem := l.monitor.currentProblem()
	if l.savedProblemKnown && problem == l.savedProblem {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	l.savedProblem, l.savedProblemKnown = problem, lease.SaveProblem(ctx, l.Name, problem) == nil
}
