// Package sinks is the contract between the syncer and the stores that it keeps equal to MongoDB.
//
// A sink belongs to one deployment and deletes nothing that the deployment did not write. It holds generations, each a
// full copy of one mapping, and it enforces two rules: of two writes to one location the higher [Version] wins, and
// only the writer of a partition's newest term changes anything. Package sinktest checks a sink against this contract.
//
// A sink never repeats a write of documents whose outcome it does not know, because the first one could still land
// later. It returns the error, and the syncer shuts that request out with a new term. A sink may repeat a read, and any
// other request whose late copy can do no harm.
package sinks

import (
	"context"
	"errors"
	"time"

	"github.com/driftless-sync/driftless/mapping"
)

// DeleteMemory is the least time for which a sink remembers the version of a delete, in a generation that is not yet
// published. Until then a copy writes beside the tail, and its pages can arrive after the deletes that follow them.
const DeleteMemory = time.Minute

// Errors that the syncer tells apart, with errors.Is. Every other error means "try again later".
var (
	// ErrFenced means that this writer's term is over: a later one began, or the sink lost what this one wrote.
	ErrFenced = errors.New("the sink no longer accepts writes from this leader")
	// ErrNotOurs means that a name which the generation needs belongs to something else.
	ErrNotOurs = errors.New("not created by this mapping")
	// ErrInvalid means that the sink will never accept the generation as it is defined.
	ErrInvalid = errors.New("the sink rejects the mapping")
	// ErrDenied means that the credentials or their rights are wrong.
	ErrDenied = errors.New("access denied")
	// ErrBusy means that Create, Publish or Sweep cannot finish for now, as while replicas recover or a backup runs. The
	// call is safe to repeat in the same term.
	ErrBusy = errors.New("waiting for the sink")
	// ErrUnanswered marks an error of Write whose outcome is unknown, and whose request does no harm if it lands late, as
	// long as the sink remembers deletes. The call may be repeated in the same term, but a new term must begin before any
	// of its locations is deleted.
	ErrUnanswered = errors.New("the write got no definite answer")
)

// Sink is one store. Its methods, and those of its writers, are safe for concurrent use and safe to repeat.
type Sink interface {
	// Survey returns the highest numbers that the sink holds, so that new ones can go above them. It changes nothing.
	Survey(ctx context.Context, partition int) (Survey, error)

	// Lead begins a term for the partition and shuts out the writers of its earlier terms. It fails with ErrFenced if
	// the sink has seen a higher term. It also returns the distinct echoes that it found after shutting them out: one
	// as a rule, several if the last Echo reached only a part of the sink, and "" for any part that has none.
	Lead(ctx context.Context, partition int, term int64) (writer Writer, echoes []string, err error)
}

// Survey holds the highest term of one partition and the highest generation number of the deployment, or zeros.
type Survey struct {
	Term       int64
	Generation int64
}

// Writer changes a sink for one term of one partition. Once the term is over, every method fails with ErrFenced and
// changes nothing. Only partition 0 calls Create, Publish and Sweep, while the others go on writing.
type Writer interface {
	// Create makes room for a new generation. It may discard generations of the same owner that were never published
	// and are not among live. It fails with ErrNotOurs or ErrInvalid when it can tell that Publish would.
	Create(ctx context.Context, generation Generation, live []int64) error

	// Write applies each write unless its location holds a higher version, and returns one result for each. The writes
	// of one call have distinct locations and land in any order. After an error, any of them may have landed or may
	// still land. The bodies are the caller's again once Write has returned without an error.
	Write(ctx context.Context, generation Generation, writes []Write) ([]Result, error)

	// Publish makes a complete generation the one that readers see, with no moment at which they see less, and applies
	// its Tuning. It is repeated for the serving generation in every term, and is cheap when nothing is left to do. It
	// fails with ErrBusy while a part of the generation is missing or lost, or less safe than what it replaces.
	Publish(ctx context.Context, generation Generation) error

	// Sweep deletes what is left of the owner's generations with a number less than below. Later writes to those
	// generations change nothing. Like Publish, it is repeated in every term.
	Sweep(ctx context.Context, owner string, below int64) error

	// Echo stores the name of a checkpoint, which vouches for every write acknowledged so far. It fails with ErrFenced
	// if the sink lost such a write or this writer's previous echo, as in a failover or a restore.
	Echo(ctx context.Context, echo string) error

	// Check returns the numbers of those generations whose data was deleted or replaced behind our back. It fails like
	// Echo if the term is over, and with another error if it can see that writes would be refused. It runs every few
	// seconds, also when nothing is written, so it is also the place for a little housekeeping.
	Check(ctx context.Context, generations []Generation) (wiped []int64, err error)
}

// Generation is one full copy of one mapping in one sink.
type Generation struct {
	// Owner stands for the mapping, and stays the same when the mapping is renamed.
	Owner string
	// Number is unique in the sink, and higher for a later generation. Several generations of one owner are written at
	// once; where they share a location, the higher number wins whatever the versions are.
	Number     int64
	Definition mapping.Definition
	// TakeOver allows claiming names that are not ours.
	TakeOver bool
	// Replaces is the generation that readers see, while this one is built from another definition. Where the two share
	// a location, a delete may leave that one's document to be swept.
	Replaces int64
	// Restore lets a StagingWriter publish it in the place of a generation with a higher number.
	Restore bool
}

// Write puts a body at a location, or empties the location if its version is that of a delete.
type Write struct {
	Location mapping.Location
	Version  Version
	// Body is one JSON object on one line, or what another mapping.Format has in its place. It is nil for a delete.
	Body []byte
	// ExpiresAt is the time in Unix milliseconds from which the location is to be empty, or 0 for never. Only a
	// definition with ExpireAt has one.
	ExpiresAt int64
}

// Result is what became of one write.
type Result struct {
	Outcome Outcome
	// Reason says why a write was refused or deferred.
	Reason string
	// Retry marks a refusal that may pass by itself, so that the document is worth another try later.
	Retry bool
}

// Outcome is the kind of a Result. Each is definite: a write that was not applied will not be applied later.
type Outcome uint8

const (
	// Applied means that the location now holds the write.
	Applied Outcome = iota
	// Superseded means that the location holds a higher version, and was left alone.
	Superseded
	// Refused means that the sink will not take this document as it is. The location was left alone. A delete at a
	// location that can hold nothing is Applied: one that is Refused stops the lane.
	Refused
	// Deferred means that the sink is busy, full or blocked, and that the same write may succeed later.
	Deferred
)
