// Package source is the MongoDB deployment that is synced: what it must offer, and which member serves which read.
// Its only write turns pre- and post-images on.
package source

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// Source reads from the primary, except for the ranges of a copy. It is safe for concurrent use.
type Source struct {
	*snapshot.Reader
	// Bulk serves the reads that may go to a secondary.
	Bulk   *snapshot.Reader
	Client *mongo.Client
	// EnableImages lets Prepare turn pre- and post-images on.
	EnableImages bool

	store              *state.Store
	sharded, inspected atomic.Bool
	imagesLog          sync.Once
	// loggedHazards is by text.
	loggedHazards sync.Map
}

// New talks to no server. The collections of the store are never part of the source.
func New(client *mongo.Client, bulk *readpref.ReadPref, store *state.Store) *Source {
	return &Source{
		Reader: snapshot.NewReader(client, nil), Bulk: snapshot.NewReader(client, bulk), Client: client, store: store,
	}
}

// IsState reports whether ns holds Driftless's own state.
func (s *Source) IsState(ns mapping.Namespace) bool { return s.store.Owns(ns) }

// Collections lists what a mapping reads now.
func (s *Source) Collections(ctx context.Context, m *mapping.Mapping) ([]snapshot.Collection, error) {
	return s.withoutState(s.Reader.Collections(ctx, m))
}

// CollectionsIn is Collections for some databases only.
func (s *Source) CollectionsIn(ctx context.Context, m *mapping.Mapping, in []string) ([]snapshot.Collection, error) {
	return s.withoutState(s.Reader.CollectionsIn(ctx, m, in))
}

func (s *Source) withoutState(listed []snapshot.Collection, err error) ([]snapshot.Collection, error) {
	return slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return s.IsState(c.Namespace) }), err
}

// Walk is that of Bulk.
func (s *Source) Walk(
	ctx context.Context, q snapshot.Query, from bson.RawValue, size func() int, visit func(snapshot.Span) error,
) error {
	return s.Bulk.Walk(ctx, q, from, size, visit)
}

// Range is that of Bulk.
func (s *Source) Range(ctx context.Context, q snapshot.Query, in snapshot.Span, visit func(snapshot.Page) error) error {
	return s.Bulk.Range(ctx, q, in, visit)
}
