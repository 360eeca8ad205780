// Package checkpoint decides where a lane may resume, stores that, and chooses it again at the start of a term. It
// writes the lane's document in the state and the echo in the sink, and nothing else.
package checkpoint

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
)

// FarBehind is the lag from which a lane no longer counts as current.
const FarBehind = 3 * time.Second

// Progress decides how far a checkpoint may go. It does no I/O, and is safe for concurrent use.
type Progress struct {
	mu sync.Mutex
	// applied is the position before which every event is acknowledged by the sink, a dead letter or a job.
	applied state.Position
	// seen is no earlier than any event that the tail has begun to apply. Reads beside the tail are never older, or they
	// could bring back a document whose delete the sink has forgotten.
	seen bson.Timestamp
	// pins are in the order of their positions.
	pins   []*Pin
	copies map[int64]state.Copy
	// jobs is what is left to do for the events before applied, oldest first.
	jobs    []*job
	unsaved bool
	gained  int
	// moved is closed and replaced whenever applied or a job changes.
	moved chan struct{}
	// JobAdded gets a value when there is a new job.
	JobAdded chan struct{}
}

// Pin keeps the checkpoint from passing the start of a read whose writes may yet land. Such a write may land after the
// tail has deleted its document and the sink has forgotten that. If the term ends first, the pin stays, and so the next
// term, which shuts that write out, deletes the document again.
type Pin struct {
	generation int64
	position   state.Position
	// NotBefore is the earliest time at which the read may be made.
	NotBefore bson.Timestamp
}

// NewProgress starts from a checkpoint.
func NewProgress(from state.Checkpoint) *Progress {
	p := &Progress{
		applied: from.Position, copies: map[int64]state.Copy{}, moved: make(chan struct{}), JobAdded: make(chan struct{}, 1),
	}
	for _, stored := range from.Jobs {
		p.addJob(stored)
	}
	for _, part := range from.Copies {
		p.copies[part.Generation] = part
	}
	return p
}

// checkpoint returns what is safe to resume from, without its echo and layout.
func (p *Progress) checkpoint() state.Checkpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsaved = false
	checkpoint := state.Checkpoint{Position: p.applied, Copies: p.sortedCopies(), Jobs: valuesOf(p.jobs)}
	if len(p.pins) > 0 {
		checkpoint.Position = p.pins[0].position
	}
	return checkpoint
}

// WorthSaving reports whether a checkpoint would spare a restart some work.
func (p *Progress) WorthSaving() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unsaved
}

// See is called before the tail applies events up to t.
func (p *Progress) See(t bson.Timestamp) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = clustertime.Later(p.seen, t)
}

// Advance is called once everything before the position is acknowledged. worked says whether that took any writes.
func (p *Progress) Advance(to state.Position, worked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applied, p.unsaved = to, p.unsaved || worked
	if worked && len(p.pins) == 0 {
		p.gained++
	}
	p.announce()
}

func (p *Progress) announce() {
	close(p.moved)
	p.moved = make(chan struct{})
}

// Seen is the earliest time of any read that is written beside the tail.
func (p *Progress) Seen() bson.Timestamp {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen
}

// ForgetPosition gives up a position that has left the oplog. No copy may be running.
func (p *Progress) ForgetPosition() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applied, p.pins, p.jobs = state.Position{}, nil, nil
}

// Position is how far the tail has come, whatever the pins.
func (p *Progress) Position() state.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.applied
}

// Passed reports whether the tail has come to every event up to t. It may have left jobs for them.
func (p *Progress) Passed(t bson.Timestamp) bool { return !p.Position().Through.Before(t) }

// Reached reports whether every event up to t is applied to a generation.
func (p *Progress) Reached(generation int64, t bson.Timestamp) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.applied.Through.Before(t) && !slices.ContainsFunc(p.jobs, func(j *job) bool {
		return j.Generation == generation && !j.From.After(t)
	})
}

// Await returns once a condition on the position or the jobs holds.
func (p *Progress) Await(ctx context.Context, condition func() bool) error {
	for {
		p.mu.Lock()
		moved := p.moved
		p.mu.Unlock()
		if condition() {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Pin is called before a read beside the tail.
func (p *Progress) Pin(generation int64) *Pin {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := &Pin{generation, p.applied, clustertime.Later(p.seen, p.copies[generation].Since)}
	p.pins = append(p.pins, held)
	return held
}

// Unpin is called once the read's writes are known to have landed in time.
func (p *Progress) Unpin(held *Pin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pins = slices.DeleteFunc(p.pins, func(other *Pin) bool { return other == held })
}

// DropPins lifts the pins of a generation that will never be published, once its copy has stopped.
func (p *Progress) DropPins(generation int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pins = slices.DeleteFunc(p.pins, func(held *Pin) bool { return held.generation == generation })
}

// CopyOf returns the lane's part in a generation, if it has one.
func (p *Progress) CopyOf(generation int64) (state.Copy, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	part, found := p.copies[generation]
	return part, found
}

// SetCopy records how far the lane's part in a generation has come.
func (p *Progress) SetCopy(part state.Copy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.copies[part.Generation]; old.Namespace != part.Namespace || !old.From.Equal(part.From) {
		p.gained++
	}
	p.copies[part.Generation], p.unsaved = part, true
}

// Gains counts the steps that a replay from the checkpoint would not have to repeat.
func (p *Progress) Gains() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gained
}

// AtRest reports whether the lane is current and has no read or batch in flight.
func (p *Progress) AtRest() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	current := !p.applied.Time.Before(p.seen) && time.Since(p.applied.CurrentAt) < FarBehind
	return len(p.pins) == 0 && (p.applied.Time.IsZero() || current)
}

// AllCopies returns the lane's parts, in the order of their generations.
func (p *Progress) AllCopies() []state.Copy {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sortedCopies()
}

func (p *Progress) sortedCopies() []state.Copy {
	byGeneration := func(a, b state.Copy) int { return cmp.Compare(a.Generation, b.Generation) }
	return slices.SortedFunc(maps.Values(p.copies), byGeneration)
}

// KeepCopies forgets the generations that the lane no longer writes to.
func (p *Progress) KeepCopies(live func(generation int64) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.copies, func(generation int64, _ state.Copy) bool { return !live(generation) })
}
