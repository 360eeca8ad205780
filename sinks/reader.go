package sinks

import (
	"context"

	"github.com/driftless-sync/driftless/mapping"
)

// Reader is a Sink whose content can be verified. Reading needs no term and changes no document.
type Reader interface {
	// Compare says, for each of the wanted upserts, how the generation differs from it right now. It looks at content,
	// not versions, and allows for what the definition lets the server add, change or expire.
	Compare(ctx context.Context, generation Generation, wanted []Write) ([]Difference, error)

	// Scan calls visit with pages of every document that the generation held for the whole of the call, in flat memory.
	// A document may be visited twice.
	Scan(ctx context.Context, generation Generation, visit func([]Entry) error) error

	// Versions returns the version of the document at each location right now, or 0 where there is none.
	Versions(ctx context.Context, generation Generation, locations []mapping.Location) ([]Version, error)
}

// Difference is how a location departs from what is wanted there. With neither Missing nor Stale it does not.
type Difference struct {
	Missing bool
	Stale   bool
	// Fields holds the dotted paths, never the values, at which a stale document differs.
	Fields []string
	// Version is that of the stored document, or 0.
	Version Version
}

// Entry is one stored document.
type Entry struct {
	Location mapping.Location
	Version  Version
}
