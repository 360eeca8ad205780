package sync

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// term is a lane's work from one fencing of the sink until the first failure.
type term struct {
	*lane
	lease  *state.Lease
	number int64
	writer sinks.Writer
	// lasting ends only with the lease. Checkpoints use it, so that one can still be made after the work has ended.
	lasting context.Context
	// fail ends the term's work, with the first error given.
	fail context.CancelCauseFunc
	// background counts the goroutines that must have ended before the last checkpoint.
	background sync.WaitGroup
	// wakeup tells the tail that the catalog has changed or a job has ended.
	wakeup chan struct{}

	progress    *progress
	checkpoints checkpoints
	// catalog is the latest revision seen. It is never changed in place.
	catalog   atomic.Pointer[state.Catalog]
	catalogMu sync.Mutex
	// replicas has the generations that this partition has a share in. Only the tail's goroutine changes it.
	replicas atomic.Pointer[[]*replica]

	beganAt time.Time

	// The rest belongs to the tail's goroutine.
	feed   *feed
	behind bool
	// attached is the catalog that the stream and the replicas were last fitted to, and attachedBehind the lag.
	attached       *state.Catalog
	attachedBehind bool
	compiled       map[string][]*mapping.Mapping
	jobs           jobs
	reviews        map[string]*review
	waiting        []state.Request
}

// run does the term's work until it fails or stop ends, and then saves what it has achieved.
func (t *term) run(stop context.Context) error {
	ctx, fail := context.WithCancelCause(t.lasting)
	defer fail(nil)
	t.fail, t.wakeup = fail, make(chan struct{}, 1)
	t.compiled, t.reviews, t.jobs = map[string][]*mapping.Mapping{}, map[string]*review{}, newJobs()
	t.replicas.Store(new([]*replica))

	// There is nothing to drain before the tail runs.
	stopAtOnce := context.AfterFunc(stop, func() { fail(context.Canceled) })
	err := t.begin(ctx)
	stopAtOnce()
	if err == nil {
		t.background.Go(func() { t.fail(t.keepCheckpoints(ctx)) })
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
		t.log.Warn("stopping without a last checkpoint; the next start replays from the one before", "error", failure)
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
	survey, err := t.Sink.Survey(ctx, t.partition)
	if err != nil {
		return err
	}
	record, err := t.lease.BeginTerm(ctx, t.Name, survey.Term)
	if err != nil {
		return err
	}
	writer, echoes, err := t.Sink.Lead(ctx, t.partition, record.Term)
	if err != nil {
		return err
	}
	t.number, t.writer = record.Term, writer
	now, err := t.primary.Now(ctx)
	if err != nil {
		return err
	}

	start := resume(record, echoes, t.lease.Layout(), now)
	err = t.updateCatalog(ctx, func(catalog *state.Catalog) {
		catalog.LastGeneration = max(catalog.LastGeneration, survey.Generation)
		// A catalog from before this process started has been dropped or restored since it was adopted.
		if !t.adopted || t.role.adoptAll && catalog.ConfigFrom.Before(t.startedAt) {
			t.adoptConfig(catalog)
		}
		start.markGaps(catalog, t.partition)
		if t.partition == 0 {
			liftHolds(catalog)
		}
	})
	if err != nil {
		return err
	}
	if !t.adopted {
		t.adopted = true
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
	t.latest.Store(t)

	if err := t.checkSink(ctx); err != nil {
		return err
	}
	t.behind = !start.from.Position.Time.IsZero() && now.T > start.from.Position.Time.T+uint32(farBehind.Seconds())
	if err := t.follow(ctx, t.catalog.Load()); err != nil {
		return err
	}
	t.admitted, t.beganAt = true, time.Now()
	return nil
}

// updateCatalog changes the catalog, and has the tail look at the result.
func (t *term) updateCatalog(ctx context.Context, change func(*state.Catalog)) error {
	catalog, err := t.lease.UpdateCatalog(ctx, t.Name, change)
	if err == nil {
		t.takeCatalog(catalog)
	}
	return err
}

// updateGeneration changes a generation, unless it has left the catalog.
func (t *term) updateGeneration(ctx context.Context, number int64, change func(*state.Generation)) error {
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		if _, generation := catalog.Generation(number); generation != nil {
			change(generation)
		}
	})
}

func (t *term) takeCatalog(catalog *state.Catalog) {
	t.catalogMu.Lock()
	defer t.catalogMu.Unlock()
	known := t.catalog.Load()
	if known != nil && catalog.Revision <= known.Revision {
		return
	}
	t.catalog.Store(catalog)
	t.shareRecords()
	if t.partition == 0 {
		t.reportChanges(catalog)
	}
	t.wake()
}

// shareRecords gives each replica its record from the latest catalog. The caller holds catalogMu.
func (t *term) shareRecords() {
	for _, r := range *t.replicas.Load() {
		if _, generation := t.catalog.Load().Generation(r.generation.Number); generation != nil {
			r.record.Store(generation)
		}
	}
}

func (t *term) wake() {
	select {
	case t.wakeup <- struct{}{}:
	default:
	}
}

// compile remembers its results for the term. Only the tail's goroutine calls it.
func (t *term) compile(definition mapping.Definition) (*mapping.Mapping, error) {
	for _, m := range t.compiled[definition.Name] {
		if reflect.DeepEqual(m.Definition(), definition) {
			return m, nil
		}
	}
	m, err := mapping.Compile(definition)
	if err != nil {
		return nil, errors.Join(unfitError(fmt.Sprintf("the stored definition of mapping %s is not valid", definition.Name)), err)
	}
	t.compiled[definition.Name] = append(t.compiled[definition.Name], m)
	return m, nil
}

func (t *term) logOf(r *replica) *slog.Logger {
	return t.log.With("mapping", r.generation.Definition.Name, "generation", r.generation.Number)
}
