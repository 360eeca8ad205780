// Package retry paces all that Driftless tries again. Whether something may be tried again is for the caller to know.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Sleep returns the context's cause if that ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Backoff spaces out the tries of something that keeps failing. It is not safe for concurrent use.
type Backoff struct {
	pauses backoff.ExponentialBackOff
}

// NewBackoff starts at 50 ms and doubles up to about limit.
func NewBackoff(limit time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: limit,
	}}
}

// Next returns the pause before the next try.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Wait sleeps for the pause before the next try.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset follows a success.
func (b *Backoff) Reset() { b.pauses.Reset() }

// ErrOvertaken means that a step changed nothing, because what it had read is out of date.
var ErrOvertaken = errors.New("other processes keep changing the same records")

const maxOvertakings = 100

// WhileOvertaken repeats a step of reading and compare-and-set for as long as it fails with ErrOvertaken, but not for
// ever. Losing a race is no failure of a server, so the pauses are only long enough to draw the rivals apart.
func WhileOvertaken(ctx context.Context, step func() error) error {
	for try := 1; ; try++ {
		err := step()
		if !errors.Is(err, ErrOvertaken) || try == maxOvertakings {
			return err
		}
		if err := Sleep(ctx, rand.N(time.Duration(try)*5*time.Millisecond)); err != nil {
			return err
		}
	}
}
