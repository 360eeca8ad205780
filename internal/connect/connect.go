// Package connect turns a config into clients for its servers.
//
// The clients never repeat a write and never time a whole operation out by themselves: a write that a library sent
// again could overtake a newer one, so both decisions are the caller's. The exception is a Redis Cluster client, which
// may send a command up to three more times within one call to find its node. A server that is down shows on first use.
package connect

import (
	"context"
	"crypto/tls"
	"fmt"

	"github.com/hashicorp/go-multierror"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/config"
)

const appName = "driftless"

// Clients holds those of MongoDB, and closes those of the sinks too.
type Clients struct {
	Source *mongo.Client
	// State uses the source's client unless the state has a URI of its own.
	State *mongo.Database

	config *config.Config
	certs  config.Certificates
	// closers is by the key of the client's section.
	closers map[string]func(context.Context) error
}

// Open makes the clients of MongoDB, and waits for no server. Files and URIs that cannot be used are a *config.Error.
// The only other failure is ErrLookup.
func Open(cfg *config.Config) (*Clients, error) {
	certs, err := cfg.LoadCertificates()
	if err != nil {
		return nil, err
	}
	c := &Clients{config: cfg, certs: certs, closers: map[string]func(context.Context) error{}}
	if err := c.open(cfg, certs); err != nil {
		_ = c.Close(context.Background())
		return nil, err
	}
	return c, nil
}

func (c *Clients) open(cfg *config.Config, certs config.Certificates) (err error) {
	if c.Source, err = openMongo(cfg, "source.uri", cfg.Source.URI, certs.Source); err != nil {
		return err
	}
	c.closers["source"] = c.Source.Disconnect

	state := c.Source
	if cfg.State.URI != "" {
		if state, err = openMongo(cfg, "state.uri", cfg.State.URI, certs.State); err != nil {
			return err
		}
		c.closers["state"] = state.Disconnect
	}
	c.State = state.Database(cfg.State.Database)

	return nil
}

// Opener makes the client of a sink, and waits for no server. certs is nil unless the sink has TLS settings.
type Opener[Settings, Client any] func(Settings, *tls.Config) (_ Client, closer func(context.Context) error, _ error)

// Add opens the client of a sink, which is closed with the others. A failure is a *config.Error.
func Add[Settings, Client any](c *Clients, sink config.Sink, open Opener[Settings, Client]) (Client, error) {
	key := "sinks." + sink.Name
	client, closer, err := open(sink.Settings.(Settings), c.certs.Sinks[sink.Name])
	if err != nil {
		return client, unusable(c.config, key, err)
	}
	c.closers[key] = closer
	return client, nil
}

// EmbedderTLS returns the TLS settings of an embedder, or nil.
func (c *Clients) EmbedderTLS(name string) *tls.Config { return c.certs.Embedders[name] }

// Close closes every client, and returns all that went wrong. A second call does nothing.
func (c *Clients) Close(ctx context.Context) error {
	var all *multierror.Error
	for name, closeClient := range c.closers {
		if err := closeClient(ctx); err != nil {
			all = multierror.Append(all, fmt.Errorf("closing the %s client: %w", name, err))
		}
	}
	c.closers = nil
	return all.ErrorOrNil()
}

func unusable(cfg *config.Config, key string, err error) error {
	return config.NewError(config.Problem{File: cfg.File, Key: key, Message: cfg.Redact(err.Error())})
}
