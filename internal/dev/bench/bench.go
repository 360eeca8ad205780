// Package bench measures Driftless beside the servers' own ceilings and, if there is one, a Monstache binary.
//
// A row is one piece of work, done in turn by several subjects on the same servers and data. A run counts only if its
// result is complete. Each row is saved as JSON when it ends, and the report is made from the saved rows alone.
// CPU and memory come from /proc, so measuring needs Linux.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
)

// Options configure [Run].
type Options struct {
	Rows []string // default: all
	Runs int
	// RivalRuns limits the runs of the slow subjects that are not ours: the peer and the whole-ns filter.
	RivalRuns int
	Scale     float64 // multiplies the number of documents
	Out       string  // the folder for results
	Profile   string  // the folder for profiles of Driftless, or ""
	Driftless string  // the binary, or "" to build it
	Peer      string  // the Monstache binary, or ""
}

// row is one line of the benchmark.
type row struct {
	name, title string
	measure     func(*trial) error
}

// rows are in the order in which they run. Those that leave the servers with much to tidy come last.
var rows = []row{
	{"snapshot-search", "Snapshot to search, until searchable", snapshotSearch},
	{"snapshot-redis", "Snapshot to Redis", snapshotRedis},
	{"snapshot-zset", "Snapshot to a sorted set", snapshotSortedSet},
	{"embeddings", "Snapshot and rebuild with embeddings", embeddings},
	{"verify", "Verify beside a snapshot", verifyCost},
	{"backlog-distinct", "Backlog of updates to distinct documents", backlogDistinct},
	{"backlog-hot", "Backlog of updates to few documents", backlogHot},
	{"delay-idle", "Delay from commit to readable by id, idle", delayIdle},
	{"delay-busy", "Delay from commit to readable by id, at 1,000 writes a second", delayBusy},
	{"wait", "From a write until a search finds it", readOwnWrite},
	{"resume-other", "Resuming past another database's oplog entries", resumeOther},
	{"resume-watched", "Resuming past the watched database's oplog entries", resumeWatched},
	{"idle", "Idle", idle},
	{"backlog-shaped", "Backlog through a filter and through a join", backlogShaped},
	{"backlog-unused", "Backlog of updates to an unused field", backlogUnused},
	{"join-fanout", "A change to a joined document with many parents", joinFanout},
	{"partitions-snapshot", "Snapshot in partitions", partitionsSnapshot},
	{"partitions-backlog", "Backlog in partitions", partitionsBacklog},
	{"distance-snapshot", "Snapshot at a distance", distanceSnapshot},
	{"distance-backlog", "Backlog at a distance", distanceBacklog},
	{"distance-delay", "Delay of one change at a distance", distanceDelay},
	{"cluster-snapshot", "Snapshot to a Redis Cluster", clusterSnapshot},
	{"cluster-backlog", "Backlog to a Redis Cluster", clusterBacklog},
	{"sharded-backlog", "Backlog through mongos", shardedBacklog},
	{"events-backlog", "Backlog of inserts to Kafka", eventsBacklog},
	{"events-delay", "Delay from commit to a Kafka consumer, idle", eventsDelay},
	{"wildcard", "Many collections under a wildcard", wildcard},
	{"mappings-start", "First start with many mappings", mappingsStart},
	{"mappings-disturbed", "Delay of 100 mappings beside a block and a fan-out", mappingsDisturbed},
	{"memory", "Memory at ten times the documents", memory},
}

// List prints the names of the rows.
func List(out io.Writer) {
	for _, r := range rows {
		fmt.Fprintf(out, "%-20s %s\n", r.name, r.title)
	}
}

