package sync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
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

// checkSink fails if the sink has lost our writes, and gives up the generations whose data it has lost.
func (t *term) checkSink(ctx context.Context) error {
	var generations []sinks.Generation
	for _, target := range t.catalog.Load().Targets {
		for _, generation := range target.Generations {
			if !target.Left && generation.Stage >= state.Copying && !generation.Wiped {
				generations = append(generations, target.InSink(&generation))
			}
		}
	}
	checkCtx, cancel := context.WithTimeout(ctx, sinkCallTimeout)
	defer cancel()
	wiped, err := t.writer.Check(checkCtx, generations)
	if err != nil && (errors.Is(err, sinks.ErrFenced) || classify(err) != transient || ctx.Err() != nil) {
		return fmt.Errorf("checking the sink: %w", err)
	}
	// A sink that is full or blocked can still take the deletes, or the new generation, that would cure it.
	t.lane.monitor.checked(err)
	if len(wiped) == 0 {
		return nil
	}
	// One that was swept meanwhile has left the catalog, so it is not found here.
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		for _, number := range wiped {
			if _, generation := catalog.Generation(number); generation != nil {
				generation.MarkGap(state.Reason{Cause: causeSinkLost, Text: "its data was deleted or restored in the sink"})
				generation.Wiped, generation.Frozen = true, true
			}
		}
	})
}
