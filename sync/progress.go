package sync

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

// progress decides how far a checkpoint may go. It does no I/O, and is safe for concurrent use.
type progress struct {
	mu sync.Mutex
	// applied is the position before which every event is acknowledged by the sink or dead-lettered.
	applied state.Position
	// seen is no earlier than any event that the tail has begun to apply. Reads beside the tail are never older, or they
	// could bring back a document whose delete the sink has forgotten.
	seen bson.Timestamp
	// pins are in the order of their positions.
	pins   []*pin
	copies map[int64]state.Copy
	// unsaved is set when a checkpoint would spare a restart some work.
	unsaved bool
	// gained counts the steps that a replay from the checkpoint would not have to repeat.
	gained int
	// moved is closed and replaced whenever applied changes.
	moved chan struct{}
}

// pin keeps the checkpoint from passing the start of a read whose writes are unsettled. Such a write may land after the
// tail has deleted its document and the sink has forgotten that. If the term ends first, the pin stays, and so the next
// term, which shuts that write out, deletes the document again.
type pin struct {
	generation int64
	position   state.Position
	// notBefore is the earliest time at which the read may be.
	notBefore bson.Timestamp
}

func newProgress(from state.Checkpoint) *progress {
	p := &progress{applied: from.Position, copies: map[int64]state.Copy{}, moved: make(chan struct{})}
	for _, part := range from.Copies {
		p.copies[part.Generation] = part
	}
	return p
}

// checkpoint returns what is safe to resume from, without its echo and layout.
func (p *progress) checkpoint() state.Checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsaved = false
	checkpoint := state.Checkpoint{
		Position: p.applied,
		Copies: slices.SortedFunc(maps.Values(p.copies), func(a, b state.Copy) int {
			return cmp.Compare(a.Generation, b.Generation)
		}),
	}
	if len(p.pins) > 0 {
		checkpoint.Position = p.pins[0].position
	}
	return checkpoint
}

func (p *progress) worthSaving() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unsaved
}

// see is called before the tail applies events up to t.
func (p *progress) see(t bson.Timestamp) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = later(p.seen, t)
}

// advance is called once everything before the position is settled. worked says whether that took any writes.
func (p *progress) advance(to state.Position, worked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applied, p.unsaved = to, p.unsaved || worked
	if worked && len(p.pins) == 0 {
		p.gained++
	}
	close(p.moved)
	p.moved = make(chan struct{})
}

// forgetPosition gives up a position that has left the oplog. No copy may be running.
func (p *progress) forgetPosition() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applied, p.pins = state.Position{}, nil
}

func (p *progress) position() state.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.applied
}

// reached reports whether every event up to t is applied.
func (p *progress) reached(t bson.Timestamp) bool { return !p.position().Through.Before(t) }

func (p *progress) await(ctx context.Context, t bson.Timestamp) error {
	for {
		p.mu.Lock()
		moved := p.moved
		p.mu.Unlock()
		if p.reached(t) {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pin is called before a read beside the tail.
func (p *progress) pin(generation int64) *pin {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := &pin{generation: generation, position: p.applied, notBefore: later(p.seen, p.copies[generation].Since)}
	p.pins = append(p.pins, held)
	return held
}

// unpin is called once the read's writes are known to have landed in time.
func (p *progress) unpin(held *pin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pins = slices.DeleteFunc(p.pins, func(other *pin) bool { return other == held })
}

// abandon lifts the pins of a generation that will never be published, once its copy has stopped.
func (p *progress) abandon(generation int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pins = slices.DeleteFunc(p.pins, func(held *pin) bool { return held.generation == generation })
}

func (p *progress) copyOf(generation int64) (state.Copy, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	part, found := p.copies[generation]
	return part, found
}

func (p *progress) setCopy(part state.Copy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.copies[part.Generation]; old.Namespace != part.Namespace || !old.From.Equal(part.From) {
		p.gained++
	}
	p.copies[part.Generation], p.unsaved = part, true
}

func (p *progress) gains() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gained
}

// atRest reports whether the lane is current and has no read in flight.
func (p *progress) atRest() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.pins) == 0 && (p.applied.Time.IsZero() || time.Since(p.applied.CurrentAt) < farBehind)
}

func (p *progress) allCopies() []state.Copy {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.copies))
}

// keepCopies forgets the generations that the lane no longer writes to.
func (p *progress) keepCopies(live func(generation int64) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.copies, func(generation int64, _ state.Copy) bool { return !live(generation) })
}
