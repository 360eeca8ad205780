package wiring

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/dns"
	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	maxLookupPause = 5 * time.Second
	lookupLogPause = 30 * time.Second
)

// openClients tries again for as long as DNS is what fails. The driver reports a failed lookup as an invalid connection
// string and drops the cause, so only a lookup of our own can tell.
func openClients(ctx context.Context, cfg *config.Config, opts Options) (*connect.Clients, error) {
	began, pace, seldom := time.Now(), retry.NewBackoff(maxLookupPause), rate.Sometimes{Interval: lookupLogPause}
	for {
		if clients, err := connect.Open(cfg); err == nil {
			return clients, nil
		}
		err := cmp.Or(lookUp("source.uri", cfg.Source.URI), lookUp("state.uri", cfg.State.URI))
		if err == nil {
			return connect.Open(cfg) // DNS may have come back just now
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

// lookUp does the driver's lookup for a mongodb+srv URI, and nothing for any other.
func lookUp(key, uri string) error {
	parsed, _ := url.Parse(uri)
	if parsed == nil || parsed.Scheme != "mongodb+srv" {
		return nil
	}
	if _, err := dns.DefaultResolver.ParseHosts(parsed.Host, parsed.Query().Get("srvServiceName"), true); err != nil {
		return fmt.Errorf("%s: cannot find the servers in DNS: %w", key, err)
	}
	return nil
}
