package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// MaxWaits is how many calls of Wait a Service takes at a time.
const MaxWaits = 1000

var (
	// ErrPaused marks the failure of a call that found a mapping paused.
	ErrPaused = errors.New("paused")
	// ErrTooManyWaits is the failure of a call of Wait beyond MaxWaits.
	ErrTooManyWaits = fmt.Errorf("%d calls are waiting already", MaxWaits)
)

const (
	// ownLaneLimit is how long a lane of this process is watched before it is asked like any other.
	ownLaneLimit    = time.Second
	refreshesAtOnce = 8
)

// Wait returns once every write that MongoDB acknowledged before the call is in the selected targets, or is a dead
// letter, and their readers find it. It fails at once with ErrHeld or ErrPaused if waiting would not help. Calls at the
// same time share their work. Without Run in this process it is a command, which leads where no service does.
func (s *Service) Wait(ctx context.Context, selection Selection) error {
	defer s.waits.Add(-1)
	if s.waits.Add(1) > MaxWaits {
		return ErrTooManyWaits
	}
	_, err := s.forBoth(selection,
		func(entries []Entry) (Summary, error) { return s.waitForEntries(ctx, entries) },
		func(rest Selection) (Summary, error) { return Summary{}, s.waitForMappings(ctx, rest) })
	return err
}

func (s *Service) waitForMappings(ctx context.Context, selection Selection) error {
	targets, lanes, err := s.choose(selection)
	if err != nil {
		return err
	}
	names := namesOf(targets)
	if s.isServing() {
		return s.catchUps.join(ctx, fmt.Sprintf("%q %q", selection.Sink, names), func(ctx context.Context) error {
			c := s.newCommand(lanes, names)
			defer c.withdraw(ctx)
			return c.awaitReadable(ctx, targets)
		})
	}
	return s.runCommand(ctx, lanes, names, func(ctx context.Context, c *command) error {
		// To lead any sooner would keep out a service that is starting with a new mapping.
		err := c.pollUntil(ctx, func() (bool, error) {
			all, err := c.readCatalogs(ctx)
			return !slices.ContainsFunc(targets, func(want chosen) bool { return !isSynced(all.target(want)) }), err
		})
		if err = cmp.Or(err, c.checkLayout(ctx)); err != nil {
			return err
		}
		c.lead(ctx, plan.Config{}, anyPartition)
		return c.awaitReadable(ctx, targets)
	})
}

func isSynced(target *state.Target) bool { return target != nil && !target.Left }

// awaitReadable takes the time before it reads the catalogs, so a generation that they lack copies the writes itself.
func (c *command) awaitReadable(ctx context.Context, targets []chosen) error {
	var now bson.Timestamp
	err := c.withRetry(ctx, func() (err error) {
		now, err = c.sourceTime(ctx)
		return err
	})
	for reached := false; err == nil; {
		var all catalogs
		var whole bool
		if all, whole, err = c.readServing(ctx, targets); err != nil {
			break
		}
		switch {
		case !whole:
			targets = slices.DeleteFunc(slices.Clone(targets), c.hasLeftConfig)
			reached, err = false, retry.Sleep(ctx, commandPoll)
		case !reached:
			reached, err = true, c.reach(ctx, all, targets, now)
		default:
			return c.refresh(ctx, all, targets)
		}
	}
	return err
}

// hasLeftConfig holds for a target that a reload has taken out since it was chosen, and that will never catch up.
func (s *Service) hasLeftConfig(want chosen) bool {
	return !slices.ContainsFunc(s.configured(), func(l Lane) bool {
		return l.Name == want.lane.Name && plan.Has(l.Mappings, want.definition.Name)
	})
}

func (c *command) sourceTime(ctx context.Context) (bson.Timestamp, error) {
	if !c.source.Inspected() { // or else a sharded source would not be known as one
		if err := c.source.Inspect(ctx); err != nil {
			return bson.Timestamp{}, err
		}
	}
	return c.source.Now(ctx)
}

// readServing also reports whether each target serves a generation that has missed no change.
func (c *command) readServing(ctx context.Context, targets []chosen) (all catalogs, whole bool, err error) {
	err = c.withRetry(ctx, func() (err error) {
		all, err = c.readCatalogs(ctx)
		return err
	})
	whole = true
	for _, want := range targets {
		target, name, sink := cmp.Or(all.target(want), &state.Target{}), want.definition.Name, want.lane.Name
		g := target.Published()
		serves := g != nil && !target.Left && (g.Gap == nil && g.Layout == all[sink].Layout || target.Kept)
		switch whole = whole && serves; {
		case err != nil:
		case target.Paused:
			err = fmt.Errorf("mapping %s is %w in %s: `driftless resume %[1]s` continues", name, ErrPaused, sink)
		case target.Held() != "":
			err = heldError(want, target.Held())
		case target.Awaits() != nil && !serves:
			err = waitingError(want, target.Awaits())
		}
	}
	return all, whole, err
}

// reach returns once every partition has applied the events up to a time.
func (c *command) reach(ctx context.Context, all catalogs, targets []chosen, at bson.Timestamp) error {
	generations := map[string][]int64{}
	for _, want := range targets {
		for _, g := range all.target(want).Generations {
			if g.Stage >= state.Copying && !g.IsPrevious() {
				generations[want.lane.Name] = append(generations[want.lane.Name], g.Number)
			}
		}
	}
	briefly, cancel := context.WithTimeout(ctx, ownLaneLimit)
	defer cancel()
	var mu sync.Mutex
	var watches sync.WaitGroup
	var requests []state.Request
	for sink, numbers := range generations {
		for partition := range len(all[sink].Leases) {
			watches.Go(func() {
				// A command's lane must first look at the sink and the source, and a request is answered only after that.
				if l := c.leadingLane(sink, partition); l != nil && len(c.bids) == 0 && l.Reach(briefly, numbers, at) {
					return
				}
				mu.Lock()
				defer mu.Unlock()
				requests = append(requests, state.Request{
					Kind: state.Reach, Sink: sink, Partition: partition, Time: at, Mappings: c.mappings,
				})
			})
		}
	}
	watches.Wait()
	return c.ask(ctx, requests)
}

// refresh covers the generations that readers see, can try or are about to see. Others are refreshed on their way.
func (c *command) refresh(ctx context.Context, all catalogs, targets []chosen) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(refreshesAtOnce)
	for _, want := range targets {
		refresher, needed := want.lane.Sink.(sinks.Refresher)
		target := all.target(want)
		for _, g := range target.Generations {
			if !needed || g.IsPrevious() || g.Stage < state.Publishing && g.Awaits == nil {
				continue
			}
			group.Go(func() error {
				return c.withRetry(ctx, func() error {
					return c.refreshes.join(ctx, fmt.Sprint(want.lane.Name, "/", g.Number), func(ctx context.Context) error {
						// The server would go on with a cancelled one, beside the next.
						return refresher.Refresh(context.WithoutCancel(ctx), target.InSink(&g))
					})
				})
			})
		}
	}
	return group.Wait()
}
