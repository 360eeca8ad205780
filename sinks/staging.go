package sinks

import "context"

// Stager is a Sink that keeps each generation apart from the others, so that one can be tried before it is published,
// and published again after it was replaced. Its writers are StagingWriters.
type Stager interface {
	// StagedName is the name under which a person can read a generation that is not published.
	StagedName(generation Generation) string
}

// StagingWriter is the Writer of a Stager. Only partition 0 calls these methods, and both can fail with ErrBusy.
type StagingWriter interface {
	Writer
	// Stage does all of Publish but the switch.
	Stage(ctx context.Context, generation Generation) error
	// SweepExcept takes the place of Sweep. It deletes the generations of a published one's owner that are not live.
	SweepExcept(ctx context.Context, published Generation, live []int64) error
}

// Counter is a Sink that can say how many documents a generation has written and still holds.
type Counter interface {
	Count(ctx context.Context, generation Generation) (int64, error)
}

// Refresher is a Sink whose readers do not find a write as soon as it is acknowledged.
type Refresher interface {
	// Refresh returns once they find every write to the generation that was acknowledged before the call.
	Refresh(ctx context.Context, generation Generation) error
}
