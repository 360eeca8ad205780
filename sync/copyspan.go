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

// copied is the yield of a span.
type copied struct {
	documents, bytes int
	took             time.Duration
}

// copySpan writes the documents of a span, beside the tail. The checkpoint is pinned until they are known to have done
// no harm, and stays pinned after an error.
func (r *replica) copySpan(
	ctx context.Context, from source, p *progress, ns mapping.Namespace, span snapshot.Span,
) (copied, error) {
	for {
		var yield copied
		began := time.Now()
		pinned := p.pin(r.generation.Number)
		err := from.Range(ctx, r.query(ns, pinned.notBefore), span, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				yield.bytes += len(row.Source)
				if row.Wanted() {
					yield.documents++
				}
			}
			return r.copyPage(ctx, ns, page, began)
		})
		if err != nil && !errors.Is(err, errPerished) {
			return copied{}, err
		}
		p.unpin(pinned)
		if err == nil {
			yield.took = time.Since(began)
			return yield, nil
		}
	}
}

func (r *replica) copyPage(ctx context.Context, ns mapping.Namespace, page snapshot.Page, readAt time.Time) error {
	out := r.newOutbox()
	out.perishable = true
	out.addPage(ns, page)
	parcels, unplaced := out.parcels, out.unplaced
	err := out.flush(ctx)
	if err != nil && !errors.Is(err, errPerished) {
		return err
	}
	if time.Since(readAt) > shelfLife {
		if err := r.takeBack(ctx, ns, parcels, page.At); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return r.confirmLetters(ctx, ns, unplaced)
}

// takeBack deletes those late writes that may have outlived a delete by the tail, because their document has since
// gone, moved or been refused. It uses the very next version, which undoes nothing newer. Their dead letters go too.
func (r *replica) takeBack(ctx context.Context, ns mapping.Namespace, parcels []parcel, at bson.Timestamp) error {
	parcels = slices.DeleteFunc(parcels, func(p parcel) bool { return p.Version.IsDelete() })
	ids, documents := make([]bson.RawValue, len(parcels)), make([]state.Document, len(parcels))
	for i, p := range parcels {
		ids[i], documents[i] = p.document.ID, p.document
	}
	places := map[string]mapping.Location{}
	err := r.readAgain(ctx, ns, ids, func(page snapshot.Page) {
		for _, row := range page.Rows {
			if row.Shaped != nil {
				places[mapping.Identity(row.ID)], _ = r.mapping.Locate(ns, row.Source)
			}
		}
	})
	if err != nil {
		return err
	}
	letters, err := r.letters.Versions(ctx, documents)
	if err != nil {
		return err
	}
	out := r.newOutbox()
	for i, p := range parcels {
		if places[mapping.Identity(ids[i])] != p.Location || letters[i] > sinks.UpsertAt(at) {
			out.add(parcel{Write: sinks.Write{Location: p.Location, Version: p.Version + 1}})
			out.settle(p.document, at)
		}
	}
	return out.close(ctx)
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
func (r *replica) readAgain(
	ctx context.Context, ns mapping.Namespace, ids []bson.RawValue, visit func(snapshot.Page),
) error {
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
