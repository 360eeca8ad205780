package apply

import (
	"context"
	"errors"
	"slices"

	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/embed"
)

// vectorsPending ends the first try of a job's page, so that the model is waited for outside the turn.
type vectorsPending struct{ *embed.Batch }

func (vectorsPending) Error() string { return "waiting for a model" }
func (vectorsPending) Unwrap() error { return ErrDeferred }

// Embeds reports whether the generation's writes may have to wait for a model.
func (g *Generation) Embeds() bool { return len(g.InSink.Definition.Embed) > 0 }

// pageWithVectors is Page for work that may need new vectors, and is safe to repeat.
func (g *Generation) pageWithVectors(ctx context.Context, p *pass, work func() error) error {
	p.mayRepeat = true
	err := g.Page(ctx, work)
	if pending, ok := errors.AsType[vectorsPending](err); ok {
		p.mayRepeat, p.modelAnswers = false, pending.Wait(ctx) && !pending.Failed()
		return g.Page(ctx, work)
	}
	return err
}

// addVectors completes the bodies of the writes that are to be sent, and returns those that it could. The others get
// their results: deferred with the reason that it returns, or refused.
func (b *writeBatch) addVectors(
	ctx context.Context, writes []sinks.Write, places []int, results []sinks.Result,
) (_ []sinks.Write, _ []int, reason string, _ error) {
	g := b.generation
	bodies := make([][]byte, len(writes))
	for i, write := range writes {
		bodies[i] = write.Body
	}
	// Only a copy keeps nobody else waiting. The tail leaves to a job what does not come soon.
	calls, waiting := ctx, ctx
	if b.pass.kind != inCopy {
		patience := turnPatience
		if b.pass.mayRepeat || !b.pass.modelAnswers && slices.ContainsFunc(writes, g.refusals.isDeferringWrite) {
			patience = 0
		}
		var stop context.CancelFunc
		waiting, stop = context.WithTimeout(ctx, patience)
		defer stop()
		if !b.pass.mayRepeat {
			calls, stop = context.WithCancel(ctx)
			defer stop()
		}
	}
	batch := g.Models.Start(calls, g.Mapping, bodies)
	if !batch.Wait(waiting) && b.pass.mayRepeat {
		return nil, nil, "", vectorsPending{batch}
	}
	kept := 0
	for i, write := range writes {
		var err error
		if !write.Version.IsDelete() {
			write.Body, err = batch.Body(i)
		}
		switch {
		case err == nil:
			writes[kept], places[kept] = write, places[i]
			kept++
		case errors.As(err, new(embed.Refusal)):
			results[places[i]] = sinks.Result{Outcome: sinks.Refused, Reason: err.Error()}
		default:
			results[places[i]], reason = sinks.Result{Outcome: sinks.Deferred}, err.Error()
		}
	}
	return writes[:kept], places[:kept], reason, ctx.Err()
}
