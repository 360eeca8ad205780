// Package wiring builds a sync.Service from a config. It is told how to open each type of sink.
//
// Opening a deployment changes nothing and waits for no server, so a server that is down shows on first use. Its logger
// masks the config's secrets; whoever prints anything else does that with config.Config.Redact.
package wiring

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync"
)

// Deployment is a config with its clients and its service.
type Deployment struct {
	Config  *config.Config
	Clients *connect.Clients
	Sinks   []Sink
	Service *sync.Service
	Log     *slog.Logger
}

// Sink is one of the config's, opened.
type Sink struct {
	config.Sink
	// Store or Events is nil if its type takes no mappings, or no entries.
	Store  sinks.Sink
	Events sinks.EventSink
	// Client is of the kind that its type makes.
	Client any
}

// Forever as a patience never gives up.
const Forever time.Duration = 0

// Options are what Open needs beyond the config.
type Options struct {
	// OpenSink is drivers.List.Open.
	OpenSink func(clients *connect.Clients, deployment string, sink config.Sink) (Sink, error)
	// Log is from NewLogger.
	Log *slog.Logger
	// Patience bounds how long Open, and later the service's one-shot calls, wait for a failing server.
	Patience time.Duration
	// Retrying, if set, is told of each failure after which Open tries again.
	Retrying func(error)
}

// Open connects lazily, except that a mongodb+srv URI is looked up at once, and again for as long as patience lasts.
func Open(ctx context.Context, cfg *config.Config, opts Options) (*Deployment, error) {
	clients, err := openClients(ctx, cfg, opts)
	if err != nil {
		return nil, err
	}
	d := &Deployment{Config: cfg, Clients: clients, Log: opts.Log}
	var lanes []sync.Lane
	eventSinks := map[string]sinks.EventSink{}
	for _, sink := range cfg.Sinks {
		opened, err := opts.OpenSink(clients, cfg.Name, sink)
		if err != nil {
			d.Close()
			return nil, err
		}
		d.Sinks = append(d.Sinks, opened)
		if opened.Store != nil {
			lanes = append(lanes, sync.Lane{Name: sink.Name, Sink: opened.Store, Mappings: cfg.Definitions(sink.Name)})
		}
		if opened.Events != nil {
			eventSinks[sink.Name] = opened.Events
		}
	}
	var entries []sync.Entry
	for _, e := range cfg.Entries {
		entries = append(entries, sync.Entry{SinkName: e.Sink, Definition: e.Definition})
	}
	var embedders []sync.Embedder
	for _, e := range cfg.Embedders {
		embedders = append(embedders, sync.Embedder{
			Model: e.Model, URL: e.URL, APIKey: e.APIKey, TLS: clients.EmbedderTLS(e.Name),
			Batch: e.Batch, Parallelism: e.Parallelism,
		})
	}
	d.Service, err = sync.New(sync.Options{
		Name: cfg.Name, Source: clients.Source, State: clients.State, Lanes: lanes, Embedders: embedders,
		Entries: entries, EventSinks: eventSinks,
		EnableImages: cfg.Source.EnableImages, Partitions: cfg.Partitions, Lease: cfg.State.Lease,
		Snapshot: sync.SnapshotOptions{
			Parallelism: cfg.Snapshot.Parallelism, Rate: cfg.Snapshot.Rate, ReadPreference: cfg.Snapshot.ReadPreference,
		},
		Patience: opts.Patience, Logger: opts.Log,
	})
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close lets go of the servers. Nothing depends on it, so it does not wait long for one that is down.
func (d *Deployment) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := d.Clients.Close(ctx); err != nil {
		d.Log.Debug("closing connections", "error", err)
	}
}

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

// NewLogger passes every text through the config's redaction, whichever library it came from.
func NewLogger(cfg *config.Config, out io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: cfg.Log.Level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		switch value := attr.Value.Any().(type) {
		case error:
			return slog.String(attr.Key, cfg.Redact(value.Error()))
		case string:
			return slog.String(attr.Key, cfg.Redact(value))
		case time.Duration:
			return slog.String(attr.Key, value.String())
		}
		return attr
	}}
	if cfg.Log.Format == "json" {
		return slog.New(slog.NewJSONHandler(out, opts))
	}
	return slog.New(slog.NewTextHandler(out, opts))
}
