package lane

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/backlog"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/copier"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/reconcile"
	"github.com/driftless-sync/driftless/sync/internal/tail"
)

// term is a lane's work from one fencing of the sink until the first failure. It is the reconciler's Lane.
type term struct {
	*tail.Tail
	lane       *Lane
	store      Store
	reconciler *reconcile.Reconciler
	backlog    *backlog.Runner
	// blocked is what the last check of the sink has found.
	blocked atomic.Pointer[[]sinks.IndexFinding]
	// beside counts the upkeep and the backlog.
	beside sync.WaitGroup
	// fail ends the term's work, with the first error given.
	fail context.CancelCauseFunc
	// wakeup asks the loop to reconcile: the catalog has changed, a job has ended or an inspection is due.
	wakeup chan struct{}
}

// runTerm stops in this order: cancel the work, close the stream, wait for the jobs, commit. A checkpoint made any
// earlier could miss the pin of a read that is just starting.
func (l *Lane) runTerm(lease, stop context.Context, store Store) (productive bool, err error) {
	ctx, fail := context.WithCancelCause(lease)
	defer fail(nil)
	t := &term{lane: l, store: store, fail: fail, wakeup: make(chan struct{}, 1)}

	// There is nothing to drain before the loop runs.
	stopAtOnce := context.AfterFunc(stop, func() { fail(context.Canceled) })
	err = t.begin(ctx, lease)
	stopAtOnce()
	beganAt, began := time.Now(), err == nil
	if began {
		l.admitted = true
		t.beside.Go(func() { fail(t.upkeep(ctx)) })
		err = t.loop(ctx, stop)
	}
	fail(err)
	if err = context.Cause(ctx); t.Tail == nil {
		return false, err
	}
	t.Stop()
	t.reconciler.Jobs.Wait()
	t.beside.Wait()

	progress := t.Checkpoints.Progress
	if failure.Classify(err) == failure.HistoryLost {
		progress.ForgetPosition()
	}
	if err := t.Checkpoints.Commit(); err != nil && stop.Err() != nil {
		l.monitor.Log.Warn("stopping without a last checkpoint; the next start replays from the one before", "error", err)
	}
	// Writes do not show that a term got anywhere, as a replay repeats them.
	if progress.Gains() > 0 {
		l.monitor.Progressed()
	}
	return began && (time.Since(beganAt) > failure.MaxBackoff || progress.Gains() > 0), err
}

// begin fences the sink, finds out what it and the source still have of the last term, and opens the stream. The gaps
// are stored before any echo, which would hide from the next term that the sink had lost data.
func (t *term) begin(ctx, lease context.Context) error {
	l, opts := t.lane, t.lane.opts
	if opts.CheckStore != nil {
		if err := opts.CheckStore(ctx); err != nil {
			return err
		}
	}
	survey, err := opts.Sink.Survey(ctx, opts.Partition.Index)
	if err != nil {
		return err
	}
	record, err := t.store.BeginTerm(ctx, opts.SinkName, survey.Term)
	if err != nil {
		return err
	}
	writer, echoes, err := opts.Sink.Lead(ctx, opts.Partition.Index, record.Term)
	if err != nil {
		return err
	}
	now, err := opts.Source.Now(ctx)
	if err != nil {
		return err
	}
	start := checkpoint.Resume(record, echoes, t.store.Layout(), now)
	_, listable := opts.Sink.(sinks.Reader)
	_, staged := opts.Sink.(sinks.Stager)
	generations := &catalog.Catalog{
		Term: ctx, Store: t.store, Sink: opts.SinkName, Partition: opts.Partition, Changed: t.changed,
		Listable: listable, Staged: staged,
	}
	err = generations.BeginTerm(catalog.TermStart{
		LastGeneration: survey.Generation, Config: opts.Config, Adopted: l.adopted, Parts: start.From.Copies, Gap: start.Gap,
	})
	if err != nil {
		return err
	}
	if !l.adopted && opts.Config.All {
		l.reporter.Config(generations.Current(), opts.Config.Mappings)
	}
	l.adopted = true
	checkpoints := &checkpoint.Committer{
		Lease: lease, Store: t.store, Writer: writer, Stored: record, Progress: checkpoint.NewProgress(start.From),
	}
	if err := checkpoints.Begin(ctx, start); err != nil {
		return err
	}
	checkpoints.Progress.See(now)
	t.assemble(generations, checkpoints)
	l.latest.Store(t)
	if err := t.CheckSink(ctx); err != nil {
		return err
	}
	return t.Start(ctx, now, t.streamPoll())
}

func (t *term) assemble(generations *catalog.Catalog, checkpoints *checkpoint.Committer) {
	l := t.lane
	t.reconciler = &reconcile.Reconciler{
		Lane: t, Source: l.opts.Source, Store: t.store, Catalog: generations, Writer: checkpoints.Writer,
		Sink: l.opts.Sink, Pace: l.pace, Log: l.monitor.Log,
		Jobs: reconcile.NewJobs(func(err error) {
			if err != nil {
				t.fail(err)
			}
			t.wake()
		}),
	}
	t.Tail = &tail.Tail{
		Source: l.opts.Source, Open: l.opts.Open, Catalog: generations, Checkpoints: checkpoints, Monitor: l.monitor,
		Models: l.opts.Models,
		Letters: func(owner string, number int64) apply.DeadLetters {
			return t.store.DeadLetters(l.Name(), owner, number)
		},
		Inspect: func(owner string) {
			t.reconciler.Inspect(owner)
			t.wake()
		},
		Changed: func(owner string, ns mapping.Namespace) {
			t.reconciler.Changed(owner, ns)
			t.wake()
		},
		Expires: func(g sinks.Generation) bool {
			expirer, ok := l.opts.Sink.(sinks.Expirer)
			return ok && expirer.Expires(g)
		},
	}
	reader, _ := l.opts.Sink.(sinks.Reader)
	t.backlog = &backlog.Runner{
		Copier: copier.Copier{Source: l.opts.Source, Catalog: generations, Checkpoints: checkpoints, Limits: l.limits},
		Open:   l.opts.Open, Generation: t.Generation, Reader: reader, Fail: t.fail, Finished: t.wake,
	}
}

func (t *term) changed(current *state.Catalog) {
	if t.lane.opts.Partition.Index == 0 {
		t.lane.reporter.Changes(current)
	}
	t.wake()
}

func (t *term) wake() {
	select {
	case t.wakeup <- struct{}{}:
	default:
	}
}

func (t *term) Parts(number int64) int {
	if g := t.Generation(number); g != nil {
		return max(g.Partition.Count, 1)
	}
	return 0
}

func (t *term) SetMaybeWrongCluster(number int64, maybe bool) {
	if g := t.Generation(number); g != nil {
		g.MaybeWrongCluster.Store(maybe)
	}
}

func (t *term) DropPins(number int64) { t.Checkpoints.Progress.DropPins(number) }

// Copy waits a minute before it fails for a collection that went away under it and is not purged. The drop, or the
// inspection that finds none, gives the generation a gap, which stops the copy but not the term.
func (t *term) Copy(number int64) func(context.Context) error {
	g := t.Generation(number)
	return func(ctx context.Context) error {
		err := t.backlog.Copy(ctx, g)
		if errors.Is(err, snapshot.ErrReplaced) || errors.Is(err, snapshot.ErrRejected) {
			g.SawUnknownUUID.Store(true)
			t.wake()
			_ = retry.Sleep(ctx, time.Minute)
		}
		return err
	}
}
