package sync

import (
	"context"
	"errors"
	"fmt"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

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
