package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

const (
	maxDeferralBackoff = 2 * time.Second
	// deferralGrace is how long a sink may defer writes before that counts as a problem.
	deferralGrace = 2 * time.Second
)

// errReadTooOld means that what was read has waited too long to be sent, and must be read again.
var errReadTooOld = errors.New("the sink did not take a page in time")

// deliver sends the writes, and brings the dead letters up to date.
//
// A refused document is deleted from its location, so that nothing stale is served. Its letter is stored before that
// delete: a later good write then either finds the letter and clears it, or is already there, which the delete shows.
func (b *writeBatch) deliver(ctx context.Context) error {
	g := b.generation
	results, err := b.send(ctx, b.pending, b.expires)
	if err != nil {
		return err
	}
	letters := b.unwritable
	var refused []pendingWrite
	for i, p := range b.pending {
		if results[i].Outcome == sinks.Refused {
			p.Version, p.Body = p.Version.AsDelete(), nil
			refused, letters = append(refused, p), append(letters, letterFor(p, results[i].Reason))
		}
	}
	if len(letters) > 0 {
		g.hasDeadLetters.Store(true)
		if err := g.Letters.Record(ctx, letters); err != nil {
			return err
		}
		g.Monitor.CountLetters(g.InSink.Definition.Name, letters)
	}
	// A late delete does no harm, and a letter that is stored must be followed through.
	removals, err := b.send(ctx, refused, false)
	if err != nil || !g.hasDeadLetters.Load() {
		return err
	}

	var outdated []state.Outcome
	for i, p := range b.pending {
		if results[i].Outcome != sinks.Refused && !p.Version.IsDelete() {
			outdated = append(outdated, state.Outcome{Document: p.document, Version: p.Version})
		}
	}
	for i, p := range refused {
		if removals[i].Outcome == sinks.Superseded {
			outdated = append(outdated, state.Outcome{Document: p.document, Version: p.Version})
		}
	}
	return g.Letters.Clear(ctx, outdated)
}

// send repeats the writes until none is deferred, and returns a result for each.
func (b *writeBatch) send(ctx context.Context, pending []pendingWrite, expires bool) ([]sinks.Result, error) {
	g := b.generation
	results := make([]sinks.Result, len(pending))
	writes, places := make([]sinks.Write, len(pending)), make([]int, len(pending))
	for i, p := range pending {
		writes[i], places[i] = p.Write, i
	}
	movedAt, pace := time.Now(), retry.NewBackoff(maxDeferralBackoff)
	blocker := health.Blocker{Monitor: g.Monitor}
	defer blocker.Set(nil)
	for len(writes) > 0 {
		if expires && time.Since(movedAt) > MaxReadAge {
			return nil, errReadTooOld
		}
		answers, err := g.Writer.Write(ctx, g.InSink, writes)
		if err != nil {
			return nil, fmt.Errorf("writing mapping %s: %w", g.InSink.Definition.Name, err)
		}
		if len(answers) != len(writes) {
			return nil, fmt.Errorf("the sink gave %d results for %d writes", len(answers), len(writes))
		}
		g.Monitor.CountWrites(writes, answers)
		deferred, reason := 0, ""
		for i, answer := range answers {
			results[places[i]] = answer
			if answer.Outcome == sinks.Refused && writes[i].Version.IsDelete() {
				return nil, fmt.Errorf("the sink refuses to delete %s: %s", writes[i].Location, answer.Reason)
			}
			if answer.Outcome == sinks.Deferred {
				writes[deferred], places[deferred], reason = writes[i], places[i], answer.Reason
				deferred++
			}
		}
		if deferred < len(writes) {
			movedAt = time.Now()
			pace.Reset()
			blocker.Set(nil)
		} else if time.Since(movedAt) > deferralGrace {
			blocker.Set(fmt.Errorf("the sink takes no writes for mapping %s: %s", g.InSink.Definition.Name, reason))
		}
		if writes = writes[:deferred]; deferred > 0 {
			if err := pace.Wait(ctx); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func letterFor(p pendingWrite, reason string) state.Letter {
	letter := state.Letter{
		Document: p.document, Key: p.Location.Key, Index: p.Location.Index, Reason: reason, Version: p.Version,
	}
	if p.Location == (mapping.Location{}) {
		letter.Key = mapping.Spell(p.document.ID)
	}
	return letter
}
