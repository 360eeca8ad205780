package sinks

import "context"

// IndexWriter is a Writer whose generations consist of indexes, each of which can be blocked or deleted by itself.
// With it, such a fault costs only that index.
type IndexWriter interface {
	Writer

	// CheckIndexes is Check, except that it names single indexes where Check would fail or call a generation wiped.
	CheckIndexes(ctx context.Context, generations []Generation) (Findings, error)

	// ReleaseIndex accepts that an index of Findings.Deleted is gone. The next write to its name makes a new one, or with
	// forget is Superseded, as are all later ones. It does nothing if the name has another index by now.
	ReleaseIndex(ctx context.Context, generation Generation, name, id string, forget bool) error

	// RemoveIndexes deletes the selected indexes of a generation. The caller makes sure that no partition writes to them
	// meanwhile. It can fail with ErrBusy.
	RemoveIndexes(ctx context.Context, generation Generation, selected func(name string) bool) error
}

// Findings is what a check has found.
type Findings struct {
	// Wiped holds the generations that must be built again.
	Wiped []int64
	// Blocked holds the indexes that take no writes for now. Deleted holds those that were deleted from a published
	// generation with a templated name, whose other indexes are whole.
	Blocked, Deleted []IndexFinding
}

// IndexFinding is about one index of a generation.
type IndexFinding struct {
	Generation int64
	// Name is the Index of its locations.
	Name string
	// Reason is set for a blocked index. ID tells a deleted one from an earlier or later one of that name.
	Reason, ID string
}

// Expirer is a Sink in which documents can expire, so that a write has an effect even if it changes nothing.
type Expirer interface {
	// Expires reports whether every write to the generation renews the life of its document.
	Expires(generation Generation) bool
}
