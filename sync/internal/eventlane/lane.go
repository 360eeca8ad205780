// Package eventlane publishes one entry's changes to one sink, each once and in order. It reads the source, and writes
// records and the position to the sink, and its report and dead letters to the state.
//
// The position in the sink is all that exactness rests on. A term fences the sink, reads the position, and goes on from
// there. Any failure ends the term, so nothing whose outcome is unknown is ever sent again unseen.
package eventlane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

const (
	// heartbeat is how often the position is stored though nothing was published, so that it stays in the oplog.
	heartbeat = 10 * time.Second
	// pollInterval is how often the state is read, and reportInterval how often progress is written there.
	pollInterval, reportInterval = 200 * time.Millisecond, time.Second
)

// Options say what a lane publishes.
type Options struct {
	Entry    *events.Entry
	Sink     sinks.EventSink
	SinkName string
	Source   *source.Source
	// OldestInOplog is zero if it cannot be read.
	OldestInOplog func(context.Context) bson.Timestamp
	Log           *slog.Logger
}

// Lane holds what a process remembers from one term to the next.
type Lane struct {
	Options
	monitor *health.Monitor
	// latest is the entry as the running term knows it.
	latest atomic.Pointer[state.Entry]
	// held is set once this process has seen for itself that the entry must be held.
	held     bool
	imageLog rate.Sometimes
}

// New talks to no server.
func New(opts Options) *Lane {
	opts.Log = opts.Log.With("sink", opts.SinkName, "entry", opts.Entry.Name)
	return &Lane{Options: opts, monitor: health.NewMonitor(opts.Log), imageLog: rate.Sometimes{Interval: time.Hour}}
}

// Name implements leader.Lane.
func (l *Lane) Name() string { return state.EntryLane(l.SinkName, l.Entry.Name) }

// Monitor implements leader.Lane.
func (l *Lane) Monitor() *health.Monitor { return l.monitor }

// Admitted implements leader.Lane. A sink that refuses one entry must not end a service.
func (*Lane) Admitted() bool { return true }

// Latest returns the entry as this process last knew it, or nil.
func (l *Lane) Latest() *state.Entry { return l.latest.Load() }

// term is a lane's work from one fencing of the sink until the first failure.
type term struct {
	*Lane
	lease   *state.Lease
	letters state.LeasedLetters
	writer  sinks.EventWriter
	// asked is as last read, and report as it is to be saved. saved is the last one that was.
	asked         state.Asked
	report, saved state.Report
	// at is the position after all that has been published. The sink's is no later, and differs by no record.
	at                 position
	storedAt, polledAt time.Time
	// lettered holds the ids of the changes after the position that have a dead letter already.
	lettered map[string]bool
	// broken is set once a call of the writer has failed.
	broken bool
	// productive is set once it has got past what may have ended the term before it.
	productive bool
}

func (t *term) succeeded() {
	t.productive = true
	t.monitor.Recovered()
}

// lostError says what is lost. Only a person can accept that.
type lostError string

func (e lostError) Error() string { return string(e) }

// RunTerm implements leader.Lane.
func (l *Lane) RunTerm(ctx, stop context.Context, lease *state.Lease, _ time.Time) (productive bool, _ error) {
	stored, err := lease.Entry(ctx, l.SinkName, l.Entry.Name)
	if err != nil {
		return false, err
	}
	t := &term{
		Lane: l, lease: lease, letters: lease.LettersOf(l.Name(), l.Entry.Name, 0),
		asked: stored.Asked, report: stored.Report, saved: stored.Report,
	}
	l.latest.Store(&stored)
	if t.asked.Pause != 0 || l.held && stored.Held() != "" {
		return false, t.idle(ctx, stop)
	}
	if err = t.begin(ctx); err == nil {
		err = t.run(ctx, stop)
	}
	if t.writer != nil {
		t.writer.Close()
	}
	if isHistoryLost(err) {
		until := cmp.Or(l.OldestInOplog(ctx), bson.Timestamp{T: uint32(time.Now().Unix())})
		err = lostError(fmt.Sprintf("history was lost: the changes from %s until at most %s have left the oplog",
			spell(t.at.Time), spell(until)))
	}
	if lost, ok := errors.AsType[lostError](err); ok {
		t.report.Hold = fmt.Sprintf("%s. `driftless resnapshot %s` accepts that, and starts again", lost, l.Entry.Name)
		l.Log.Error("entry is held", "reason", t.report.Hold)
		l.held, err = true, cmp.Or(t.save(ctx), failure.ErrReloaded)
	}
	return t.productive, err
}

// errOplogBeginsLater stands in for MongoDB's own error, which a new replica set does not give.
var errOplogBeginsLater = errors.New("the oplog begins after the position")

func isHistoryLost(err error) bool {
	return errors.Is(err, errOplogBeginsLater) || failure.Classify(err) == failure.HistoryLost
}

func spell(at bson.Timestamp) string { return time.Unix(int64(at.T), 0).UTC().Format(time.RFC3339) }

// idle waits, paused or held, until a person asks for something else.
func (t *term) idle(ctx, stop context.Context) error {
	t.monitor.Recovered()
	t.report.Seen.Pause = t.asked.Pause
	for {
		if err := cmp.Or(t.poll(ctx), retry.Sleep(stop, pollInterval)); err != nil {
			return err
		}
	}
}

// poll reads what people ask, and tells them how far the entry is. It ends the term for a pause or a restart.
func (t *term) poll(ctx context.Context) error {
	if time.Since(t.polledAt) < pollInterval {
		return nil
	}
	stored, err := t.lease.Entry(ctx, t.SinkName, t.Entry.Name)
	if t.polledAt = time.Now(); err != nil {
		return err
	}
	if stored.Asked.Pause != t.asked.Pause || stored.Asked.Restart != t.asked.Restart {
		return failure.ErrReloaded
	}
	t.asked, t.report.Seen.Awaited = stored.Asked, stored.Asked.Awaited
	t.monitor.Save(ctx, t.lease, t.Name())
	was, age := t.saved.Checkpoint.Position.Through, time.Since(t.saved.Checkpoint.SavedAt)
	if t.report.Seen != t.saved.Seen || t.asked.Awaited.After(was) && t.report.Checkpoint.Position.Through != was ||
		t.writer != nil && (age > heartbeat || age > reportInterval && t.at.Counts != t.saved.Counts) {
		return t.save(ctx)
	}
	t.show()
	return nil
}

func (t *term) show() {
	if t.writer != nil && t.report.Hold == "" {
		t.report.Counts, t.report.Checkpoint.SavedAt = t.at.Counts, state.Now()
	}
	t.latest.Store(&state.Entry{Name: t.Entry.Name, Sink: t.SinkName, Asked: t.asked, Report: t.report})
}

func (t *term) save(ctx context.Context) error {
	t.show()
	t.saved = t.report
	return t.lease.SaveReport(ctx, t.SinkName, t.Entry.Name, t.report)
}

// run reads until stop ends. What is being published then is finished, and the position stored.
func (t *term) run(ctx, stop context.Context) error {
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	err := t.copy(ctx, reading)
	if err == nil {
		err = t.follow(ctx, reading)
	}
	if !t.broken && (stop.Err() != nil || errors.Is(err, failure.ErrReloaded)) {
		return cmp.Or(t.storePosition(ctx), t.save(ctx), err)
	}
	return err
}
