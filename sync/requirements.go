package sync

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// MongoDB 6.0, the first with pre- and post-images, speaks this wire version.
const minWireVersion = 17

// inspect refuses a MongoDB server that has no change streams, and reports whether it is a sharded cluster.
func inspect(ctx context.Context, client *mongo.Client) (sharded bool, err error) {
	var hello struct {
		SetName        string `bson:"setName"`
		Msg            string `bson:"msg"`
		IsReplicaSet   bool   `bson:"isreplicaset"`
		MaxWireVersion int    `bson:"maxWireVersion"`
	}
	if err := client.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello); err != nil {
		return false, fmt.Errorf("reaching MongoDB: %w", err)
	}
	sharded = hello.Msg == "isdbgrid"
	if hello.SetName == "" && !sharded && !hello.IsReplicaSet {
		return false, unfitError("MongoDB is a standalone server, which has no change streams: start mongod with " +
			"--replSet rs0 and run rs.initiate() once; a replica set of one member is enough")
	}
	if hello.MaxWireVersion < minWireVersion {
		return false, unfitError("MongoDB is older than 6.0, which Driftless needs for pre- and post-images: upgrade it")
	}
	return sharded, nil
}

// obstacle says why a mapping cannot be kept right over the listed collections, or is empty.
func (s *Service) obstacle(ctx context.Context, m *mapping.Mapping, listed []snapshot.Collection) (string, error) {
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
	err := s.primary.Vet(ctx, snapshot.Query{Namespace: listed[0].Namespace, Mapping: m})
	if isRejected(err) {
		return err.Error(), nil
	}
	return "", err
}

// enableImages turns images on for the listed collections, and notes that in the list. Where it lacks the right, a
// mapping that needs them is held with the command to run, and any other does without.
func (t *term) enableImages(ctx context.Context, listed []snapshot.Collection) error {
	for i, c := range listed {
		if c.Images || !c.Watchable() {
			continue
		}
		err := t.service.opts.Source.Database(c.Namespace.DB).RunCommand(ctx, bson.D{
			{Key: "collMod", Value: c.Namespace.Collection},
			{Key: "changeStreamPreAndPostImages", Value: bson.D{{Key: "enabled", Value: true}}},
			{Key: "writeConcern", Value: bson.D{{Key: "w", Value: "majority"}}},
		}).Err()
		switch {
		case err == nil, mongoerr.CollectionGone(err):
			listed[i].Images = true
			t.lane.log.Debug("turned pre- and post-images on", "collection", c.Namespace.String())
		case classify(err) == denied:
			t.lane.imagesLog.Do(func() {
				t.lane.log.Warn("enable_images needs the collMod right", "collection", c.Namespace.String(), "error", err)
			})
		default:
			return fmt.Errorf("turning images on for %s: %w", c.Namespace, err)
		}
	}
	return nil
}
