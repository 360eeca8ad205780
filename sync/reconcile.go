package sync

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
)

// poll picks up what other processes have recorded.
func (t *term) poll(ctx context.Context) error {
	t.polledAt = time.Now()
	requests, err := t.lease.Requests(ctx, t.lane.Name)
	if err != nil {
		return err
	}
	// The catalog is read second, so that it is no older than what a request refers to.
	if t.service.opts.Partitions > 1 {
		catalog, err := t.service.store.Catalog(ctx, t.lane.Name, t.catalog.Load().Revision)
		if err != nil {
			return err
		}
		// Once there are fewer partitions, no later leader fences the sink against this one.
		if catalog.Layout > t.lease.Layout() {
			return state.ErrDeposed
		}
		t.takeCatalog(catalog)
	}
	if err := t.attach(ctx); err != nil {
		return err
	}
	if err := t.serve(ctx, requests); err != nil {
		return err
	}
	if err := t.reconcile(ctx); err != nil {
		return err
	}
	return t.answerWaiting(ctx)
}

// reconcile brings the term into line with the catalog, and the catalog with the source. With nothing to do it does
// no I/O.
func (t *term) reconcile(ctx context.Context) error {
	if err := t.attach(ctx); err != nil {
		return err
	}
	if err := t.reviewTargets(ctx); err != nil {
		return err
	}
	if err := t.attach(ctx); err != nil {
		return err
	}
	t.startJobs(ctx)
	return nil
}
