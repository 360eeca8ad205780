package telemetry

import (
	"cmp"
	"context"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sync"
)

const (
	// firstVerification bounds the wait for the first, or a process that restarts daily would never verify weekly.
	firstVerification = 10 * time.Minute
	leadershipPoll    = time.Second
	verifyLogPause    = time.Minute
)

// Schedule has the leader of partition 0 verify every target. It is off while Every is 0.
type Schedule struct {
	// Every is the pause between the end of one verification and the start of the next.
	Every time.Duration
	// Rate is in documents per second; 0 is unlimited.
	Rate   int
	Repair bool
}

// drift is what scheduled verification has found.
type drift struct {
	// results holds the last of each target that could be verified. It is replaced, never changed.
	results    map[target]sync.Verification
	finishedAt time.Time
	failures   int64
}

type target struct{ mapping, sink string }

func (o *Observer) verifyOnSchedule(ctx context.Context) {
	every := o.opts.Schedule.Every
	for o.awaitLeading(ctx, true) {
		term, end := context.WithCancel(ctx)
		go func() {
			o.awaitLeading(term, false)
			end()
		}()
		for pause := min(every, firstVerification); retry.Sleep(term, pause) == nil; pause = every {
			o.verify(term)
		}
		// The next leader reports from now on, and old findings would keep an alert firing.
		o.mu.Lock()
		o.drift.results, o.drift.finishedAt = nil, time.Time{}
		o.mu.Unlock()
	}
}

func (o *Observer) awaitLeading(ctx context.Context, want bool) bool {
	for o.service().Activity().Leading != want && retry.Sleep(ctx, leadershipPoll) == nil {
		continue
	}
	return ctx.Err() == nil
}

func (o *Observer) verify(ctx context.Context) {
	var tracker Tracker
	log, began := o.opts.Log, time.Now()
	results, err := o.service().Verify(ctx, sync.VerifyOptions{
		Repair: o.opts.Schedule.Repair,
		Rate:   cmp.Or(o.opts.Schedule.Rate, math.MaxInt32), // to Verify, 0 means the snapshot's rate
		Progress: func(mapping, sink string, done, total int64) {
			tracker.Verifying(mapping, sink, done, total)
			tracker.Log(log, verifyLogPause)
		},
	})
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		log.Warn("scheduled verification failed", "error", err)
	}
	for _, r := range results {
		if r.Missing+r.Stale+r.Extra+r.Duplicates+r.Remaining > 0 {
			log.Warn("scheduled verification found drift", "sink", r.Sink, "mapping", r.Mapping,
				"missing", r.Missing, "stale", r.Stale, "extra", r.Extra, "duplicates", r.Duplicates,
				"repaired", r.Repaired, "remaining", r.Remaining, "unreachable", strings.Join(r.Unreachable, "; "))
		}
		for _, part := range r.NotCompared {
			log.Info("scheduled verification could not compare everything", "sink", r.Sink, "mapping", r.Mapping,
				"fields", strings.Join(part.Fields, ", "), "reason", part.Reason)
		}
	}
	log.Debug("scheduled verification ended", "took", time.Since(began).Round(time.Millisecond))

	o.mu.Lock()
	defer o.mu.Unlock()
	merged := map[target]sync.Verification{}
	maps.Copy(merged, o.drift.results)
	for _, r := range results {
		if r.Error == "" && r.Skipped == "" {
			merged[target{r.Mapping, r.Sink}] = r
		}
	}
	o.drift.results = merged
	if err != nil {
		o.drift.failures++
	} else {
		o.drift.finishedAt = time.Now()
	}
}
