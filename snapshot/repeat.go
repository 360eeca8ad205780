package snapshot

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/retry"
)

// A read that fails is tried at least minTries times, and for as long as repeatFor, but no more than maxTries times.
const (
	minTries, maxTries = 3, 12
	repeatFor          = 3 * time.Second
)

// repeat runs a read again while it fails in a way that may pass. A read has no effect, so that is always safe.
func repeat(ctx context.Context, read func() error) error {
	began := time.Now()
	for try := 1; ; try++ {
		err := read()
		if err == nil || !mongoerr.MayPass(err) || try == maxTries || try >= minTries && time.Since(began) > repeatFor {
			return err
		}
		// Most such failures concern one cursor or connection, so the first pauses are hardly any.
		if retry.Sleep(ctx, time.Millisecond<<(try-1)) != nil {
			return err
		}
	}
}
