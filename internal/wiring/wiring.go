// Package wiring builds a sync.Service from a config. It is the only place that knows both YAML and the concrete sinks.
package wiring

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
	"github.com/driftless-sync/driftless/sinks/elasticsearch"
	"github.com/driftless-sync/driftless/sinks/redis"
	"github.com/driftless-sync/driftless/sync"
)

// Deployment is a config with its clients and its service.
type Deployment struct {
	Config  *config.Config
	Clients *connect.Clients
	Service *sync.Service
	Log     *slog.Logger
}

// Forever as a patience never gives up.
const Forever time.Duration = 0

// Open connects lazily, except that a mongodb+srv URI is resolved at once. That is retried for as long as patience
// lasts, which also bounds how long the service's one-shot calls wait for a failing server.
func Open(ctx context.Context, cfg *config.Config, logs io.Writer, patience time.Duration) (*Deployment, error) {
	log := newLogger(cfg, logs)
	clients, err := backoff.Retry(ctx, func() (*connect.Clients, error) {
		clients, err := connect.Open(cfg)
		if lookup := new(net.DNSError); err != nil && !errors.As(err, &lookup) {
			return nil, backoff.Permanent(err)
		}
		return clients, err
	}, backoff.WithMaxElapsedTime(patience), backoff.WithNotify(func(err error, _ time.Duration) {
		log.Warn("retrying", "error", err)
	}))
	if err != nil {
		return nil, err
	}

	d := &Deployment{Config: cfg, Clients: clients, Log: log}
	d.Service, err = sync.New(sync.Options{
		Name: cfg.Name, Source: clients.Source, State: clients.State, Lanes: lanes(cfg, clients),
		EnableImages: cfg.Source.EnableImages, Partitions: cfg.Partitions, Lease: cfg.State.Lease,
		Snapshot: sync.SnapshotOptions{
			Parallelism: cfg.Snapshot.Parallelism, Rate: cfg.Snapshot.Rate, ReadPreference: cfg.Snapshot.ReadPreference,
		},
		Patience: patience, Logger: log,
	})
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func lanes(cfg *config.Config, clients *connect.Clients) (lanes []sync.Lane) {
	if clients.Search != nil {
		lanes = append(lanes, sync.Lane{
			Name: config.Elasticsearch, Sink: elasticsearch.New(clients.Search, cfg.Name),
			Mappings: cfg.Definitions(config.Elasticsearch),
		})
	}
	if clients.Redis != nil {
		lanes = append(lanes, sync.Lane{
			Name: config.Redis, Sink: redis.New(clients.Redis, cfg.Name), Mappings: cfg.Definitions(config.Redis),
		})
	}
	return lanes
}

// Close lets go of the servers. Nothing depends on it, so it does not wait long for one that is down.
func (d *Deployment) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := d.Clients.Close(ctx); err != nil {
		d.Log.Debug("closing connections", "error", err)
	}
}

// newLogger passes every text through the config's redaction, whichever library it came from.
func newLogger(cfg *config.Config, out io.Writer) *slog.Logger {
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
