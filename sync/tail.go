package sync

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

const (
	// pollInterval is how often the tail looks for requests, and for what other partitions have recorded.
	pollInterval = 500 * time.Millisecond
	// A lane that is farBehind does without post-images until it is nearlyCurrent.
	farBehind     = 3 * time.Second
	nearlyCurrent = time.Second
	drainLimit    = 3 * time.Second
	// generationsAtOnce bounds how many generations one batch is applied to concurrently.
	generationsAtOnce = 8
)

// tail applies events until the term fails or stop ends. Between batches it acts on the catalog and on requests, so
// none of that ever races with a batch.
func (t *term) tail(ctx, stop context.Context) error {
	defer context.AfterFunc(stop, func() {
		_ = sleep(ctx, drainLimit)
		t.fail(context.Canceled)
	})()
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	err := t.poll(ctx)
	for err == nil {
		var batches <-chan batch
		if t.feed != nil {
			batches = t.feed.batches
		}
		select {
		case b, open := <-batches:
			err = t.take(ctx, b, open)
		case <-t.wakeup:
			err = t.reconcile(ctx)
		case <-poll.C:
			err = t.poll(ctx)
		case <-stop.Done():
			return t.drain(ctx)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// drain applies what was written before the stop, as far as drainLimit allows.
func (t *term) drain(ctx context.Context) error {
	t.jobs.stopCopies()
	now, err := t.primary.Now(ctx)
	for err == nil && t.feed != nil && t.progress.position().Time.Before(now) {
		b, open := <-t.feed.batches
		err = t.take(ctx, b, open)
	}
	return err
}

// take applies a batch from the feed, with all that is queued behind it.
func (t *term) take(ctx context.Context, b batch, open bool) error {
	if !open {
		return t.feed.err
	}
	b = t.feed.gather(b)
	worked, err := t.applyEvents(ctx, b.events)
	if err != nil {
		return err
	}
	t.progress.advance(b.position, worked)

	lag := time.Since(b.position.CurrentAt)
	if behind := lag > farBehind || t.behind && lag > nearlyCurrent && len(b.events) > 0; behind != t.behind {
		t.behind = behind
		t.wake()
	}
	if len(t.waiting) > 0 {
		return t.answerWaiting(ctx)
	}
	return nil
}

// applyEvents returns once every event is acknowledged by the sink, a dead letter, or recorded as a gap.
func (t *term) applyEvents(ctx context.Context, events []event) (worked bool, err error) {
	if len(events) == 0 {
		return false, nil
	}
	t.progress.see(events[len(events)-1].time)
	t.monitor.events.Add(int64(len(events)))
	var replicas []*replica
	for _, r := range *t.replicas.Load() {
		if !r.record.Load().Frozen {
			replicas = append(replicas, r)
		}
	}
	if err := t.learnCollections(ctx, replicas, events); err != nil {
		return false, err
	}

	gaps := make([]*state.Reason, len(replicas))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(generationsAtOnce)
	for i, r := range replicas {
		var c *changes
		if c, gaps[i] = r.collect(events, t.store.Owns); c.empty() {
			continue
		}
		worked = true
		group.Go(func() error {
			err := r.apply(groupCtx, c)
			if isRejected(err) {
				gaps[i], err = &state.Reason{Cause: causeHeld, Text: err.Error()}, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return false, err
	}
	for i, gap := range gaps {
		if r := replicas[i]; gap != nil && r.record.Load().Gap == nil {
			if err := t.updateGeneration(ctx, r.generation.Number, func(g *state.Generation) { g.MarkGap(*gap) }); err != nil {
				return false, err
			}
		}
	}
	// Drops come last, so that the events before them still reach a copy that is to be kept.
	return worked, t.noteCollectionEvents(ctx, events)
}

// collect picks out the events that concern the replica. It also returns why they leave it a gap, if they do.
func (r *replica) collect(events []event, isState func(mapping.Namespace) bool) (*changes, *state.Reason) {
	c := newChanges(r.mapping)
	var gap *state.Reason
	note := func(reason *state.Reason) {
		if gap == nil {
			gap = reason
		}
	}
	var route route
	for i := range events {
		e := &events[i]
		if !e.changesDocument() || !e.time.After(r.since) {
			continue
		}
		if e.ns != route.ns {
			route = r.routeOf(e.ns, isState)
		}
		switch {
		case !route.source && len(route.joins) == 0, route.known != nil && route.known.Dropped:
		case route.known == nil && r.estranged:
			note(&state.Reason{Cause: causeCollection, Text: fmt.Sprintf("%s appeared when all known collections were gone", e.ns)})
		case route.known != nil && e.uuid != (snapshot.UUID{}) && e.uuid != route.known.UUID:
			r.puzzled.Store(true)
		default:
			if route.source && (!e.elsewhere || r.partition.Count <= 1) {
				note(c.addSource(e))
			}
			for _, join := range route.joins {
				note(c.addJoined(e, join))
			}
		}
	}
	return c, gap
}

// route is what a collection is to a replica.
type route struct {
	ns     mapping.Namespace
	source bool
	joins  []*mapping.Join
	known  *state.Collection
}

func (r *replica) routeOf(ns mapping.Namespace, isState func(mapping.Namespace) bool) route {
	if isState(ns) {
		return route{ns: ns}
	}
	record := r.record.Load()
	return route{ns: ns, source: r.mapping.Matches(ns), joins: joinsOf(r.mapping, record, ns), known: record.Collection(ns)}
}

// follow opens the stream, or opens it again if the generations or the lag call for another.
func (t *term) follow(ctx context.Context, catalog *state.Catalog) error {
	var mappings []*mapping.Mapping
	for _, target := range catalog.Targets {
		if target.Left {
			continue
		}
		definitions := []mapping.Definition{target.Definition}
		for _, generation := range target.Generations {
			definitions = append(definitions, generation.Definition)
		}
		for _, definition := range definitions {
			m, err := t.compile(definition)
			if err != nil {
				return err
			}
			if t.hasShare(m) {
				mappings = append(mappings, m)
			}
		}
	}
	wanted := newScope(mappings, snapshot.Partition{Index: t.partition, Count: t.opts.Partitions}, t.behind)
	if t.feed != nil {
		if t.feed.scope.equal(wanted) {
			return nil
		}
		t.feed.stop()
		t.feed = nil
	}
	if wanted.empty() {
		t.progress.advance(state.Position{}, false)
		return nil
	}
	s, err := openStream(ctx, t.opts.Source, t.sharded, wanted, t.progress.position())
	if err != nil {
		return err
	}
	t.progress.advance(s.position, false)
	t.feed = startFeed(ctx, s)
	return nil
}

// hasShare reports whether this partition syncs any of a mapping. One whose documents can take each other's locations
// runs wholly in partition 0, so that no two partitions write one location.
func (t *term) hasShare(m *mapping.Mapping) bool { return t.partition == 0 || m.Exclusive() }

// caughtUpTo reports whether every event up to a time is applied.
func (t *term) caughtUpTo(at bson.Timestamp) bool { return t.feed == nil || t.progress.reached(at) }
