// Package redis is the sink for Redis 7 and later and for Valkey: standalone, behind Sentinel, or as a cluster.
package redis

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// Sink is one deployment's part of a Redis database. It implements [sinks.Sink] and [sinks.Reader].
type Sink struct {
	client     redis.UniversalClient
	deployment string
}

// New returns the sink of a deployment. The client must have MaxRetries -1 and ContextTimeoutEnabled.
func New(client redis.UniversalClient, deployment string) *Sink {
	return &Sink{client: client, deployment: deployment}
}

// Survey implements [sinks.Sink].
func (s *Sink) Survey(context.Context, int) (sinks.Survey, error) {
	return sinks.Survey{}, errors.ErrUnsupported
}

// Lead implements [sinks.Sink].
func (s *Sink) Lead(context.Context, int, int64) (sinks.Writer, []string, error) {
	return nil, nil, errors.ErrUnsupported
}

// Compare implements [sinks.Reader].
func (s *Sink) Compare(context.Context, sinks.Generation, []sinks.Write) ([]sinks.Difference, error) {
	return nil, errors.ErrUnsupported
}

// Scan implements [sinks.Reader].
func (s *Sink) Scan(context.Context, sinks.Generation, func([]sinks.Entry) error) error {
	return errors.ErrUnsupported
}

// Versions implements [sinks.Reader].
func (s *Sink) Versions(context.Context, sinks.Generation, []mapping.Location) ([]sinks.Version, error) {
	return nil, errors.ErrUnsupported
}
