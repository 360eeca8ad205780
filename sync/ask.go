package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// submit leaves requests without waiting for them.
func (c *command) submit(ctx context.Context, requests []state.Request) error {
	for i := range requests {
		requests[i].ID = bson.NewObjectID()
		c.submitted = append(c.submitted, requests[i].ID)
		if err := c.withRetry(ctx, func() error { return c.store.Submit(ctx, requests[i]) }); err != nil {
			return err
		}
	}
	return nil
}

// await waits for the answers to submitted requests. While it waits, pointless may say that none is coming.
func (c *command) await(
	ctx context.Context, requests []state.Request, pointless func(state.Request) (bool, error),
) error {
	var failures []error
	for _, request := range requests {
		err := c.pollUntil(ctx, func() (bool, error) {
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
			err = c.withRetry(ctx, func() error { return c.store.Withdraw(ctx, request.ID) })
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

// catchUp returns once the lanes have applied to the command's mappings all that was written before the call. Unless
// the command leads, it leaves out the partitions that no process runs, and reports whether there was none such.
func (c *command) catchUp(ctx context.Context, kind state.RequestKind, lanes []Lane) (complete bool, err error) {
	var now bson.Timestamp
	var leases state.Leases
	err = c.withRetry(ctx, func() (err error) {
		if now, err = c.source.Now(ctx); err == nil {
			leases, err = c.store.Leases(ctx)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	complete = true
	leaderless := func(partition int) bool {
		missing := len(c.bids) == 0 && !leases.Led(partition)
		complete = complete && !missing
		return missing
	}
	var requests []state.Request
	for partition := range c.opts.Partitions {
		for _, l := range lanes {
			if !leaderless(partition) {
				requests = append(requests, state.Request{
					Kind: kind, Sink: l.Name, Partition: partition, Time: now, Mappings: c.mappings,
				})
			}
		}
	}
	if err := c.submit(ctx, requests); err != nil {
		return false, err
	}
	err = c.await(ctx, requests, func(request state.Request) (_ bool, err error) {
		leases, err = c.store.Leases(ctx)
		return err == nil && leaderless(request.Partition), err
	})
	return complete, err
}
