package sync

import (
	"context"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/retry"
)

// command is a call that is meant to end. It works through the state alone: it leaves requests and reads the catalog,
// and where no service is there to answer, it leads as well. So it behaves the same with and without one.
type command struct {
	*Service
	lanes   []Lane
	sharded bool
	monitor *monitor
	fail    context.CancelCauseFunc
	// background counts the watchdog and the candidates.
	background sync.WaitGroup
	// submitted holds the requests that have not been withdrawn.
	submitted []bson.ObjectID

	mu   sync.Mutex
	bids []*candidate
}

// attend runs work as a command over some lanes, and gives up when a server has failed for longer than the patience.
func (s *Service) attend(ctx context.Context, lanes []Lane, work func(context.Context, *command) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	c := &command{Service: s, lanes: lanes, monitor: newMonitor(s.opts.Logger), fail: fail}
	c.background.Go(func() { c.watch(ctx) })
	err := c.insist(ctx, func() (err error) {
		c.sharded, err = inspect(ctx, s.opts.Source)
		return err
	})
	if err == nil {
		err = work(ctx, c)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	fail(nil)

	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	for _, id := range c.submitted {
		_ = s.store.Withdraw(cleanup, id) // one that stays expires by itself
	}
	c.background.Wait()
	return err
}

// lead bids for every partition until the command ends. If it prefers one, the others' own processes get a
// head start.
func (c *command) lead(ctx context.Context, r role, preferred int) {
	r.lanes, r.transient = c.lanes, true
	for partition := range c.opts.Partitions {
		bid := c.newCandidate(partition, r)
		c.mu.Lock()
		c.bids = append(c.bids, bid)
		c.mu.Unlock()
		bid.standIn = partition != preferred && c.opts.Partitions > 1
		c.background.Go(func() {
			if preferred != anyPartition && bid.standIn {
				_ = retry.Sleep(ctx, headStart)
			}
			if err := bid.run(ctx); err != nil {
				c.fail(err)
			}
		})
	}
}

const (
	anyPartition = -1
	headStart    = 2 * time.Second
)
