package sync

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	busyCheckpointInterval = time.Second
	// A checkpoint is itself a write that moves the stream on, so an idle lane must not make one for every move.
	idleCheckpointInterval = 10 * time.Second
	sinkCheckInterval      = 3 * time.Second
	sinkCallTimeout        = 30 * time.Second
)

// upkeep commits and watches over the sink, beside the tail, so that neither waits for the other.
func (t *term) upkeep(ctx context.Context) error {
	committedAt, checkedAt := time.Now(), time.Now()
	var cost time.Duration
	var gained int
	for retry.Sleep(ctx, busyCheckpointInterval) == nil {
		// Where an echo is dear, as in the 16,384 slots of a Redis Cluster, checkpoints get a tenth of the time.
		waited := time.Since(committedAt)
		if t.progress.worthSaving() && waited >= 10*cost || waited >= idleCheckpointInterval {
			began := time.Now()
			if err := t.commit(); err != nil {
				return err
			}
			committedAt, cost = time.Now(), time.Since(began)
		}
		if time.Since(checkedAt) >= sinkCheckInterval {
			if err := t.checkSink(ctx); err != nil {
				return err
			}
			checkedAt = time.Now()
		}
		// A term that fails again at once does not get here, so its problem keeps its date.
		if gains := t.progress.gains(); gains > gained || t.progress.atRest() {
			gained = gains
			t.lane.monitor.recovered()
		}
		t.lane.saveProblem(ctx, t.lease)
	}
	return nil
}
