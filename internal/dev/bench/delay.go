package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

// traffic is a steady run of single updates.
type traffic struct {
	documents int
	interval  time.Duration
	// probeEvery spares the search server most of the reads that watching every write would take.
	probeEvery int
	// rest is the least pause between reads. Without one they would take a core wherever some write is always under way.
	rest time.Duration
	// together is how many updates share a command.
	together int
}

var (
	// The interval shares no rhythm with a flush every second.
	trickle = traffic{documents: 100, interval: 47 * time.Millisecond, probeEvery: 1, together: 1}
	flood   = traffic{documents: 1000, interval: time.Millisecond, probeEvery: 5, rest: 3 * time.Millisecond, together: 1}
)

const delayWindow = 5 * time.Second

func delayIdle(t *trial) error {
	t.result.want(ratio(driftless, medianDelay, peerTuned).atMost(1.5),
		ratio(driftless, medianDelay, peerDefault).atMost(1.0/40))
	return t.compareDelays(trickle, medianDelay, p99Delay)
}

func delayBusy(t *trial) error {
	t.result.want(value(driftless, p99Delay).atMost(50), ratio(driftless, p99Delay, peerDefault).atMost(0.1),
		ratio(driftless, p99Delay, peerTuned), value(driftless, writeRate).atLeast(950))
	return t.compareDelays(flood, p99Delay, medianDelay, writeRate)
}

func (t *trial) compareDelays(load traffic, columns ...metric) error {
	t.result.describe(fmt.Sprintf("An update every %s for %s, of which 1 in %d is timed from MongoDB's "+
		"acknowledgement until a read by id returns it.", load.interval, t.window(delayWindow), load.probeEvery), columns...)
	t.result.Charted = columns[:1]
	ours := func(load traffic) (sample, error) {
		products, err := t.load(t.newDatabase(), load.documents, shop.NewProduct)
		if err != nil {
			return nil, err
		}
		d, err := t.deploy(toSearch(products))
		if err != nil {
			return nil, err
		}
		running, err := d.publish()
		if err != nil {
			return nil, err
		}
		return t.delays(load, products, d.index, running, d.index.fetch)
	}
	if err := t.warmSearch(); err != nil {
		return err
	}
	if !t.warmedForIDs { // small bulks and reads by id take other paths through the server than a snapshot
		warming := subject{name: driftless, run: func() (sample, error) { return ours(flood) }}
		if err := t.rehearse(warming, warming, warming); err != nil {
			return err
		}
		t.warmedForIDs = true
	}
	subjects := []subject{{name: driftless, run: func() (sample, error) { return ours(load) }}}
	for _, with := range t.tunings(forDelay, delayNote) {
		subjects = append(subjects, subject{with.name, true, func() (sample, error) { return t.peerDelays(with, load) }})
	}
	return t.compare(t.options.Runs, nil, subjects...)
}

func (t *trial) peerDelays(with tuning, load traffic) (sample, error) {
	x := t.nameIndex(t.newName())
	since, err := t.nextTime()
	if err = errors.Join(err, x.create(t.ctx)); err != nil {
		return nil, err
	}
	products, err := t.load(t.newDatabase(), load.documents, shop.NewProduct)
	if err != nil {
		return nil, err
	}
	running, err := t.startPeer(with, products, x, since)
	if err != nil {
		return nil, err
	}
	return t.delays(load, products, x, running, x.fetch)
}

// commit is a write that is being watched for.
type commit struct {
	id, revision int
	at           time.Time
}

