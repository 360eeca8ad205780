package lane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

const sinkCheckTimeout = 30 * time.Second

// CheckSink fails if the sink has lost our writes, and gives up the generations whose data it has lost.
func (t *term) CheckSink(ctx context.Context) error {
	var all, written []sinks.Generation
	for target, g := range t.Catalog.Current().Generations() {
		if target.Left || g.Stage < state.Copying || g.Wiped {
			continue
		}
		if all = append(all, target.InSink(g)); !g.Frozen && !plan.GivesWay(target, g, nil) {
			written = append(written, target.InSink(g))
		}
	}
	wiped, refusal, err := t.check(ctx, all)
	// The block of a generation that is being given up is no problem, and must not make resnapshot give up.
	if refusal != nil && len(written) < len(all) {
		_, refusal, err = t.check(ctx, written)
	}
	if err != nil {
		return err
	}
	// A sink that is full or blocked can still take the deletes, or the new generation, that would cure it.
	t.lane.sinkCheck.Set(refusal)
	if len(wiped) == 0 {
		return nil
	}
	return t.Catalog.MarkWiped(ctx, wiped)
}

// check tells the sink's word that it would refuse writes from an error that ends the term.
func (t *term) check(ctx context.Context, generations []sinks.Generation) (wiped []int64, refusal, err error) {
	checkCtx, cancel := context.WithTimeout(ctx, sinkCheckTimeout)
	defer cancel()
	wiped, err = t.Checkpoints.Writer.Check(checkCtx, generations)
	if err != nil && (errors.Is(err, sinks.ErrFenced) || failure.Classify(err) != failure.Transient || ctx.Err() != nil) {
		return nil, nil, fmt.Errorf("checking the sink: %w", err)
	}
	return wiped, err, nil
}

// giveWay freezes a generation that keeps the tail from serving a resnapshot. One in a sink that is only overloaded,
// and so passes its check, is waited for.
func (t *term) giveWay(ctx context.Context, number int64) error {
	requests, err := t.store.Requests(ctx, t.lane.Name())
	if err == nil {
		err = t.Catalog.Refresh(ctx)
	}
	target, g := t.Catalog.Current().Generation(number)
	if err != nil || g == nil || !plan.GivesWay(target, g, requests) {
		return err
	}
	_, refusal, err := t.check(ctx, []sinks.Generation{target.InSink(g)})
	if refusal == nil {
		return err
	}
	gap := state.Reason{Cause: state.CauseRequested, Text: "resnapshot was run while " + refusal.Error()}
	return t.Catalog.MarkGap(ctx, number, gap, true)
}
