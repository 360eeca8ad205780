package reconcile

import (
	"context"
	"fmt"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
)

// serve does what commands have asked of the lane, or sets it going.
func (r *Reconciler) serve(ctx context.Context, requests []state.Request) error {
	earlier := r.waiting
	r.waiting = nil
	for _, request := range requests {
		var answer *state.Answer
		var err error
		switch request.Kind {
		case state.Review:
			if !slices.ContainsFunc(earlier, func(other state.Request) bool { return other.ID == request.ID }) {
				err = r.checkNow(ctx)
			}
			fallthrough
		case state.Reach:
			r.waiting = append(r.waiting, request)
		case state.Resnapshot:
			answer = &state.Answer{}
			if answer.Error, err = r.Catalog.RequestRebuild(request); err == nil && answer.Error == "" {
				r.Inspect(r.Catalog.Current().Target(request.Mapping).Owner)
			}
		case state.Rewrite:
			answer, err = r.Lane.Rewrite(ctx, request)
		case state.Pause, state.Resume:
			answer = &state.Answer{}
			answer.Error, err = r.Catalog.SetPaused(request.Mapping, request.Kind == state.Pause)
		case state.Publish:
			answer = &state.Answer{}
			answer.Error, err = r.Catalog.Approve(request.Generation)
		case state.Retire:
			answer = r.retire(ctx, request)
		default:
			answer = &state.Answer{Error: fmt.Sprintf("the running service is too old to know the request %q", request.Kind)}
		}
		if err == nil && answer != nil {
			err = r.Store.Answer(ctx, request.ID, *answer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// AnswerWaiting answers the requests whose time the tail has reached, once all that it has met is in the catalog.
func (r *Reconciler) AnswerWaiting(ctx context.Context) error {
	if !slices.ContainsFunc(r.waiting, r.reached) {
		return nil
	}
	if err := r.Reconcile(ctx); err != nil {
		return err
	}
	var left []state.Request
	for _, request := range r.waiting {
		if !r.reached(request) || slices.ContainsFunc(r.Catalog.Current().Targets, func(target state.Target) bool {
			return concerns(request, &target) && r.undecided(target)
		}) {
			left = append(left, request)
		} else if err := r.Store.Answer(ctx, request.ID, state.Answer{}); err != nil {
			return err
		}
	}
	r.waiting = left
	return nil
}

// concerns reports whether a request that waits for a time waits for a target.
func concerns(request state.Request, target *state.Target) bool {
	return !target.Left && !target.Paused &&
		(len(request.Mappings) == 0 || slices.Contains(request.Mappings, target.Definition.Name))
}

// reached reports whether every generation that a request concerns has come as far as its time.
func (r *Reconciler) reached(request state.Request) bool {
	for target, g := range r.Catalog.Current().Generations() {
		if concerns(request, target) && !g.IsPrevious() && !r.Lane.Reached(g.Number, request.Time) {
			return false
		}
	}
	return true
}

// undecided reports whether an inspection or a republishing may yet change what the catalog says of a target.
func (r *Reconciler) undecided(target state.Target) bool {
	memory, newest := r.memoryOf(target.Owner), target.Newest()
	republishing := r.plans() && newest != nil && newest.Stage == state.Serving && !newest.Frozen &&
		newest.Waiting.IsZero() && (memory.step.running() || memory.published != newest.Number)
	inspecting := memory.inspectionDue || len(memory.changed) > 0 || memory.inspection != nil
	return inspecting || r.dropMayFollow(memory) || republishing
}

// checkNow does at once the checks that otherwise run every few seconds.
func (r *Reconciler) checkNow(ctx context.Context) error {
	if err := r.Lane.CheckSink(ctx); err != nil || !r.plans() {
		return err
	}
	for _, target := range r.Catalog.Current().Targets {
		if memory := r.memoryOf(target.Owner); target.Held() != "" || target.Kept {
			memory.inspectionDue, memory.published = true, 0
		}
	}
	return r.Catalog.LiftHolds()
}

// retire returns nil while the work goes on beside the tail. The request is then seen, and answered, at a later poll.
func (r *Reconciler) retire(ctx context.Context, request state.Request) *state.Answer {
	target := r.Catalog.Current().Target(request.Mapping)
	if target == nil {
		return &state.Answer{}
	}
	if !target.Left {
		return &state.Answer{Error: "the running service still has the mapping in its config: reload or restart it first"}
	}
	if memory, stepper := r.memoryOf(target.Owner), r.stepper(target); !memory.step.running() {
		memory.step = r.Jobs.start(ctx, func(ctx context.Context) error { return stepper.retire(ctx, request) })
	}
	return nil
}