func chooseRows(names []string) ([]row, error) {
	if len(names) == 0 {
		return rows, nil
	}
	var chosen []row
	for _, name := range names {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q: -list names them", name)
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

// Run measures the rows, prints and saves each, and writes the report. A row that fails does not stop the others.
// A missed target is a result, and no error.
func Run(ctx context.Context, options Options, out, progress io.Writer) error {
	chosen, err := chooseRows(options.Rows)
	if err != nil {
		return err
	}
	if options.Runs < 1 || options.RivalRuns < 1 || !(options.Scale >= 0.001) {
		return errors.New("the numbers of runs must be at least 1, and the scale at least 0.001")
	}
	l, err := openLab(ctx, options, progress)
	if err != nil {
		return err
	}
	defer l.close()
	fmt.Fprintf(out, "%s\n\n", l.setting)

	var failed []string
	for _, r := range chosen {
		result := l.measure(ctx, r)
		if ctx.Err() != nil {
			break
		}
		if len(result.Failures) > 0 {
			failed = append(failed, r.name)
		}
		fmt.Fprint(out, result.markdown())
		if err := result.save(options.Out); err != nil {
			return err
		}
	}
	err = errors.Join(ctx.Err(), Report(options.Out, out))
	if len(failed) > 0 {
		err = errors.Join(err, fmt.Errorf("these rows failed: %s", strings.Join(failed, ", ")))
	}
	return err
}

// trial is one row being measured.
type trial struct {
	*lab
	ctx      context.Context
	result   *result
	cleanups []func(context.Context) error
	// label names the run under way, for its profile. It is empty during preparations.
	label string
}

func (l *lab) measure(ctx context.Context, r row) *result {
	began, stolen := time.Now(), stolenSeconds()
	t := &trial{lab: l, ctx: ctx, result: &result{Row: r.name, Title: r.title, Setting: l.setting}}
	if err := r.measure(t); err != nil {
		t.result.Failures = append(t.result.Failures, err.Error())
	}
	t.cleanUpTo(0)
	t.result.Stolen = (stolenSeconds() - stolen) / time.Since(began).Seconds() / float64(runtime.NumCPU())
	l.logf("%s took %s", r.name, time.Since(began).Round(time.Second))
	return t.result
}

// later adds work for the end of the run under way, or else of the row.
func (t *trial) later(cleanup func(context.Context) error) {
	t.cleanups = append(t.cleanups, cleanup)
}

func (t *trial) cleanUpTo(kept int) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), 2*time.Minute)
	defer cancel()
	for _, cleanup := range slices.Backward(t.cleanups[kept:]) {
		if err := cleanup(ctx); err != nil {
			t.logf("cleaning up: %v", err)
		}
	}
	t.cleanups = t.cleanups[:kept]
}

// subject is one way to do a row's work.
type subject struct {
	name  string
	rival bool // see Options.RivalRuns
	run   func() (sample, error)
}

// compare runs the subjects in rounds, each of which starts with another subject. One that fails drops out.
func (t *trial) compare(rounds int, beforeRound func() error, subjects ...subject) error {
	for _, s := range subjects {
		t.result.series(s.name)
	}
	failed := map[string]bool{}
	for round := range rounds {
		if beforeRound != nil {
			if err := beforeRound(); err != nil {
				return err
			}
		}
		for i := range subjects {
			s := subjects[(i+round)%len(subjects)]
			if !failed[s.name] && (!s.rival || round < t.options.RivalRuns) {
				failed[s.name] = !t.runOnce(s)
			}
			if err := t.ctx.Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

// rehearse runs the subjects once without counting them. Each takes its own paths through the search server, whose
// compiler would otherwise work on those during the first run.
func (t *trial) rehearse(subjects ...subject) error {
	for _, s := range subjects {
		kept := len(t.cleanups)
		if _, err := s.run(); err != nil {
			return fmt.Errorf("rehearsing %s: %w", s.name, err)
		}
		t.cleanUpTo(kept)
	}
	return nil
}

func (t *trial) runOnce(s subject) (ok bool) {
	defer t.cleanUpTo(len(t.cleanups))
	series := t.result.series(s.name)
	t.label = fmt.Sprintf("%s %s %d", t.result.Row, s.name, len(series.Runs)+1)
	defer func() { t.label = "" }()
	measured, err := s.run()
	if err != nil {
		t.logf("%s FAILED: %v", t.label, err)
		t.result.Failures = append(t.result.Failures, s.name+": "+err.Error())
		return false
	}
	series.Runs = append(series.Runs, measured)
	headline := t.result.Columns[0]
	t.logf("%s: %s %s", t.label, figure(measured[headline]), headline)
	return true
}

// shortRuns is for work of about a second, whose time a shared machine changes by half from one run to the next.
func (l *lab) shortRuns() int { return 3 * l.options.Runs }

// scaled applies the scale to a number of documents.
func (l *lab) scaled(count int) int { return max(1, int(float64(count)*l.options.Scale)) }

// window shortens a period of observation at a small scale.
func (l *lab) window(full time.Duration) time.Duration {
	return time.Duration(float64(full) * min(1, max(0.2, l.options.Scale)))
}

// errNotYet marks what may still come true.
var errNotYet = errors.New("incomplete")

// await repeats check until it passes. It fails if a process ends first.
func (t *trial) await(running processes, every time.Duration, check func() error) error {
	deadline := time.Now().Add(time.Minute + t.window(4*time.Minute))
	for {
		err := check()
		if !errors.Is(err, errNotYet) || time.Now().After(deadline) {
			return running.explain(err)
		}
		if slices.ContainsFunc(running, (*process).Exited) {
			return running.explain(fmt.Errorf("a process ended early: %w", err))
		}
		if err := retry.Sleep(t.ctx, every); err != nil {
			return err
		}
	}
}
