package lane

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	busyCheckpointInterval = time.Second
	// A checkpoint is itself a write that moves the stream on, so an idle lane must not make one for every move.
	idleCheckpointInterval = 10 * time.Second
	// MaxCheckpointAge is how old the checkpoint of a healthy lane can be.
	MaxCheckpointAge = idleCheckpointInterval + 2*busyCheckpointInterval
	// A check asks about every index, so beyond a hundred targets it comes less often.
	sinkCheckInterval, sinkCheckPerTarget = 3 * time.Second, 30 * time.Millisecond
)

// upkeep commits and checks the sink beside the loop, so that neither waits for the other.
func (t *term) upkeep(ctx context.Context) error {
	progress := t.Checkpoints.Progress
	committedAt, checkedAt := time.Now(), time.Now()
	var cost time.Duration
	var gained int
	for retry.Sleep(ctx, busyCheckpointInterval) == nil {
		// Where an echo is dear, as in a Redis Cluster under many writes, checkpoints get a tenth of the time.
		waited := time.Since(committedAt)
		if progress.WorthSaving() && waited >= 10*cost || waited >= idleCheckpointInterval {
			began := time.Now()
			if err := t.Checkpoints.Commit(); err != nil {
				return err
			}
			committedAt, cost = time.Now(), time.Since(began)
		}
		targets := time.Duration(len(t.Catalog.Current().Targets))
		if time.Since(checkedAt) >= max(sinkCheckInterval, targets*sinkCheckPerTarget) {
			if err := t.CheckSink(ctx); err != nil {
				return err
			}
			checkedAt = time.Now()
		}
		// A term that fails again at once does not get here, so its problem keeps its date.
		if gains := progress.Gains(); gains > gained || progress.AtRest() {
			gained = gains
			t.Monitor.Recovered()
		}
		t.Monitor.SetStuck(t.stuck())
		t.Monitor.Save(ctx, t.store, t.lane.Name())
	}
	return nil
}
