package apply

import (
	"context"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// deliver sends the writes, and brings the dead letters up to date.
//
// A refused document is deleted from its location, so that nothing stale is served. Its letter is stored before that
// delete: a later good write then either finds the letter and clears it, or is already there, which the delete shows.
func (b *writeBatch) deliver(ctx context.Context) error {
	g := b.generation
	results, err := b.send(ctx, b.pending)
	if err != nil || g.Record.Load().Frozen {
		return err
	}
	letters := b.unwritable
	var refused []pendingWrite
	for i, p := range b.pending {
		if results[i].Outcome == sinks.Refused {
			p.Write = sinks.Write{Location: p.Location, Version: p.Version.AsDelete()}
			refused, letters = append(refused, p), append(letters, letterFor(p, results[i].Reason))
			letters[len(letters)-1].Retry = results[i].Retry
		}
	}
	if len(letters) > 0 {
		g.hasDeadLetters.Store(true)
		if err := g.Letters.Record(ctx, letters); err != nil {
			return err
		}
		g.Monitor.CountLetters(g.InSink.Definition.Name, letters)
		if b.refused += len(letters); slices.ContainsFunc(letters, func(l state.Letter) bool { return l.Retry }) {
			g.retries.wanted.Store(true)
		}
	}
	removals, err := b.send(ctx, refused)
	if err != nil || !g.hasDeadLetters.Load() {
		return err
	}

	// A document with several locations has got through only if it has at all of them.
	failed := map[state.DocumentKey]bool{}
	for i, p := range b.pending {
		if outcome := results[i].Outcome; !p.Version.IsDelete() && (outcome == sinks.Refused || outcome == sinks.Deferred) {
			failed[p.document.Key()] = true
		}
	}
	var outdated []state.Outcome
	for _, p := range b.pending {
		if !p.Version.IsDelete() && !failed[p.document.Key()] {
			outdated = append(outdated, state.Outcome{Document: p.document, Version: p.Version})
		}
	}
	for i, p := range refused {
		b.removalMissed = b.removalMissed || removals[i].Outcome == sinks.Deferred
		if removals[i].Outcome == sinks.Superseded {
			outdated = append(outdated, state.Outcome{Document: p.document, Version: p.Version})
		}
	}
	return g.Letters.Clear(ctx, outdated)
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
