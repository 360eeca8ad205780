package checkpoint

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

const commitTimeout = 30 * time.Second

// Store is where checkpoints outlive the process.
type Store interface {
	Layout() int64
	SaveCheckpoint(ctx context.Context, stored state.Lane, previous, next state.Checkpoint) error
}

// Committer makes the checkpoints of one term. It is safe for concurrent use.
type Committer struct {
	// Lease ends only with the lease, so that a checkpoint can still be made after the term's work has ended.
	Lease    context.Context
	Store    Store
	Writer   sinks.Writer
	Progress *Progress
	// Stored is the lane's document, as the term has begun it.
	Stored state.Lane

	// turn is held during a commit.
	turn *semaphore.Weighted
	// last is the checkpoint that the sink's echo names.
	last state.Checkpoint
	// failure is that of a commit. The echo is then unknown, so no other may follow in this term.
	failure error
	// begun counts the commits.
	begun atomic.Int64
}

// Begin repeats the echo of the checkpoint that the term starts from. Where parts of the sink name both stored
// checkpoints, all must name one before a third is stored, or the next term would find an echo that it does not know.
func (c *Committer) Begin(ctx context.Context, start Start) error {
	c.turn, c.last = semaphore.NewWeighted(1), start.Stored
	if start.Stored.Echo == "" {
		return nil
	}
	return c.Writer.Echo(ctx, start.Stored.Echo)
}

// Commit stores the progress: first in the state, beside the last checkpoint, and then as the sink's echo. In the other
// order, a crash between the two would look like a restored sink.
func (c *Committer) Commit() error {
	earlier := c.begun.Load()
	if err := c.turn.Acquire(c.Lease, 1); err != nil {
		return err
	}
	defer c.turn.Release(1)
	// One that began after this call has stored all that this one would.
	if c.failure != nil || c.begun.Load() > earlier {
		return c.failure
	}
	c.begun.Add(1)
	ctx, cancel := context.WithTimeout(c.Lease, commitTimeout)
	defer cancel()
	next := c.Progress.checkpoint()
	next.Echo, next.Layout, next.SavedAt = rand.Text(), c.Store.Layout(), time.Now()
	if c.failure = c.Store.SaveCheckpoint(ctx, c.Stored, c.last, next); c.failure == nil {
		c.failure = c.Writer.Echo(ctx, next.Echo)
	}
	c.Stored.Previous, c.Stored.Next, c.last = c.last, next, next
	return c.failure
}
