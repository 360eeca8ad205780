// Package lane runs one term of one sink in one partition: it fences the sink, resumes from the checkpoint, takes turns
// between the tail and package reconcile, and makes the last checkpoint. It puts the other packages together, and
// itself only begins terms and checks the sink.
package lane

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/copier"
	"github.com/driftless-sync/driftless/sync/internal/embed"
	"github.com/driftless-sync/driftless/sync/internal/health"
	"github.com/driftless-sync/driftless/sync/internal/plan"
	"github.com/driftless-sync/driftless/sync/internal/reconcile"
)

// Source is the MongoDB deployment that is synced.
type Source interface {
	apply.Source
	copier.Source
	reconcile.Source
}

// Store is the state, under a lease.
type Store interface {
	BeginTerm(ctx context.Context, sink string, above int64) (state.Lane, error)
	DeadLetters(sink, owner string, generation int64) apply.DeadLetters
	catalog.Store
	checkpoint.Store
	reconcile.Store
	health.Store
}

type leasedStore struct{ *state.Lease }

func (s leasedStore) DeadLetters(sink, owner string, generation int64) apply.DeadLetters {
	return s.LettersOf(sink, owner, generation)
}

// Options say what a lane syncs.
type Options struct {
	Sink      sinks.Sink
	SinkName  string
	Partition snapshot.Partition
	Config    plan.Config
	Source    Source
	Models    *embed.Models
	Open      func(context.Context, changestream.Scope, state.Position) (changestream.Stream, error)
	// Parallelism and Rate limit the lane's copies.
	Parallelism, Rate int
	// OneShot marks the lane of a command that leads only because no service does.
	OneShot bool
	// CheckStore, if set, fails with failure.ErrSharedStore if the sink's server is another lane's.
	CheckStore func(context.Context) error
	Log        *slog.Logger
}

// Lane holds what a process remembers from one term to the next.
type Lane struct {
	opts     Options
	monitor  *health.Monitor
	reporter *catalog.Reporter
	limits   copier.Limits
	pace     reconcile.Pace
	// sinkCheck is set while the sink fails its check.
	sinkCheck health.Blocker
	// adopted is set once the config has been put into the catalog, and admitted once a term has begun.
	adopted, admitted bool
	// latest is the running term, or the last that got as far as reading its checkpoint.
	latest atomic.Pointer[term]
	// reload is a config that the next term is to adopt, and reloaded asks the running one to end.
	reload   atomic.Pointer[Reload]
	reloaded chan struct{}
	// configAge is how long after the start of the process its config was read.
	configAge time.Duration
	// awaitedAt is when an application last waited for the lane.
	awaitedAt atomic.Pointer[time.Time]
}

// New talks to no server.
func New(opts Options) *Lane {
	monitor := health.NewMonitor(opts.Log.With("sink", opts.SinkName))
	return &Lane{
		opts: opts, monitor: monitor, reporter: catalog.NewReporter(monitor), sinkCheck: health.Blocker{Monitor: monitor},
		limits: copier.NewLimits(opts.Parallelism, opts.Rate), pace: reconcile.Pace{}, reloaded: make(chan struct{}, 1),
	}
}

// Name is that of the sink.
func (l *Lane) Name() string { return l.opts.SinkName }

// Monitor has the lane's counters and problem.
func (l *Lane) Monitor() *health.Monitor { return l.monitor }

// Admitted reports whether the sink and the source have ever accepted this process.
func (l *Lane) Admitted() bool { return l.admitted }

// Latest returns how far the latest term has come, and its catalog. That is nil if there has been none.
func (l *Lane) Latest() (state.Checkpoint, *state.Catalog) {
	t := l.latest.Load()
	if t == nil {
		return state.Checkpoint{}, nil
	}
	p := t.Checkpoints.Progress
	return state.Checkpoint{Position: p.Position(), Copies: p.AllCopies(), Jobs: p.Jobs()}, t.Catalog.Current()
}

// RunTerm works until something fails or stop ends, and is cut off when ctx ends. It reports whether the term got
// anywhere, so that its failure is a new one.
func (l *Lane) RunTerm(ctx, stop context.Context, lease *state.Lease, startedAt time.Time) (bool, error) {
	l.configure(startedAt)
	return l.runTerm(ctx, stop, leasedStore{lease})
}

// Reload is the mappings of a config that was read again, so long After the process started.
type Reload struct {
	Mappings []mapping.Definition
	After    time.Duration
}

// Reload ends the running term between two batches. The next one adopts the config as a process started now would.
func (l *Lane) Reload(config Reload) {
	l.reload.Store(&config)
	select {
	case l.reloaded <- struct{}{}:
	default:
	}
}

// configure comes before each term.
func (l *Lane) configure(startedAt time.Time) {
	select {
	case <-l.reloaded:
	default:
	}
	if config := l.reload.Swap(nil); config != nil {
		l.opts.Config.Mappings, l.configAge, l.adopted = config.Mappings, config.After, false
	}
	l.opts.Config.StartedAt = startedAt.Add(l.configAge).Truncate(time.Millisecond)
}

// Reach reports whether every event up to a time is applied to the generations before ctx ends. It says no at once if
// the latest term does not write to them all.
func (l *Lane) Reach(ctx context.Context, generations []int64, at bson.Timestamp) bool {
	l.awaitedAt.Store(new(time.Now()))
	t := l.latest.Load()
	if t == nil || slices.ContainsFunc(generations, func(number int64) bool { return t.Generation(number) == nil }) {
		return false
	}
	progress := t.Checkpoints.Progress
	behind := func(number int64) bool { return !progress.Reached(number, at) }
	return progress.Await(ctx, func() bool { return !slices.ContainsFunc(generations, behind) }) == nil &&
		!slices.ContainsFunc(generations, func(number int64) bool {
			g := t.Generation(number)
			return g == nil || g.IgnoredEvents.Load()
		})
}
