package sync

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

// flushBytes is the size of bodies at which reads pause for a flush. Images need no such bound: they have feedBytes.
const flushBytes = 4 << 20

// bodyBuffers spares the collector the largest allocation of each batch.
var bodyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// parcel is a write and the document that it carries, if it is an upsert.
type parcel struct {
	sinks.Write
	document state.Document
}

// outbox collects the writes of one batch or page, and keeps for each location the one with the highest version.
// That is not always the last one, since a read can be ahead of the events that follow it.
type outbox struct {
	replica *replica
	// perishable marks what was read beside the tail. If the sink takes none of it for long, it is not sent again.
	perishable bool

	parcels []parcel
	index   map[mapping.Location]int
	// bodies backs the parcels' bodies, from the first of them until a flush succeeds.
	bodies *[]byte
	// unplaced holds the documents that have no location or body.
	unplaced []state.Letter
	// settled holds those that need no place. Their letters are cleared last, after the deletes that make that true.
	settled []state.Outcome
}

func (r *replica) newOutbox() *outbox {
	return &outbox{replica: r, index: map[mapping.Location]int{}}
}

func (o *outbox) buffer() *[]byte {
	if o.bodies == nil {
		o.bodies, _ = bodyBuffers.Get().(*[]byte)
	}
	return o.bodies
}

// addRow adds a document as it stood at a time.
func (o *outbox) addRow(ns mapping.Namespace, row snapshot.Row, at bson.Timestamp) {
	document := state.Document{Namespace: ns, ID: row.ID}
	if !row.Wanted() {
		o.settle(document, at)
		return
	}
	location, body, err := row.Render(o.replica.mapping, ns, o.buffer())
	write := sinks.Write{Location: location, Version: sinks.UpsertAt(at), Body: body}
	if err == nil {
		o.add(parcel{Write: write, document: document})
		return
	}
	write.Version = sinks.DeleteAt(at)
	o.unplaced = append(o.unplaced, letterFor(parcel{Write: write, document: document}, err.Error()))
	if write.Location != (mapping.Location{}) {
		o.add(parcel{Write: write})
	}
}

// addPage adds what a read found and did not find.
func (o *outbox) addPage(ns mapping.Namespace, page snapshot.Page) {
	// Room is made at once, so that nothing grows step by step.
	if len(o.index) == 0 {
		o.index = make(map[mapping.Location]int, len(page.Rows))
	}
	o.parcels = slices.Grow(o.parcels, len(page.Rows))
	*o.buffer() = slices.Grow(*o.buffer(), page.BodyBytes())
	for _, row := range page.Rows {
		o.addRow(ns, row, page.At)
	}
	if len(page.Asked) > len(page.Rows) {
		found := make(map[string]bool, len(page.Rows))
		for _, row := range page.Rows {
			found[mapping.Identity(row.ID)] = true
		}
		for _, id := range page.Asked {
			if !found[mapping.Identity(id)] {
				o.settle(state.Document{Namespace: ns, ID: id}, page.At)
			}
		}
	}
}

// settle notes that a document needs no place as of a time, which clears its dead letter.
func (o *outbox) settle(document state.Document, at bson.Timestamp) {
	o.settled = append(o.settled, state.Outcome{Document: document, Version: sinks.UpsertAt(at)})
}

func (o *outbox) add(p parcel) {
	i, taken := o.index[p.Location]
	switch {
	case !taken:
		o.index[p.Location], o.parcels = len(o.parcels), append(o.parcels, p)
	case p.Version >= o.parcels[i].Version:
		o.parcels[i] = p
	}
}

// overrides reports whether the outbox has an upsert that would beat a delete of the location at that time.
func (o *outbox) overrides(location mapping.Location, at bson.Timestamp) bool {
	i, taken := o.index[location]
	return taken && !o.parcels[i].Version.IsDelete() && o.parcels[i].Version > sinks.DeleteAt(at)
}

func (o *outbox) flushIfFull(ctx context.Context) error {
	if len(*o.buffer()) < flushBytes {
		return nil
	}
	return o.flush(ctx)
}

// flush returns once every parcel is acknowledged or a stored dead letter. Only settled stays, for close.
func (o *outbox) flush(ctx context.Context) error {
	if err := o.deliver(ctx); err != nil {
		return err
	}
	if o.bodies != nil && cap(*o.bodies) <= 2*flushBytes {
		*o.bodies = (*o.bodies)[:0]
		bodyBuffers.Put(o.bodies)
	}
	clear(o.index)
	o.parcels, o.bodies, o.unplaced = o.parcels[:0], nil, nil
	return nil
}

// close is the last flush.
func (o *outbox) close(ctx context.Context) error {
	if err := o.flush(ctx); err != nil || !o.replica.lettered.Load() {
		return err
	}
	return o.replica.letters.Clear(ctx, o.settled)
}
