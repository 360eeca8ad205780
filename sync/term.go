package sync

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// term is a lane's work from one fencing of the sink until the first failure.
type term struct {
	service   *Service
	candidate *candidate
	lane      *lane
	partition int
	lease     *state.Lease

	number int64
	writer sinks.Writer
	// lasting ends only with the lease. Checkpoints use it, so that one can still be made after the work has ended.
	lasting context.Context
	// fail ends the term's work, with the first error given.
	fail context.CancelCauseFunc
	// background counts the goroutines that must have ended before the last checkpoint.
	background sync.WaitGroup
	// wakeup tells the tail to reconcile: the catalog has changed, a job has ended or a review is due.
	wakeup chan struct{}

	progress    *progress
	checkpoints checkpoints
	// catalog is the latest revision seen. It is never changed in place.
	catalog   atomic.Pointer[state.Catalog]
	catalogMu sync.Mutex
	// replicas has the generations that this partition has a share in. Only the tail's goroutine changes it.
	replicas atomic.Pointer[[]*replica]

	// beganAt is zero until begin has succeeded.
	beganAt time.Time

	// The rest belongs to the tail's goroutine.
	// feed is nil while this partition has nothing to follow.
	feed     *feed
	tempo    tempo
	polledAt time.Time
	// attached is the catalog that the stream and the replicas were last fitted to.
	attached *state.Catalog

	compiled map[string][]*mapping.Mapping
	jobs     jobs
	reviews  map[string]*review
	// waiting holds the requests that are answered once the tail has reached their time.
	waiting []state.Request
}

func (l *lane) newTerm(lasting context.Context, lease *state.Lease) *term {
	t := &term{
		service: l.candidate.service, candidate: l.candidate, lane: l, partition: l.candidate.partition, lease: lease,
		lasting: lasting, wakeup: make(chan struct{}, 1),
		compiled: map[string][]*mapping.Mapping{}, reviews: map[string]*review{}, jobs: newJobs(),
	}
	t.replicas.Store(new([]*replica))
	return t
}

// run does the term's work until it fails or stop ends, and then saves what it has achieved.
func (t *term) run(stop context.Context) error {
	ctx, fail := context.WithCancelCause(t.lasting)
	defer fail(nil)
	t.fail = fail

	// There is nothing to drain before the tail runs.
	stopAtOnce := context.AfterFunc(stop, func() { fail(context.Canceled) })
	err := t.begin(ctx)
	stopAtOnce()
	if err == nil {
		t.background.Go(func() { t.fail(t.upkeep(ctx)) })
		err = t.tail(ctx, stop)
	}
	fail(err)
	if t.feed != nil {
		t.feed.stop()
	}
	t.background.Wait()

	if err = context.Cause(ctx); t.progress == nil {
		return err
	}
	if classify(err) == historyLost {
		t.progress.forgetPosition()
	}
	if failure := t.commit(); failure != nil && stop.Err() != nil {
		t.lane.log.Warn("stopping without a last checkpoint; the next start replays from the one before", "error", failure)
	}
	return err
}

// productive reports whether the term got anywhere, so that its failure is a new one and needs no longer backoff.
// Writes do not show that: a replay repeats them.
func (t *term) productive() bool {
	return !t.beganAt.IsZero() && (time.Since(t.beganAt) > maxBackoff || t.progress.gains() > 0)
}

// begin fences the sink, finds out what it and the source still have of the last term, and opens the stream.
func (t *term) begin(ctx context.Context) error {
	survey, err := t.lane.Sink.Survey(ctx, t.partition)
	if err != nil {
		return err
	}
	record, err := t.lease.BeginTerm(ctx, t.lane.Name, survey.Term)
	if err != nil {
		return err
	}
	writer, echoes, err := t.lane.Sink.Lead(ctx, t.partition, record.Term)
	if err != nil {
		return err
	}
	t.number, t.writer = record.Term, writer
	now, err := t.service.primary.Now(ctx)
	if err != nil {
		return err
	}

	start := resume(record, echoes, t.lease.Layout(), now)
	err = t.updateCatalog(ctx, func(catalog *state.Catalog) {
		catalog.LastGeneration = max(catalog.LastGeneration, survey.Generation)
		// A catalog from before this process started has been dropped or restored since it was adopted.
		if !t.lane.adopted || t.candidate.role.adoptAll && catalog.ConfigFrom.Before(t.candidate.startedAt) {
			t.lane.adoptConfig(catalog)
		}
		start.markGaps(catalog, t.partition)
		if t.partition == 0 {
			liftHolds(catalog)
		}
	})
	if err != nil {
		return err
	}
	if !t.lane.adopted {
		t.lane.adopted = true
		t.reportConfig()
	}
	if start.stored.Echo != "" {
		// Where the sink names both checkpoints, it must name one before a third is stored.
		if err := t.writer.Echo(ctx, start.stored.Echo); err != nil {
			return err
		}
	}
	t.checkpoints.last = start.stored
	t.progress = newProgress(start.from)
	t.progress.see(now)
	t.lane.latest.Store(t)

	if err := t.checkSink(ctx); err != nil {
		return err
	}
	from := start.from.Position.Time
	t.tempo.behind = !from.IsZero() && now.T > from.T+uint32(farBehind.Seconds())
	t.tempo.hurried = t.candidate.role.transient
	if err := t.follow(ctx, t.catalog.Load()); err != nil {
		return err
	}
	t.lane.admitted, t.beganAt = true, time.Now()
	return nil
}

func (t *term) wake() {
	select {
	case t.wakeup <- struct{}{}:
	default:
	}
}

func (t *term) logOf(r *replica) *slog.Logger {
	return t.lane.log.With("mapping", r.generation.Definition.Name, "generation", r.generation.Number)
}
