package sync

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/health"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// command is a call that is meant to end. It works through the state alone: it leaves requests and reads the catalog,
// and where no service is there to answer, it leads as well. So it behaves the same with and without one.
type command struct {
	*Service
	lanes []Lane
	// mappings names those that the command is about. It neither waits for the others nor gives up over them.
	mappings []string
	monitor  *health.Monitor
	fail     context.CancelCauseFunc
	// background counts the bids, and the watch on problems.
	background sync.WaitGroup
	// waiting is why the sink puts off a step that the command waits for.
	waiting atomic.Pointer[state.Problem]
	// submitted holds the requests that have not been withdrawn.
	submitted []bson.ObjectID

	mu   sync.Mutex
	bids []*bid
	// entries holds the lanes of those that the command is about.
	entries []string
}

func (s *Service) newCommand(lanes []Lane, mappings []string) *command {
	return &command{Service: s, lanes: lanes, mappings: mappings, monitor: health.NewMonitor(s.opts.Logger)}
}

// runCommand runs work as a command over some lanes. It gives up on a failure that outlasts the patience.
func (s *Service) runCommand(
	ctx context.Context, lanes []Lane, mappings []string, work func(context.Context, *command) error,
) error {
	ctx, fail := context.WithCancelCause(ctx)
	c := s.newCommand(lanes, mappings)
	c.fail = fail
	c.background.Go(func() { c.watch(ctx) })
	err := c.withRetry(ctx, func() error { return s.source.Inspect(ctx) })
	if err == nil {
		err = c.checkSameSinks(ctx)
	}
	if err == nil {
		err = work(ctx, c)
	}
	if err == nil && len(c.bids) > 0 {
		// A service may have won the lease meanwhile, and done the work.
		err = c.checkSameSinks(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	fail(nil)

	c.withdraw(ctx)
	c.background.Wait()
	return err
}

// withdraw takes back the requests that are left, also after ctx has ended.
func (c *command) withdraw(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, id := range c.submitted {
		_ = c.store.Withdraw(ctx, id) // one that stays expires by itself
	}
}

// lead bids for every partition until the command ends. If it prefers one, the others' own processes get a
// head start.
func (c *command) lead(ctx context.Context, config plan.Config, preferred int) {
	for partition := range c.opts.Partitions {
		b, standIn := c.newBid(partition, c.lanes, config, true), partition != preferred && c.opts.Partitions > 1
		b.Announce = func() {
			if standIn {
				b.Monitor.Log.Warn("no process runs this partition, so this command leads it while it lasts")
			}
		}
		c.start(ctx, b, preferred != anyPartition && standIn)
	}
}

// leadEntries bids for partition 0 until the command ends.
func (c *command) leadEntries(ctx context.Context, entries []Entry) {
	b := c.withEntries(c.newBid(0, nil, plan.Config{}, true), entries)
	b.Announce = func() {}
	c.start(ctx, b, false)
}

func (c *command) start(ctx context.Context, b *bid, late bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bids = append(c.bids, b)
	for _, l := range b.entries {
		c.entries = append(c.entries, l.Name())
	}
	c.background.Go(func() {
		if late {
			_ = retry.Sleep(ctx, headStart)
		}
		if err := c.runBid(ctx, b); err != nil {
			c.fail(err)
		}
	})
}

const (
	anyPartition = -1
	headStart    = 2 * time.Second
)
