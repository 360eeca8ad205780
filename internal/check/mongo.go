package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

func (c *Checker) mongo(ctx context.Context) {
	sharded, sourceFit := c.topology(ctx, c.Clients.Source, "source.uri")
	stateFit := sourceFit
	if c.Config.State.URI != "" {
		_, stateFit = c.topology(ctx, c.Clients.State.Client(), "state.uri")
	}
	if stateFit {
		stateFit = c.stateRights(ctx)
	}
	if !sourceFit || !c.sourceRights(ctx) {
		return
	}
	c.step(ctx, topicOplog, "read the oplog", func(ctx context.Context) error { return c.oplog(ctx, sharded) })
	indexes := indexCache{}
	for _, t := range c.targets {
		c.step(ctx, topicCollections, "read the source of mapping "+t.name, func(ctx context.Context) error {
			if err := c.collections(ctx, t); err != nil {
				return err
			}
			return c.indexes(ctx, t, indexes)
		})
	}
	for _, e := range c.entries {
		c.step(ctx, topicCollections, "sample entry "+e.name, func(ctx context.Context) error {
			return c.sampleEntry(ctx, e)
		})
	}
	c.step(ctx, topicImages, "look at the settings of pre- and post-images", c.images)
	if stateFit {
		c.step(ctx, topicSnapshots, "compare the config with the state", c.outlooks)
	}
	for _, t := range c.targets {
		if t.wouldRun {
			c.step(ctx, topicCollections, "sample mapping "+t.name, func(ctx context.Context) error { return c.sample(ctx, t) })
		}
	}
}

func admin(ctx context.Context, client *mongo.Client, command bson.D, reply any) error {
	return client.Database("admin").RunCommand(ctx, command).Decode(reply)
}

// topology reports whether the server that the config key names can be used.
func (c *Checker) topology(ctx context.Context, client *mongo.Client, key string) (sharded, fit bool) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	hello, err := source.Hello(ctx, client)
	if why := source.Imitation(ctx, client, hello, err); why != "" && key == "source.uri" {
		c.Add(Error, topicMongo, why, "sync from MongoDB itself, 6.0.9 or later, self-hosted or on Atlas")
		return false, false
	}
	if err != nil {
		if mongoerr.FailedLogin(err) || strings.Contains(err.Error(), "auth error") {
			c.Add(Error, topicRights, "MongoDB refuses the login in "+key,
				"correct the user and password, and add authSource=admin unless the user is of the URI's database")
		} else {
			fix := "start it or correct " + key + "; run rs.initiate() on a new replica set; " +
				"add directConnection=true if its members' names do not resolve here"
			c.Add(Error, topicMongo, fmt.Sprintf("cannot reach MongoDB at %s: %v", key, err),
				reachFix(err, strings.TrimSuffix(key, ".uri"), fix))
		}
		return false, false
	}
	var build struct{ Version string }
	// Newer servers tell their version only after a login. The wire version then has to do.
	_ = admin(ctx, client, bson.D{{Key: "buildInfo", Value: 1}}, &build)
	server := strings.TrimSpace("MongoDB " + build.Version)
	switch sharded = hello.Sharded(); {
	case hello.TooOld(), key == "source.uri" && build.Version != "" && !atLeast(build.Version, 6, 0, 9):
		c.Add(Error, topicMongo, fmt.Sprintf("%s is %s, which is too old", key, server), "upgrade it to 6.0.9 or later")
	case hello.Uninitiated:
		c.Add(Error, topicMongo, key+" is a member of a replica set that has not been initiated", "rs.initiate()")
	case hello.Standalone() && key == "source.uri":
		c.Add(Error, topicMongo, key+" is a standalone server, which has no change streams",
			"restart mongod with --replSet rs0, then run rs.initiate(); one member is enough")
	case !hello.Writable:
		c.Add(Error, topicMongo, key+" connects directly to a member that is not the primary",
			"remove directConnection=true from "+key)
	default:
		kind := "a standalone server"
		if sharded {
			kind = "a sharded cluster"
		} else if hello.SetName != "" {
			kind = "replica set " + hello.SetName
		}
		c.Add(OK, topicMongo, fmt.Sprintf("%s is %s, %s", key, server, kind), "")
		return sharded, true
	}
	return sharded, false
}

func (c *Checker) collections(ctx context.Context, t *target) (err error) {
	synced := source.New(c.Clients.Source, nil, state.NewStore(c.Clients.State, c.Config.Name))
	if t.collections, err = synced.Collections(ctx, t.Mapping); err != nil {
		return err
	}
	for _, ns := range t.Patterns() {
		if !slices.ContainsFunc(t.collections, func(listed snapshot.Collection) bool {
			return glob.Match(ns.DB, listed.Namespace.DB) && glob.Match(ns.Collection, listed.Namespace.Collection)
		}) {
			c.Add(Warning, topicCollections, fmt.Sprintf("%s %s reads %s, which does not exist yet", t.kind, t.name, ns),
				"if it should, compare the spelling with what `show dbs` and `show collections` print in mongosh")
		}
	}
	for _, except := range t.Definition().Except {
		db, collection, _ := strings.Cut(except, ".")
		if !slices.ContainsFunc(t.Patterns(), func(p mapping.Namespace) bool {
			return glob.IsWild(p.String()) && glob.Overlap(p.DB, db) && glob.Overlap(p.Collection, collection)
		}) {
			c.Add(Warning, topicCollections, fmt.Sprintf("%s %s excepts %s, which none of its wildcards takes",
				t.kind, t.name, except), "compare its spelling with collection, or remove it")
		}
	}
	for _, hazard := range source.Hazards(t.Mapping, t.collections) {
		level := Warning
		if hazard.Severe {
			level = Error
		}
		c.Add(level, topicCollections, hazard.Text, hazard.Fix)
	}
	return nil
}
