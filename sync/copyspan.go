package sync

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// shelfLife is how long after a read its writes may land unchecked. The sink still remembers every delete made since.
const shelfLife = sinks.DeleteMemory / 3

// errOvertaken ends the term with the read still pinned, so that the next term replays the deletes.
var errOvertaken = errors.New("a page of the copy reached the sink late, after some of its documents had gone")

// copied is the yield of a span.
type copied struct {
	documents, bytes int
}

// copySpan writes the documents of a span, beside the tail. The checkpoint is pinned until they are known to have done
// no harm, and stays pinned after an error.
func (r *replica) copySpan(
	ctx context.Context, from source, p *progress, ns mapping.Namespace, span snapshot.Span,
) (copied, error) {
	for {
		var yield copied
		pinned, perishes := p.pin(r.generation.Number), time.Now().Add(shelfLife)
		err := from.Range(ctx, r.query(ns, pinned.notBefore), span, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				yield.bytes += len(row.Source)
				if row.Wanted() {
					yield.documents++
				}
			}
			return r.copyPage(ctx, ns, page, perishes)
		})
		if err != nil && !errors.Is(err, errPerished) {
			return copied{}, err
		}
		p.unpin(pinned)
		if err == nil {
			return yield, nil
		}
	}
}

func (r *replica) copyPage(ctx context.Context, ns mapping.Namespace, page snapshot.Page, perishes time.Time) error {
	out := r.newOutbox()
	// A read that is slow in itself would never be sent if the time for sending counted from its start.
	out.perishes = time.Now().Add(shelfLife)
	for _, row := range page.Rows {
		out.addRow(ns, row, page.At)
	}
	parcels, unplaced := out.parcels, out.unplaced
	err := out.flush(ctx)
	if err != nil && !errors.Is(err, errPerished) {
		return err
	}
	if time.Now().After(perishes) {
		if err := r.confirmPlaces(ctx, ns, parcels, page.At); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return r.confirmLetters(ctx, ns, unplaced)
}

// confirmPlaces fails with errOvertaken if the tail may have deleted one of the documents that were written late, which
// it does when one goes, moves or is refused.
func (r *replica) confirmPlaces(ctx context.Context, ns mapping.Namespace, parcels []parcel, at bson.Timestamp) error {
	var ids []bson.RawValue
	var documents []state.Document
	unconfirmed := map[mapping.Location]bool{}
	for _, p := range parcels {
		if !p.Version.IsDelete() {
			ids, documents, unconfirmed[p.Location] = append(ids, p.document.ID), append(documents, p.document), true
		}
	}
	err := r.readAgain(ctx, ns, ids, func(page snapshot.Page) {
		for _, row := range page.Rows {
			if row.Shaped == nil {
				continue
			}
			if location, err := r.mapping.Locate(ns, row.Source); err == nil {
				delete(unconfirmed, location)
			}
		}
	})
	if err != nil {
		return err
	}
	letters, err := r.letters.Versions(ctx, documents)
	if len(unconfirmed) > 0 || slices.ContainsFunc(letters, func(v sinks.Version) bool { return v > sinks.UpsertAt(at) }) {
		return errOvertaken
	}
	return err
}

// confirmLetters clears the letters of documents that the tail has dealt with between the read and the letter. No
// conflict in the sink can show that for a document without a location.
func (r *replica) confirmLetters(ctx context.Context, ns mapping.Namespace, letters []state.Letter) error {
	ids := make([]bson.RawValue, len(letters))
	outdated := make(map[string]state.Outcome, len(letters))
	for i, letter := range letters {
		ids[i] = letter.Document.ID
		outdated[mapping.Identity(ids[i])] = state.Outcome{Document: letter.Document, Version: letter.Version}
	}
	var scratch []byte
	err := r.readAgain(ctx, ns, ids, func(page snapshot.Page) {
		for _, row := range page.Rows {
			if !row.Wanted() {
				continue
			}
			if _, _, err := row.Render(r.mapping, ns, &scratch); err != nil {
				delete(outdated, mapping.Identity(row.ID))
			}
			scratch = scratch[:0]
		}
	})
	if err != nil || len(outdated) == 0 {
		return err
	}
	outcomes := make([]state.Outcome, 0, len(outdated))
	for _, outcome := range outdated {
		outcomes = append(outcomes, outcome)
	}
	return r.letters.Clear(ctx, outcomes)
}

// readAgain reads documents no earlier than anything that the tail has applied.
func (r *replica) readAgain(ctx context.Context, ns mapping.Namespace, ids []bson.RawValue, visit func(snapshot.Page)) error {
	if len(ids) == 0 {
		return nil
	}
	now, err := r.source.Now(ctx)
	if err != nil {
		return err
	}
	return r.source.Keys(ctx, r.query(ns, now), ids, func(page snapshot.Page) error {
		visit(page)
		return nil
	})
}
