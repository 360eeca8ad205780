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
	maxDeferralBackoff = 2 * time.Second
	// deferralGrace is how long a sink may defer writes before that counts as a problem.
	deferralGrace = 2 * time.Second
)

// errPerished means that what was read has waited too long to be sent, and must be read again.
var errPerished = errors.New("the sink did not take a page in time")

// deliver sends the parcels, and brings the dead letters up to date.
//
// A refused document is deleted from its location, so that nothing stale is served. Its letter is stored before that
// delete: a later good write then either finds the letter and clears it, or is already there, which the delete shows.
func (o *outbox) deliver(ctx context.Context) error {
	r := o.replica
	results, err := o.send(ctx, o.parcels, o.perishable)
	if err != nil {
		return err
	}
	letters := o.unplaced
	var refused []parcel
	for i, p := range o.parcels {
		if results[i].Outcome == sinks.Refused {
			p.Version, p.Body = p.Version.AsDelete(), nil
			refused, letters = append(refused, p), append(letters, letterFor(p, results[i].Reason))
		}
	}
	if len(letters) > 0 {
		r.lettered.Store(true)
		if err := r.letters.Record(ctx, letters); err != nil {
			return err
		}
		r.monitor.lettered(r.generation.Definition.Name, letters)
	}
	// A late delete does no harm, and a letter that is stored must be followed through.
	removals, err := o.send(ctx, refused, false)
	if err != nil || !r.lettered.Load() {
		return err
	}

	var settled []state.Outcome
	for i, p := range o.parcels {
		if results[i].Outcome != sinks.Refused && !p.Version.IsDelete() {
			settled = append(settled, state.Outcome{Document: p.document, Version: p.Version})
		}
	}
	for i, p := range refused {
		if removals[i].Outcome == sinks.Superseded {
			settled = append(settled, state.Outcome{Document: p.document, Version: p.Version})
		}
	}
	return r.letters.Clear(ctx, settled)
}

// send writes the parcels until none is deferred, and returns a result for each.
func (o *outbox) send(ctx context.Context, parcels []parcel, perishable bool) ([]sinks.Result, error) {
	r := o.replica
	results := make([]sinks.Result, len(parcels))
	writes, places := make([]sinks.Write, len(parcels)), make([]int, len(parcels))
	for i, p := range parcels {
		writes[i], places[i] = p.Write, i
	}
	movedAt, pace := time.Now(), retry.NewBackoff(maxDeferralBackoff)
	defer r.monitor.unstuck(o)
	for len(writes) > 0 {
		if perishable && time.Since(movedAt) > shelfLife {
			return nil, errPerished
		}
		answers, err := r.writer.Write(ctx, r.generation, writes)
		if err != nil {
			return nil, fmt.Errorf("writing mapping %s: %w", r.generation.Definition.Name, err)
		}
		if len(answers) != len(writes) {
			return nil, fmt.Errorf("the sink gave %d results for %d writes", len(answers), len(writes))
		}
		r.monitor.wrote(writes, answers)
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
			r.monitor.unstuck(o)
		} else if time.Since(movedAt) > deferralGrace {
			r.monitor.stuck(o, fmt.Errorf("the sink takes no writes for mapping %s: %s", r.generation.Definition.Name, reason))
		}
		if writes = writes[:deferred]; deferred > 0 {
			if err := pace.Wait(ctx); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}
