package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

const (
	commandPoll   = 100 * time.Millisecond
	watchInterval = 500 * time.Millisecond
)

// watch ends the command once a problem has lasted longer than the patience. It times each on its own clock, since one
// in the state may be left over from a process that has ended.
func (c *command) watch(ctx context.Context) {
	type sighting struct{ since, seenAt time.Time }
	sightings := map[string]sighting{}
	for retry.Sleep(ctx, min(watchInterval, c.opts.Patience/4)) == nil {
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
	problems := map[string]state.Problem{"command": c.monitor.Problem()}
	note := func(sink string, partition int, found state.Problems) {
		if sink != "" && found.Problem.Text != "" {
			found.Problem.Text = sink + ": " + found.Problem.Text
		}
		problems[fmt.Sprint(sink, "/", partition)] = found.Problem
		for _, stuck := range found.Stuck {
			if !stuck.Replaced && slices.Contains(c.mappings, stuck.Mapping) {
				stuck.Problem.Text = fmt.Sprintf("%s: the sink takes no writes for mapping %s: %s",
					sink, stuck.Mapping, stuck.Problem.Text)
				problems[fmt.Sprint(sink, "/", partition, "/", stuck.Generation)] = stuck.Problem
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, watchInterval)
	defer cancel()
	// If the state cannot be read, the command's own calls say so.
	leases, _ := c.store.Leases(ctx)
	stored, _ := c.store.LaneProblems(ctx)
	for partition := range leases.Partitions {
		leader := leases.Leader(partition)
		for _, l := range c.lanes {
			if leader.Name != "" && !leader.Partial && !slices.Contains(leader.Sinks, l.Name) {
				c.fail(errors.New(plan.StartedWith("a config that lacks the sink " + l.Name)))
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, lane := range c.entries {
		if leader := leases.Leader(0); leader.Name != "" && !leader.Partial && !slices.Contains(leader.Sinks, lane) {
			c.fail(errors.New("the running service was started with a config that lacks " + lane + ": restart it"))
		}
	}
	for _, l := range stored {
		isOurs := func(ours Lane) bool { return ours.Name == l.Sink }
		if leases.Led(l.Partition) && (slices.ContainsFunc(c.lanes, isOurs) || slices.Contains(c.entries, l.Sink)) {
			note(l.Sink, l.Partition, l.Problems)
		}
	}
	if waiting := c.waiting.Load(); waiting != nil {
		problems["step"] = *waiting
	}
	for _, b := range c.bids {
		note("", b.Partition.Index, b.Monitor.Problems())
		for _, l := range b.Lanes {
			if b.Leading.Load() {
				note(l.Name(), b.Partition.Index, l.Monitor().Problems())
			}
		}
	}
	return problems
}

// withRetry repeats an operation until it succeeds or needs a person, or the command ends.
func (c *command) withRetry(ctx context.Context, operation func() error) error {
	for pace := retry.NewBackoff(failure.MaxBackoff); ; {
		err := operation()
		if err == nil {
			c.monitor.Recovered()
			return nil
		}
		if failure.IsPermanent(err, false) || ctx.Err() != nil {
			return failure.WithAdvice(err)
		}
		c.monitor.Failing(err)
		if err := pace.Wait(ctx); err != nil {
			return err
		}
	}
}

// pollUntil polls a condition.
func (c *command) pollUntil(ctx context.Context, condition func() (bool, error)) error {
	for {
		holds := false
		err := c.withRetry(ctx, func() (err error) {
			holds, err = condition()
			return err
		})
		if err != nil || holds {
			return err
		}
		if err := retry.Sleep(ctx, commandPoll); err != nil {
			return err
		}
	}
}
