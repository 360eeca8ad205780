package source

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// UnfitError is a server, or something stored on it, that Driftless cannot work with.
type UnfitError string

func (e UnfitError) Error() string { return string(e) }

// Server is how a MongoDB server describes itself.
type Server struct {
	SetName     string `bson:"setName"`
	Msg         string `bson:"msg"`
	Uninitiated bool   `bson:"isreplicaset"`
	Writable    bool   `bson:"isWritablePrimary"`
	WireVersion int    `bson:"maxWireVersion"`
	// Hosts and Internal give imitations away.
	Hosts    []string `bson:"hosts"`
	Internal bson.M   `bson:"internal"`
}

// Hello asks a server what it is.
func Hello(ctx context.Context, client *mongo.Client) (server Server, err error) {
	err = client.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&server)
	return server, err
}

// Sharded reports whether the server is a mongos.
func (s Server) Sharded() bool { return s.Msg == "isdbgrid" }

// Standalone reports whether the server has no oplog, and so no change streams.
func (s Server) Standalone() bool { return s.SetName == "" && !s.Sharded() && !s.Uninitiated }

// TooOld reports whether the server is older than 6.0, the first with pre- and post-images.
func (s Server) TooOld() bool { return s.WireVersion < 17 }

// Inspect fails with an UnfitError if the source has no change streams that Driftless can use.
func (s *Source) Inspect(ctx context.Context) error {
	server, err := Hello(ctx, s.Client)
	switch imitation := Imitation(ctx, s.Client, server, err); {
	case imitation != "":
		return UnfitError(imitation)
	case err != nil:
		return fmt.Errorf("reaching MongoDB: %w", err)
	case server.Standalone():
		return UnfitError("MongoDB is a standalone server, which has no change streams: start mongod with " +
			"--replSet rs0 and run rs.initiate() once; a replica set of one member is enough")
	case server.TooOld():
		return UnfitError("MongoDB is older than 6.0, which Driftless needs for pre- and post-images: upgrade it")
	}
	s.sharded.Store(server.Sharded())
	s.inspected.Store(true)
	return nil
}

// Inspected reports whether Inspect has ever passed.
func (s *Source) Inspected() bool { return s.inspected.Load() }

// Sharded reports what Inspect has found.
func (s *Source) Sharded() bool { return s.sharded.Load() }

// Obstacle says why a mapping cannot be kept right over the listed collections, or is empty.
func (s *Source) Obstacle(ctx context.Context, m *mapping.Mapping, listed []snapshot.Collection) (string, error) {
	for _, c := range listed {
		switch {
		case c.Kind == "view":
			return fmt.Sprintf("%s is a view, which has no change stream: name the collection behind it, and put "+
				"the view's stages under filter and pipeline", c.Namespace), nil
		case !c.Watchable():
			return fmt.Sprintf("%s is a time-series collection, which has no change stream: copy what you need into an "+
				"ordinary collection, for example with $merge, and sync that", c.Namespace), nil
		case !c.Images && c.NeedsImages(m):
			return fmt.Sprintf("the mapping needs pre-images of %s, which are off: set source.enable_images: true, or run "+
				"db.getSiblingDB(%q).runCommand({collMod: %q, changeStreamPreAndPostImages: {enabled: true}})",
				c.Namespace, c.Namespace.DB, c.Namespace.Collection), nil
		}
	}
	if len(listed) == 0 || !m.NeedsRead() {
		return "", nil
	}
	err := s.Vet(ctx, snapshot.Query{Namespace: listed[0].Namespace, Mapping: m})
	if errors.Is(err, snapshot.ErrRejected) {
		return err.Error(), nil
	}
	return "", err
}

// Prepare turns images on for the listed collections, if it may, notes that in the list, and returns the Obstacle
// that is left. Where it lacks the right, a mapping that needs no images does without. It logs each Hazard once.
func (s *Source) Prepare(
	ctx context.Context, m *mapping.Mapping, listed []snapshot.Collection, log *slog.Logger,
) (obstacle string, err error) {
	for _, hazard := range Hazards(m, listed) {
		if _, logged := s.loggedHazards.LoadOrStore(hazard.Text, true); !logged {
			log.Warn(hazard.Text, "fix", hazard.Fix)
		}
	}
	for i, c := range listed {
		if !s.EnableImages || c.Images || !c.Watchable() {
			continue
		}
		err := s.Client.Database(c.Namespace.DB).RunCommand(ctx, bson.D{
			{Key: "collMod", Value: c.Namespace.Collection},
			{Key: "changeStreamPreAndPostImages", Value: bson.D{{Key: "enabled", Value: true}}},
			{Key: "writeConcern", Value: bson.D{{Key: "w", Value: "majority"}}},
		}).Err()
		switch {
		case err == nil, mongoerr.CollectionGone(err):
			listed[i].Images = true
			log.Debug("turned pre- and post-images on", "collection", c.Namespace.String())
		case mongoerr.FailedLogin(err), mongoerr.Unauthorized(err):
			s.imagesLog.Do(func() {
				log.Warn("enable_images needs the collMod right", "collection", c.Namespace.String(), "error", err)
			})
		default:
			return "", fmt.Errorf("turning pre- and post-images on for %s: %w", c.Namespace, err)
		}
	}
	return s.Obstacle(ctx, m, listed)
}
