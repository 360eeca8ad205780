package wiring

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	maxLookupPause = 5 * time.Second
	lookupLogPause = 30 * time.Second
)

// openClients tries again for as long as DNS is what fails.
func openClients(ctx context.Context, cfg *config.Config, opts Options) (*connect.Clients, error) {
	began, pace, seldom := time.Now(), retry.NewBackoff(maxLookupPause), rate.Sometimes{Interval: lookupLogPause}
	for {
		clients, err := connect.Open(cfg)
		if !errors.Is(err, connect.ErrLookup) {
			return clients, err
		}
		if opts.Patience != Forever && time.Since(began) >= opts.Patience {
			return nil, err
		}
		seldom.Do(func() { opts.Log.Warn("retrying", "error", err) })
		if opts.Retrying != nil {
			opts.Retrying(err)
		}
		if err := pace.Wait(ctx); err != nil {
			return nil, err
		}
	}
}
