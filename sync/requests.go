package sync

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

// serve does what commands have asked of the lane, or sets it going.
func (t *term) serve(ctx context.Context, requests []state.Request) error {
	earlier := t.waiting
	t.waiting = nil
	for _, request := range requests {
		var answer *state.Answer
		var err error
		switch request.Kind {
		case state.Review:
			if !slices.ContainsFunc(earlier, func(r state.Request) bool { return r.ID == request.ID }) {
				err = t.lookAgain(ctx)
			}
			fallthrough
		case state.Reach:
			t.waiting = append(t.waiting, request)
		case state.Resnapshot:
			answer, err = t.requestGeneration(ctx, request)
		case state.Rewrite:
			answer, err = t.rewrite(ctx, request)
		case state.Retire:
			answer = t.retire(ctx, request)
		default:
			answer = &state.Answer{Error: fmt.Sprintf("the running service is too old to know the request %q", request.Kind)}
		}
		if err == nil && answer != nil {
			err = t.lease.Answer(ctx, request.ID, *answer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// answerWaiting answers the requests whose time the tail has reached, once all that it has met is in the catalog.
func (t *term) answerWaiting(ctx context.Context) error {
	ready := func(r state.Request) bool { return t.caughtUpTo(r.Time) }
	if !slices.ContainsFunc(t.waiting, ready) {
		return nil
	}
	if err := t.reconcile(ctx); err != nil {
		return err
	}
	for _, target := range t.catalog.Load().Targets {
		if r := t.reviewOf(target.Owner); !target.Left && (r.due || t.doubting(r) || t.confirming(&target)) {
			return nil
		}
	}
	for _, request := range t.waiting {
		if ready(request) {
			if err := t.lease.Answer(ctx, request.ID, state.Answer{}); err != nil {
				return err
			}
		}
	}
	t.waiting = slices.DeleteFunc(t.waiting, ready)
	return nil
}

// confirming reports whether a target that the catalog shows as serving is still being looked after.
func (t *term) confirming(target *state.Target) bool {
	newest := target.Newest()
	return t.partition == 0 && newest != nil && newest.Stage == state.Serving && !newest.Frozen &&
		(t.jobs.steps[target.Owner].running() || !t.jobs.confirmed[newest.Number])
}

// lookAgain does at once the checks that otherwise run every few seconds.
func (t *term) lookAgain(ctx context.Context) error {
	if err := t.checkSink(ctx); err != nil || t.partition != 0 {
		return err
	}
	for _, target := range t.catalog.Load().Targets {
		if target.Held() != "" || target.Kept {
			t.reviewOf(target.Owner).due = true
			clear(t.jobs.confirmed)
		}
	}
	return t.updateCatalog(ctx, liftHolds)
}

func (t *term) requestGeneration(ctx context.Context, request state.Request) (*state.Answer, error) {
	var answer state.Answer
	return &answer, t.updateCatalog(ctx, func(catalog *state.Catalog) {
		target := catalog.Target(request.Mapping)
		if answer.Error = disagreement(target, request.Mapping, request.Fingerprint); answer.Error == "" {
			target.Requested, target.Hold = &request.Permits, ""
			t.reviewOf(target.Owner).due = true
		}
	})
}

// rewrite runs in the tail's goroutine like a batch of events, so it cannot undo a newer write.
func (t *term) rewrite(ctx context.Context, request state.Request) (*state.Answer, error) {
	r := t.replica(request.Generation)
	if r == nil || r.record.Load().Frozen {
		return &state.Answer{Error: "the generation was replaced or is held"}, nil
	}
	now, err := t.service.primary.Now(ctx)
	if err != nil {
		return nil, err
	}
	c := newChanges(r.mapping)
	for _, document := range request.Documents {
		if known := r.record.Load().Collection(document.Namespace); known != nil && !known.Dropped {
			c.reread(document, now)
		}
	}
	if err := r.apply(ctx, c); err != nil {
		return nil, err
	}
	out := r.newOutbox()
	for _, location := range request.Locations {
		out.add(parcel{Write: sinks.Write{Location: location, Version: sinks.DeleteAt(request.Time)}})
	}
	return &state.Answer{}, out.close(ctx)
}

// retire returns nil while the work goes on beside the tail. The request is then seen, and answered, at a later poll.
func (t *term) retire(ctx context.Context, request state.Request) *state.Answer {
	target := t.catalog.Load().Target(request.Mapping)
	switch {
	case target == nil:
		return &state.Answer{}
	case !target.Left:
		return &state.Answer{Error: "the running service still has the mapping in its config: restart it first"}
	case !t.jobs.steps[target.Owner].running():
		t.jobs.steps[target.Owner] = t.spawn(ctx, func(ctx context.Context) error {
			if err := t.removeBelow(ctx, target.Owner, math.MaxInt64); err != nil {
				return err
			}
			return t.updateCatalog(ctx, func(catalog *state.Catalog) {
				// If another partition has brought the mapping back meanwhile, it starts from nothing.
				if target := catalog.Target(request.Mapping); target != nil && !target.Left {
					target.Generations = nil
				} else {
					catalog.Remove(request.Mapping)
				}
			})
		})
	}
	return nil
}
