package sync

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// checkSameSinks fails if the process that leads a lane writes to another store than this command's options name. The
// state would then speak of a store that the command has never seen.
func (c *command) checkSameSinks(ctx context.Context) error {
	for _, l := range c.lanes {
		echoer, ok := l.Sink.(sinks.Echoer)
		if !ok {
			continue
		}
		// A review makes the leader check its sink. Had that lost the echo, the term would have ended.
		reviewedTerms := map[int]int64{}
		for {
			unechoed, err := c.ledAndUnechoed(ctx, l.Name, echoer)
			if err != nil {
				return err
			}
			if len(unechoed) == 0 {
				break
			}
			for _, lane := range unechoed {
				if reviewedTerms[lane.Partition] == lane.Term {
					return fmt.Errorf("%s: the running service writes to another server than this config names, which "+
						"lacks its checkpoint: correct the address, or restart the service with this config", l.Name)
				}
				reviewedTerms[lane.Partition] = lane.Term
			}
			if _, err := c.catchUp(ctx, state.Review, []Lane{l}); err != nil {
				return err
			}
		}
	}
	return nil
}

// ledAndUnechoed asks the sink nothing while no process leads.
func (c *command) ledAndUnechoed(ctx context.Context, sink string, store sinks.Echoer) (lanes []state.Lane, err error) {
	err = c.withRetry(ctx, func() error {
		leases, err := c.store.Leases(ctx)
		led := false
		for partition := range min(leases.Partitions, c.opts.Partitions) {
			led = led || leases.Led(partition)
		}
		if lanes = nil; err != nil || !led {
			return err
		}
		if lanes, err = c.store.UnechoedLanes(ctx, sink, store); err != nil {
			return fmt.Errorf("%s: %w", sink, err)
		}
		lanes = slices.DeleteFunc(lanes, func(l state.Lane) bool {
			return l.Partition >= c.opts.Partitions || !leases.Led(l.Partition)
		})
		return nil
	})
	return lanes, err
}

// storeCheck returns a lane's CheckStore, which is nil unless another lane has a sink of its kind.
func (s *Service) storeCheck(ours Lane) func(context.Context) error {
	echoers := map[string]sinks.Echoer{}
	for _, l := range s.configured() {
		if echoer, ok := l.Sink.(sinks.Echoer); ok && reflect.TypeOf(l.Sink) == reflect.TypeOf(ours.Sink) {
			echoers[l.Name] = echoer
		}
	}
	if len(echoers) < 2 {
		return nil
	}
	writerOf := func(ctx context.Context, sink string) (string, error) {
		echo, err := echoers[sink].Echo(ctx, 0)
		if err != nil {
			return "", err
		}
		return s.store.SinkOf(ctx, echo)
	}
	return func(ctx context.Context) error {
		other, err := writerOf(ctx, ours.Name)
		if err != nil || other == ours.Name || echoers[other] == nil {
			return err
		}
		// If the other sink has moved to a new address, its old server is free.
		if writer, err := writerOf(ctx, other); err != nil || writer != other {
			return err
		}
		return fmt.Errorf("%w: %s finds the checkpoint of %s; remove one of them, or correct its address",
			failure.ErrSharedStore, ours.Name, other)
	}
}
