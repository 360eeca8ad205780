package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

const commandPoll = 100 * time.Millisecond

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
	err := c.retry(ctx, func() (err error) {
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
				_ = sleep(ctx, headStart)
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

// watch ends the command once a problem has lasted longer than the patience. It times each on its own clock, since one
// in the state may be left over from a process that has ended.
func (c *command) watch(ctx context.Context) {
	type sighting struct{ since, seenAt time.Time }
	sightings := map[string]sighting{}
	for sleep(ctx, min(pollInterval, c.opts.Patience/4)) == nil {
		current := map[string]sighting{}
		for source, problem := range c.problems(ctx) {
			seen, known := sightings[source]
			if !known || !seen.since.Equal(problem.Since) {
				seen = sighting{since: problem.Since, seenAt: time.Now()}
			}
			if current[source] = seen; problem.Text != "" && time.Since(seen.seenAt) >= c.opts.Patience {
				c.fail(fmt.Errorf("gave up after %s: %s", c.opts.Patience, problem.Text))
			}
		}
		sightings = current
	}
}

// problems returns what is failing now, by where. It ends the command at once if its requests have no reader.
func (c *command) problems(ctx context.Context) map[string]state.Problem {
	problems := map[string]state.Problem{"command": c.monitor.currentProblem()}
	note := func(sink string, partition int, problem state.Problem) {
		if sink != "" && problem.Text != "" {
			problem.Text = sink + ": " + problem.Text
		}
		problems[fmt.Sprint(sink, "/", partition)] = problem
	}
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	// If the state cannot be read, the command's own calls say so.
	leases, _ := c.store.Leases(ctx)
	stored, _ := c.store.Lanes(ctx)
	for partition := range leases.Partitions {
		for _, l := range c.lanes {
			if leader := leases.Leader(partition); leader.Name != "" && !leader.Partial && !slices.Contains(leader.Sinks, l.Name) {
				c.fail(fmt.Errorf("the running service was started with a config that lacks the sink %s: restart it with this one", l.Name))
			}
		}
	}
	for _, l := range stored {
		if leases.Led(l.Partition) && slices.ContainsFunc(c.lanes, func(ours Lane) bool { return ours.Name == l.Sink }) {
			note(l.Sink, l.Partition, l.Problem)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, bid := range c.bids {
		note("", bid.partition, bid.monitor.currentProblem())
		for _, l := range bid.lanes {
			if bid.leading.Load() {
				note(l.Name, bid.partition, l.monitor.currentProblem())
			}
		}
	}
	return problems
}

// retry repeats an operation until it succeeds or needs a person, or the command ends.
func (c *command) retry(ctx context.Context, operation func() error) error {
	for pace := newBackoff(maxBackoff); ; {
		err := operation()
		if err == nil {
			c.monitor.recovered()
			return nil
		}
		if class := classify(err); class == fatal || class == denied || ctx.Err() != nil {
			return explain(err)
		}
		c.monitor.failing(err)
		if err := sleep(ctx, pace.NextBackOff()); err != nil {
			return err
		}
	}
}

// until polls a condition.
func (c *command) until(ctx context.Context, condition func() (bool, error)) error {
	for {
		holds := false
		err := c.retry(ctx, func() (err error) {
			holds, err = condition()
			return err
		})
		if err != nil || holds {
			return err
		}
		if err := sleep(ctx, commandPoll); err != nil {
			return err
		}
	}
}

// submit leaves requests without waiting for them.
func (c *command) submit(ctx context.Context, requests []state.Request) error {
	for i := range requests {
		requests[i].ID = bson.NewObjectID()
		c.submitted = append(c.submitted, requests[i].ID)
		if err := c.retry(ctx, func() error { return c.store.Submit(ctx, requests[i]) }); err != nil {
			return err
		}
	}
	return nil
}

// await waits for the answers to submitted requests. While it waits, pointless may say that none is coming.
func (c *command) await(ctx context.Context, requests []state.Request, pointless func(state.Request) (bool, error)) error {
	var failures []error
	for _, request := range requests {
		err := c.until(ctx, func() (bool, error) {
			answer, err := c.store.AnswerTo(ctx, request.ID)
			switch {
			case answer != nil && answer.Error != "":
				failures = append(failures, fmt.Errorf("%s: %s", request.Sink, answer.Error))
			case answer == nil && err == nil && pointless != nil:
				return pointless(request)
			}
			return answer != nil, err
		})
		if err == nil {
			err = c.retry(ctx, func() error { return c.store.Withdraw(ctx, request.ID) })
		}
		if err != nil {
			return err
		}
		c.submitted = slices.DeleteFunc(c.submitted, func(id bson.ObjectID) bool { return id == request.ID })
	}
	return errors.Join(failures...)
}

// ask submits requests and waits for their answers.
func (c *command) ask(ctx context.Context, requests []state.Request) error {
	if err := c.submit(ctx, requests); err != nil {
		return err
	}
	return c.await(ctx, requests, nil)
}

// catchUp returns once the lanes have applied all that was written before the call. Unless the command leads, it
// leaves out the partitions that no process runs, and reports whether there was none such.
func (c *command) catchUp(ctx context.Context, kind state.RequestKind, lanes []Lane) (complete bool, err error) {
	var now bson.Timestamp
	var leases state.Leases
	err = c.retry(ctx, func() (err error) {
		if now, err = c.primary.Now(ctx); err == nil {
			leases, err = c.store.Leases(ctx)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	complete = true
	unattended := func(partition int) bool {
		missing := len(c.bids) == 0 && !leases.Led(partition)
		complete = complete && !missing
		return missing
	}
	var requests []state.Request
	for partition := range c.opts.Partitions {
		for _, l := range lanes {
			if !unattended(partition) {
				requests = append(requests, state.Request{Kind: kind, Sink: l.Name, Partition: partition, Time: now})
			}
		}
	}
	if err := c.submit(ctx, requests); err != nil {
		return false, err
	}
	err = c.await(ctx, requests, func(request state.Request) (_ bool, err error) {
		leases, err = c.store.Leases(ctx)
		return err == nil && unattended(request.Partition), err
	})
	return complete, err
}
