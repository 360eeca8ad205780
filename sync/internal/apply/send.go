package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	maxDeferralBackoff = 2 * time.Second
	// The patience is how long deferred writes are repeated while the sink takes none of them. In the tail, or in its
	// turn, every other mapping waits meanwhile.
	turnPatience = 500 * time.Millisecond
	copyPatience = 5 * time.Second
	// maxUnansweredTries is how often in a row a request may go unanswered before the term ends.
	maxUnansweredTries = 5
)

// send returns a result for each write. Those that are still Deferred are in the batch's Missed.
func (b *writeBatch) send(ctx context.Context, pending []pendingWrite) ([]sinks.Result, error) {
	g := b.generation
	results, writes, places := b.choose(pending)
	tried, reason, modelReason := slices.Clone(places), "", ""
	if g.Embeds() && len(writes) > 0 {
		var err error
		if writes, places, modelReason, err = b.addVectors(ctx, writes, places, results); err != nil {
			return nil, err
		}
	}
	for movedAt, pace := time.Now(), retry.NewBackoff(maxDeferralBackoff); len(writes) > 0; {
		answers, err := b.write(ctx, writes)
		if err != nil {
			return nil, fmt.Errorf("writing mapping %s: %w", g.InSink.Definition.Name, err)
		}
		g.Monitor.CountWrites(writes, answers)
		deferred := 0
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
		}
		writes = writes[:deferred]
		pause := pace.Next()
		if !b.worthRepeating(writes, time.Since(movedAt)+pause) {
			break
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
	if len(writes) > 0 {
		g.NoteDeferral(reason)
	} else if modelReason != "" {
		g.NoteDeferral(modelReason)
	} else if len(tried) > 0 && b.pass.kind != inTail && b.pass.kind != inReplay {
		g.NoteSuccess()
	}
	b.noteResults(pending, results, tried)
	return results, nil
}

// choose returns the writes that are worth sending with their places, and results for the others.
func (b *writeBatch) choose(pending []pendingWrite) (results []sinks.Result, writes []sinks.Write, places []int) {
	record, refusals := b.generation.Record.Load(), &b.generation.refusals
	results = make([]sinks.Result, len(pending))
	writes, places = make([]sinks.Write, 0, len(pending)), make([]int, 0, len(pending))
	refusals.mu.Lock()
	defer refusals.mu.Unlock()
	for i, p := range pending {
		switch index := p.Location.Index; {
		case record.Target.Forgets(index):
			results[i].Outcome = sinks.Superseded
		case record.Writable() && refusals.worthTrying(index, p.Version.IsDelete(), b.pass.kind == inTail):
			writes, places = append(writes, p.Write), append(places, i)
		default:
			results[i].Outcome = sinks.Deferred
		}
	}
	return results, writes, places
}

// worthRepeating takes the writes that were deferred, and how long the sink will have taken nothing by the next try.
func (b *writeBatch) worthRepeating(writes []sinks.Write, waited time.Duration) bool {
	g := b.generation
	if len(writes) == 0 || !g.Record.Load().Writable() {
		return false
	}
	if b.pass.kind == inCopy {
		return waited < copyPatience
	}
	// An index that has had its patience gets none until it takes all of a request.
	return waited < turnPatience && slices.ContainsFunc(writes, func(w sinks.Write) bool {
		return !g.refusals.isDeferringWrite(w)
	})
}

func (b *writeBatch) noteResults(pending []pendingWrite, results []sinks.Result, tried []int) {
	for i, p := range pending {
		if results[i].Outcome == sinks.Deferred {
			b.pass.missed.add(p.Location.Index, p.Version.IsDelete())
		}
	}
	type outcomes struct{ took, missed bool }
	byIndex := map[string]*outcomes{}
	var last *outcomes
	var lastIndex string
	for _, i := range tried {
		deferred, index := results[i].Outcome == sinks.Deferred, pending[i].Location.Index
		if pending[i].Version.IsDelete() && !deferred {
			continue // a full cache takes those
		}
		if last == nil || index != lastIndex {
			last, lastIndex = cmp.Or(byIndex[index], new(outcomes)), index
			byIndex[index] = last
		}
		last.took, last.missed = last.took || !deferred, last.missed || deferred
	}
	for index, found := range byIndex {
		if b.generation.refusals.noteUpserts(index, found.took, found.missed); !found.took {
			b.pass.missed.addVain(index)
		}
	}
}

// write is one call of the sink, which is repeated if it goes unanswered.
func (b *writeBatch) write(ctx context.Context, writes []sinks.Write) ([]sinks.Result, error) {
	g := b.generation
	if err := g.unanswered.check(writes); err != nil {
		return nil, err
	}
	for try, pace := 1, retry.NewBackoff(maxDeferralBackoff); ; try++ {
		results, err := g.Writer.Write(ctx, g.InSink, writes)
		if err == nil && len(results) != len(writes) {
			err = fmt.Errorf("the sink gave %d results for %d writes", len(results), len(writes))
		}
		if !errors.Is(err, sinks.ErrUnanswered) || try == maxUnansweredTries {
			return results, err
		}
		b.wentUnanswered = true
		g.Monitor.Deferred.Add(int64(len(writes)))
		if err := cmp.Or(g.unanswered.add(writes), pace.Wait(ctx)); err != nil {
			return nil, err
		}
	}
}
