package apply

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
)

const (
	firstLetterRetry = 2 * time.Second
	maxLetterRetry   = time.Minute
	lettersPerRetry  = 1000
)

// letterRetries paces the passes over a generation's dead letters. But for wanted, only the tail's goroutine uses it.
type letterRetries struct {
	// wanted is set when a letter may be waiting that the current pass, if any, will not come to.
	wanted atomic.Bool
	// dueAt is zero while no pass is planned or under way, and after is zero at the start of one.
	dueAt time.Time
	after state.LetterID
	pause time.Duration
}

// RetryLetters writes again the next page of those dead letters whose refusal may have passed, if it is time to.
func (g *Generation) RetryLetters(ctx context.Context) error {
	r := &g.retries
	if r.dueAt.IsZero() {
		if !r.wanted.Swap(false) {
			r.pause = 0
			return nil
		}
		r.pause = min(max(2*r.pause, firstLetterRetry), maxLetterRetry)
		r.dueAt = time.Now().Add(r.pause)
	}
	if time.Now().Before(r.dueAt) || !g.Record.Load().Writable() {
		return nil
	}
	letters, err := g.Letters.Page(ctx, r.after, lettersPerRetry)
	if err != nil {
		return err
	}
	var documents []state.Document
	for _, letter := range letters {
		if r.after = letter.ID; letter.Retry && letter.Partition == g.Partition.Index {
			documents = append(documents, letter.Document)
		}
	}
	if len(letters) < lettersPerRetry {
		r.dueAt, r.after = time.Time{}, state.LetterID{}
	}
	if len(documents) == 0 {
		return nil
	}
	if err = g.Rewrite(ctx, documents, nil, bson.Timestamp{}); errors.Is(err, ErrDeferred) {
		r.wanted.Store(true)
		return nil
	}
	return err
}
