package sinks

import (
	"context"
	"errors"

	"github.com/driftless-sync/driftless/events"
)

// ErrPositionLost means that a part of an EventSink has lost records which came before the position.
var ErrPositionLost = errors.New("the sink has lost a part of what was published")

// EventSink is a store that takes the records of entries, each once. It belongs to one deployment, and keeps for each
// entry a position, which changes together with the records or not at all. Package sinktest checks one.
type EventSink interface {
	// OpenEvents shuts out the entry's earlier writers, and then returns the position of the last Publish that took
	// effect, or nil. A later writer has a higher term.
	OpenEvents(ctx context.Context, entry events.Definition, term int64) (w EventWriter, position []byte, err error)
	// ForgetEvents deletes an entry's position, and none of its records.
	ForgetEvents(ctx context.Context, name string) error
}

// EventWriter publishes one entry's records. One goroutine uses it.
type EventWriter interface {
	// Together returns how many of the first records one call of Publish should take, and at least one. It can also take
	// those that follow with the topic of the last.
	Together(records []events.Record) int
	// Publish stores the records in order, and the position. If it can never take some, it stores nothing and returns the
	// reasons by their places. After an error the outcome is unknown, and only Close may be called.
	// Otherwise the records' bytes are the caller's again.
	Publish(ctx context.Context, records []events.Record, position []byte) (refusals map[int]string, err error)
	Close()
}
