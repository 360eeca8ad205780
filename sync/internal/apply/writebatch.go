package apply

import (
	"context"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// flushBytes is the size of bodies at which reads pause for a flush. Images need no such bound: the feed has one.
const flushBytes = 4 << 20

// bodyBuffers spares the collector the largest allocation of each batch.
var bodyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// pendingWrite is a write and the document that it carries, if it is an upsert.
type pendingWrite struct {
	sinks.Write
	document state.Document
}

// writeBatch collects the writes of one batch or page, and keeps for each location the one with the highest version.
// That is not always the last one, since a read can be ahead of the events that follow it.
type writeBatch struct {
	generation *Generation
	pass       *pass

	pending []pendingWrite
	index   map[mapping.Location]int
	// bodies backs the bodies of the writes, from the first of them until a flush succeeds.
	bodies *[]byte
	// room spares addRow an allocation for each location.
	room [1]mapping.Location
	// unwritable holds the documents that have no location or body.
	unwritable []state.Letter
	// absent holds those that belong nowhere. Their letters are cleared last, after the deletes that make that true.
	absent []state.Outcome
	// refused counts the dead letters stored.
	refused int
	// wentUnanswered is set once a request was repeated. The first may still be reading the bodies.
	wentUnanswered bool
	// removalMissed is set once a refused document could not be deleted, so that its letter may be out of date.
	removalMissed bool
}

// pass is what the batches of one call share.
type pass struct {
	kind passKind
	// only, if set, holds the indexes to write to.
	only map[string]bool
	// mayRepeat is set during the first try of pageWithVectors. If modelAnswers, the second waits a little for texts that
	// have changed since the first, or else one that keeps changing would never be written.
	mayRepeat, modelAnswers bool
	missed                  Missed
}

type passKind uint8

const (
	inTail passKind = iota
	inJob
	inReplay
	inCopy
)

func (g *Generation) newWriteBatch(p *pass) *writeBatch {
	return &writeBatch{generation: g, pass: p, index: map[mapping.Location]int{}}
}

func (b *writeBatch) buffer() *[]byte {
	if b.bodies == nil {
		b.bodies, _ = bodyBuffers.Get().(*[]byte)
	}
	return b.bodies
}

// addRow adds a document as it stood at a time.
func (b *writeBatch) addRow(ns mapping.Namespace, row snapshot.Row, at bson.Timestamp) {
	document := state.Document{Namespace: ns, ID: row.ID}
	if !row.Wanted() {
		b.markAbsent(document, at)
		return
	}
	out, err := row.Output(b.generation.Mapping, ns, b.buffer(), b.room[:])
	write := sinks.Write{Version: sinks.UpsertAt(at), Body: out.Body, ExpiresAt: out.ExpiresAt}
	if len(out.Locations) > 0 {
		write.Location = out.Locations[0]
	}
	switch {
	case b.pass.only != nil && !b.pass.only[write.Location.Index]:
		return
	case err != nil:
		write = sinks.Write{Location: write.Location, Version: sinks.DeleteAt(at)}
		b.unwritable = append(b.unwritable, letterFor(pendingWrite{Write: write, document: document}, err.Error()))
		if d := &b.generation.InSink.Definition; d.Format == mapping.FormatMember && !d.HasBody() {
			return // others may have the same member, which is asked where a document leaves its locations
		}
	case len(out.Locations) == 0:
		b.markAbsent(document, at)
	}
	for _, write.Location = range out.Locations {
		b.add(pendingWrite{Write: write, document: document})
	}
}

// addPage adds what a read found and did not find.
func (b *writeBatch) addPage(ns mapping.Namespace, page snapshot.Page) {
	// Room is made at once, so that nothing grows step by step.
	if len(b.index) == 0 {
		b.index = make(map[mapping.Location]int, len(page.Rows))
	}
	b.pending = slices.Grow(b.pending, len(page.Rows))
	*b.buffer() = slices.Grow(*b.buffer(), page.BodyBytes())
	for _, row := range page.Rows {
		b.addRow(ns, row, page.At)
	}
	if len(page.Asked) > len(page.Rows) {
		found := make(map[string]bool, len(page.Rows))
		for _, row := range page.Rows {
			found[mapping.Identity(row.ID)] = true
		}
		for _, id := range page.Asked {
			if !found[mapping.Identity(id)] {
				b.markAbsent(state.Document{Namespace: ns, ID: id}, page.At)
			}
		}
	}
}

// markAbsent notes that a document belongs nowhere as of a time, which clears its dead letter.
func (b *writeBatch) markAbsent(document state.Document, at bson.Timestamp) {
	b.absent = append(b.absent, state.Outcome{Document: document, Version: sinks.UpsertAt(at)})
}

func (b *writeBatch) add(p pendingWrite) {
	i, taken := b.index[p.Location]
	switch {
	case !taken:
		b.index[p.Location], b.pending = len(b.pending), append(b.pending, p)
	case p.Version >= b.pending[i].Version:
		b.pending[i] = p
	}
}

func (b *writeBatch) addDelete(location mapping.Location, version sinks.Version) {
	b.add(pendingWrite{Write: sinks.Write{Location: location, Version: version}})
}

// overrides reports whether the batch has an upsert that would beat a delete of the location at that time.
func (b *writeBatch) overrides(location mapping.Location, at bson.Timestamp) bool {
	i, taken := b.index[location]
	return taken && !b.pending[i].Version.IsDelete() && b.pending[i].Version > sinks.DeleteAt(at)
}

func (b *writeBatch) flushIfFull(ctx context.Context) error {
	if len(*b.buffer()) < flushBytes {
		return nil
	}
	return b.flush(ctx)
}

// flush returns once every write is acknowledged, a stored dead letter or missed. Only absent stays, for close.
func (b *writeBatch) flush(ctx context.Context) error {
	if err := b.deliver(ctx); err != nil {
		return err
	}
	if b.bodies != nil && !b.wentUnanswered && cap(*b.bodies) <= 2*flushBytes {
		*b.bodies = (*b.bodies)[:0]
		bodyBuffers.Put(b.bodies)
	}
	clear(b.index)
	b.pending, b.bodies, b.unwritable = b.pending[:0], nil, nil
	return nil
}

// close is the last flush.
func (b *writeBatch) close(ctx context.Context) error {
	g := b.generation
	if err := b.flush(ctx); err != nil || !g.hasDeadLetters.Load() || g.Record.Load().Frozen {
		return err
	}
	if b.pass.missed.hasDelete() {
		return nil
	}
	return g.Letters.Clear(ctx, b.absent)
}
