package lane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

const (
	busyCheckpointInterval = time.Second
	// A checkpoint is itself a write that moves the stream on, so an idle lane must not make one for every move.
	idleCheckpointInterval = 10 * time.Second
	// MaxCheckpointAge is how old the checkpoint of a healthy lane can be.
	MaxCheckpointAge  = idleCheckpointInterval + 2*busyCheckpointInterval
	sinkCheckInterval = 3 * time.Second
	sinkCheckTimeout  = 30 * time.Second
)

// upkeep commits and checks the sink beside the loop, so that neither waits for the other.
func (t *term) upkeep(ctx context.Context) error {
	progress := t.Checkpoints.Progress
	committedAt, checkedAt := time.Now(), time.Now()
	var cost time.Duration
	var gained int
	for retry.Sleep(ctx, busyCheckpointInterval) == nil {
		// Where an echo is dear, as in the 16,384 slots of a Redis Cluster, checkpoints get a tenth of the time.
		waited := time.Since(committedAt)
		if progress.WorthSaving() && waited >= 10*cost || waited >= idleCheckpointInterval {
			began := time.Now()
			if err := t.Checkpoints.Commit(); err != nil {
				return err
			}
			committedAt, cost = time.Now(), time.Since(began)
		}
		if time.Since(checkedAt) >= sinkCheckInterval {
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
		t.Monitor.Save(ctx, t.store, t.lane.Name())
	}
	return nil
}

// CheckSink fails if the sink has lost our writes, and gives up the generations whose data it has lost.
func (t *term) CheckSink(ctx context.Context) error {
	var generations []sinks.Generation
	for target, g := range t.Catalog.Current().Generations() {
		if !target.Left && g.Stage >= state.Copying && !g.Wiped {
			generations = append(generations, target.InSink(g))
		}
	}
	checkCtx, cancel := context.WithTimeout(ctx, sinkCheckTimeout)
	defer cancel()
	wiped, err := t.Checkpoints.Writer.Check(checkCtx, generations)
	if err != nil && (errors.Is(err, sinks.ErrFenced) || failure.Classify(err) != failure.Transient || ctx.Err() != nil) {
		return fmt.Errorf("checking the sink: %w", err)
	}
	// A sink that is full or blocked can still take the deletes, or the new generation, that would cure it.
	t.lane.sinkCheck.Set(err)
	if len(wiped) == 0 {
		return nil
	}
	return t.Catalog.MarkWiped(ctx, wiped)
}