// delays waits for a subject to catch up, and then measures it under traffic.
func (t *trial) delays(
	load traffic, products *source, x *index, running processes, fetch func(context.Context, []int) ([]*document, error),
) (sample, error) {
	if _, err := t.finish(t.startWatchNow(), running, x, products.tally, 0); err != nil {
		return nil, err
	}
	// The first read by id of a fresh write makes the server refresh, and change how it tracks writes from then on.
	path := writePath{made: &products.revisions, fetch: fetch, update: func(ctx context.Context, ids []int) error {
		_, err := products.UpdateByID(ctx, ids[0], nextRevision)
		return err
	}}
	if _, _, err := t.observe(load, path, 10); err != nil {
		return nil, running.explain(err)
	}
	watch := t.startWatchNow()
	cpuBefore := watch.read(running, 0)[subjectCPU]
	delays, achieved, err := t.observe(load, path, int(t.window(delayWindow)/load.interval))
	if err != nil {
		return nil, running.explain(err)
	}
	measured, err := t.finish(watch, running, x, products.tally, 0)
	if err != nil {
		return nil, err
	}
	if len(running) > 0 {
		measured[subjectCPU] -= cpuBefore
	}
	measured[medianDelay], measured[p99Delay] = quantile(delays, 0.5), quantile(delays, 0.99)
	measured[writeRate] = achieved
	return measured, nil
}

// writePath is where writes go in, and where they come out.
type writePath struct {
	// made counts the writes so far.
	made   *int
	update func(ctx context.Context, ids []int) error
	fetch  func(ctx context.Context, ids []int) ([]*document, error)
	// untimed, if set, selects the ids whose writes may never come out.
	untimed func(id int) bool
}

// observe makes a number of writes. It returns the delays in milliseconds, and the writes per second.
func (t *trial) observe(load traffic, path writePath, writes int) ([]float64, float64, error) {
	ctx, cancel := context.WithTimeout(t.ctx, 2*time.Minute)
	defer cancel()
	var delays []float64
	commits := make(chan commit, writes)
	watching, ctx := errgroup.WithContext(ctx)
	watching.Go(func() (err error) {
		delays, err = watchCommits(ctx, path, commits, load.rest)
		return err
	})
	var writing errgroup.Group
	writing.SetLimit(64)
	began := time.Now()
	for some := range slices.Chunk(span(*path.made, *path.made+writes), load.together) {
		if time.Sleep(time.Until(began.Add(time.Duration(some[0]-*path.made) * load.interval))); ctx.Err() != nil {
			break
		}
		writing.Go(func() error {
			// The writes go round the documents, on from where the last ones stopped.
			var ids []int
			for _, n := range some {
				ids = append(ids, n%load.documents)
			}
			err := path.update(ctx, ids)
			for i, n := range some {
				if err == nil && n%load.probeEvery == 0 && (path.untimed == nil || !path.untimed(ids[i])) {
					commits <- commit{ids[i], n/load.documents + 1, time.Now()}
				}
			}
			return err
		})
	}
	err := writing.Wait()
	achieved := float64(writes) / time.Since(began).Seconds()
	close(commits)
	*path.made += writes
	err = errors.Join(err, watching.Wait(), t.ctx.Err())
	return delays, achieved, err
}

// watchCommits reads the documents of commits until each shows its write.
func watchCommits(
	ctx context.Context, path writePath, commits <-chan commit, rest time.Duration,
) (delays []float64, err error) {
	const mostPerRead = 100
	var pending []commit
	for {
		for len(pending) == 0 || len(commits) > 0 {
			next, open := <-commits
			if !open {
				return delays, nil
			}
			pending = append(pending, next)
		}
		var ids []int
		for _, c := range pending[:min(len(pending), mostPerRead)] {
			ids = append(ids, c.id)
		}
		documents, err := path.fetch(ctx, ids)
		if err != nil {
			return nil, err
		}
		now := time.Now()
		for i, d := range slices.Backward(documents) {
			if d != nil && d.Revision >= pending[i].revision {
				delays = append(delays, now.Sub(pending[i].at).Seconds()*1000)
				pending = slices.Delete(pending, i, i+1)
			}
		}
		// Reads compete with the subject, so they come only as often as an error of 5% needs.
		if len(pending) > 0 {
			time.Sleep(max(rest, now.Sub(pending[0].at)/20))
		}
	}
}
