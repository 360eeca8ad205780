package sinks

import "context"

// Auditor is a Reader that also says what a comparison cannot show.
type Auditor interface {
	Reader

	// Audit is Compare, and also returns what it could not compare in these documents. variants is nil, or has an entry
	// for each of the wanted. That holds the document's body in several of the orders that MongoDB may give joined
	// documents, or nothing. A stored body is right if it differs from those only as they differ from each other.
	Audit(ctx context.Context, generation Generation, wanted []Write, variants [][][]byte) ([]Difference, Unseen, error)

	// Unreachable lists the names under which readers do not find just what a published generation holds.
	Unreachable(ctx context.Context, generation Generation) ([]Unreachable, error)
}

// Unseen is the set of what a comparison left out.
type Unseen map[Omission]bool

// Omission is a dotted path, or "" for whole documents, and why it was not compared.
type Omission struct{ Field, Reason string }

// Add records paths with one reason.
func (u Unseen) Add(reason string, fields ...string) {
	for _, field := range fields {
		u[Omission{field, reason}] = true
	}
}

// Unreachable is a name that readers use, and what is wrong with it.
type Unreachable struct {
	Index string
	// Problem is a sentence with the name and the fix.
	Problem string
	// Hidden means that the name leads to none of the generation's documents.
	Hidden bool
}
