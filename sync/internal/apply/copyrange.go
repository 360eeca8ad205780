package apply

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

// MaxReadAge is how long a copied page may take from read to acknowledgement. A slower write could arrive after the
// sink has forgotten a newer delete, so its documents are read again.
const MaxReadAge = sinks.DeleteMemory / 3

// Copied is what one range held, and how long it took.
type Copied struct {
	// Documents counts those that belong in the sink, and Refused those of them that became dead letters.
	Documents, Refused, Bytes int
	Took                      time.Duration
}

// CopyRange writes the documents of a range, beside the tail. The checkpoint is pinned until they are known to have
// done no harm, and stays pinned after any error but ErrDeferred and snapshot.ErrReplaced.
func (g *Generation) CopyRange(
	ctx context.Context, p *checkpoint.Progress, ns mapping.Namespace, span snapshot.Span,
) (copied Copied, err error) {
	began, copying := time.Now(), &pass{kind: inCopy}
	pinned := p.Pin(g.InSink.Number)
	err = g.Source.Range(ctx, g.Query(ns, pinned.NotBefore), span, func(page snapshot.Page) error {
		for _, row := range page.Rows {
			copied.Bytes += len(row.Source)
			if row.Wanted() {
				copied.Documents++
			}
		}
		refused, err := g.copyPage(ctx, copying, ns, page, began)
		copied.Refused += refused
		return err
	})
	// The late writes of a collection that is gone are left to its purge, or to the rebuild.
	if err == nil || errors.Is(err, snapshot.ErrReplaced) {
		p.Unpin(pinned)
	}
	copied.Took = time.Since(began)
	return copied, cmp.Or(err, copying.missed.err())
}

// errNotUndone ends the term, so that the pin has the tail repeat its deletes and clear its letters.
var errNotUndone = errors.New("the sink has put off a delete that a copy cannot leave for later")

func (g *Generation) copyPage(
	ctx context.Context, copying *pass, ns mapping.Namespace, page snapshot.Page, readAt time.Time,
) (refused int, err error) {
	out := g.newWriteBatch(copying)
	out.addPage(ns, page)
	pending, unwritable := out.pending, out.unwritable
	if err = out.flush(ctx); err != nil {
		return 0, err
	}
	if out.wentUnanswered || time.Since(readAt) > MaxReadAge {
		if err := g.undoLateWrites(ctx, ns, pending, page.At); err != nil {
			return 0, err
		}
	}
	if out.removalMissed {
		return 0, errNotUndone
	}
	return out.refused, g.confirmLetters(ctx, ns, unwritable)
}

// undoLateWrites deletes the late writes that may have outlived a delete by the tail, as their document has since
// gone, moved or been refused. It uses the very next version, which undoes nothing newer. Their dead letters go too.
// If the write went unanswered, such a delete ends the term instead, and the pin has the tail repeat its own.
func (g *Generation) undoLateWrites(
	ctx context.Context, ns mapping.Namespace, pending []pendingWrite, at bson.Timestamp,
) error {
	pending = slices.DeleteFunc(pending, func(p pendingWrite) bool { return p.Version.IsDelete() })
	ids, documents := make([]bson.RawValue, len(pending)), make([]state.Document, len(pending))
	for i, p := range pending {
		ids[i], documents[i] = p.document.ID, p.document
	}
	places := map[string][]mapping.Location{}
	err := g.readAgain(ctx, ns, ids, func(id string, locations []mapping.Location, err error) {
		if err == nil {
			places[id] = locations
		}
	})
	if err != nil {
		return err
	}
	letters, err := g.Letters.Versions(ctx, documents)
	if err != nil {
		return err
	}
	out := g.newWriteBatch(&pass{kind: inCopy})
	for i, p := range pending {
		if !slices.Contains(places[mapping.Identity(ids[i])], p.Location) || letters[i] > sinks.UpsertAt(at) {
			out.addDelete(p.Location, p.Version+1)
			out.markAbsent(p.document, at)
		}
	}
	if err := out.close(ctx); err != nil || !out.pass.missed.hasDelete() {
		return err
	}
	return errNotUndone
}

// confirmLetters clears the letters of documents that the tail has dealt with between the read and the letter. No
// conflict in the sink can show that for a document without a location.
func (g *Generation) confirmLetters(ctx context.Context, ns mapping.Namespace, letters []state.Letter) error {
	ids := make([]bson.RawValue, len(letters))
	outdated := make(map[string]state.Outcome, len(letters))
	for i, letter := range letters {
		ids[i] = letter.Document.ID
		outdated[mapping.Identity(ids[i])] = state.Outcome{Document: letter.Document, Version: letter.Version}
	}
	err := g.readAgain(ctx, ns, ids, func(id string, _ []mapping.Location, err error) {
		if err != nil {
			delete(outdated, id)
		}
	})
	if err != nil || len(outdated) == 0 {
		return err
	}
	return g.Letters.Clear(ctx, slices.Collect(maps.Values(outdated)))
}

// readAgain reads documents no earlier than anything that the tail has applied. For each that belongs in the sink it
// calls visit with the identity, and with the locations or the reason for a dead letter.
func (g *Generation) readAgain(
	ctx context.Context, ns mapping.Namespace, ids []bson.RawValue, visit func(string, []mapping.Location, error),
) error {
	if len(ids) == 0 {
		return nil
	}
	now, err := g.Source.Now(ctx)
	if err != nil {
		return err
	}
	var scratch []byte
	return g.Source.Keys(ctx, g.Query(ns, now), ids, func(page snapshot.Page) error {
		for _, row := range page.Rows {
			if scratch = scratch[:0]; row.Wanted() {
				out, err := row.Output(g.Mapping, ns, &scratch, nil)
				visit(mapping.Identity(row.ID), out.Locations, err)
			}
		}
		return nil
	})
}
