package sync

import (
	"context"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// letterbox is a generation's dead letters.
type letterbox interface {
	Record(ctx context.Context, letters []state.Letter) error
	Clear(ctx context.Context, outcomes []state.Outcome) error
	Versions(ctx context.Context, documents []state.Document) ([]sinks.Version, error)
}

// leasedLetters is the letterbox in the state.
type leasedLetters struct {
	state.Letters
	lease *state.Lease
	owner string
}

func (l leasedLetters) Record(ctx context.Context, letters []state.Letter) error {
	return l.Letters.Record(ctx, l.lease, l.owner, letters)
}

func letterFor(p parcel, reason string) state.Letter {
	letter := state.Letter{
		Document: p.document, Key: p.Location.Key, Index: p.Location.Index, Reason: reason, Version: p.Version,
	}
	if p.Location == (mapping.Location{}) {
		letter.Key = mapping.Spell(p.document.ID)
	}
	return letter
}
