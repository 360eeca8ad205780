package sync

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

// checkpoints is what a term knows of the checkpoints that it has stored.
type checkpoints struct {
	mu sync.Mutex
	// last is the one that the sink's echo names.
	last state.Checkpoint
	// failure is that of a commit. The echo is then unknown, so no other may follow in this term.
	failure error
}

// commit stores the progress: first in the state, beside the last checkpoint, and then as the sink's echo.
func (t *term) commit() error {
	c := &t.checkpoints
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil {
		return c.failure
	}
	ctx, cancel := context.WithTimeout(t.lasting, sinkCallTimeout)
	defer cancel()
	next := t.progress.checkpoint()
	next.Echo, next.Layout, next.SavedAt = rand.Text(), t.lease.Layout(), time.Now()
	if c.failure = t.lease.SaveCheckpoint(ctx, t.lane.Name, t.number, c.last, next); c.failure == nil {
		c.failure = t.writer.Echo(ctx, next.Echo)
	}
	c.last = next
	return c.failure
}
