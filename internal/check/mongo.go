package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// safeOplogWindow covers an outage that nobody sees until the next day.
const safeOplogWindow = 24 * time.Hour

func (c *checker) mongo(ctx context.Context) {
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
	c.step(ctx, topicImages, "look at the image settings", c.images)
	if stateFit {
		c.step(ctx, topicSnapshots, "compare the config with the state", c.outlooks)
	}
	for _, t := range c.targets {
		if t.runs {
			c.step(ctx, topicCollections, "sample mapping "+t.name, func(ctx context.Context) error { return c.sample(ctx, t) })
		}
	}
}

func admin(ctx context.Context, client *mongo.Client, command bson.D, reply any) error {
	return client.Database("admin").RunCommand(ctx, command).Decode(reply)
}

func unauthorized(err error) bool {
	const code, atlasCode = 13, 8000
	failure, ok := errors.AsType[mongo.ServerError](err)
	return ok && (failure.HasErrorCode(code) || failure.HasErrorCode(atlasCode))
}

// topology reports whether the server that the config key names can be used.
func (c *checker) topology(ctx context.Context, client *mongo.Client, key string) (sharded, fit bool) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	var hello struct {
		SetName     string `bson:"setName"`
		Msg         string `bson:"msg"`
		Uninitiated bool   `bson:"isreplicaset"`
		Writable    bool   `bson:"isWritablePrimary"`
		WireVersion int    `bson:"maxWireVersion"`
	}
	if err := admin(ctx, client, bson.D{{Key: "hello", Value: 1}}, &hello); err != nil {
		if text := err.Error(); strings.Contains(text, "auth error") || strings.Contains(text, "AuthenticationFailed") {
			c.add(Error, topicRights, "MongoDB refuses the login in "+key,
				"correct the user and password, and add authSource=admin unless the user is of the URI's database")
		} else {
			c.add(Error, topicMongo, fmt.Sprintf("cannot reach MongoDB at %s: %v", key, err), "start it or correct "+key+
				"; run rs.initiate() on a new replica set; add directConnection=true if its members' names do not resolve here")
		}
		return false, false
	}
	var build struct{ Version string }
	// Newer servers tell their version only after a login. The wire version then has to do.
	_ = admin(ctx, client, bson.D{{Key: "buildInfo", Value: 1}}, &build)
	server := strings.TrimSpace("MongoDB " + build.Version)
	const wireVersionOf6 = 17
	switch sharded = hello.Msg == "isdbgrid"; {
	case hello.WireVersion < wireVersionOf6,
		key == "source.uri" && build.Version != "" && !atLeast(build.Version, 6, 0, 9):
		c.add(Error, topicMongo, fmt.Sprintf("%s is %s, which is too old", key, server), "upgrade it to 6.0.9 or later")
	case hello.Uninitiated:
		c.add(Error, topicMongo, key+" is a member of a replica set that has not been initiated", "rs.initiate()")
	case !sharded && hello.SetName == "" && key == "source.uri":
		c.add(Error, topicMongo, key+" is a standalone server, which has no change streams",
			"restart mongod with --replSet rs0, then run rs.initiate(); one member is enough")
	case !hello.Writable:
		c.add(Error, topicMongo, key+" connects directly to a member that is not the primary",
			"remove directConnection=true from "+key)
	default:
		kind := "a standalone server"
		if sharded {
			kind = "a sharded cluster"
		} else if hello.SetName != "" {
			kind = "replica set " + hello.SetName
		}
		c.add(OK, topicMongo, fmt.Sprintf("%s is %s, %s", key, server, kind), "")
		return sharded, true
	}
	return sharded, false
}

func (c *checker) oplog(ctx context.Context, sharded bool) error {
	if sharded {
		c.add(Note, topicOplog, "the oplog window cannot be read through mongos, so status shows no headroom",
			"run rs.printReplicationInfo() on each shard")
		return nil
	}
	var reply struct {
		Now    bson.Timestamp `bson:"operationTime"`
		Cursor struct {
			First []struct {
				TS bson.Timestamp
				O  struct{ Msg any }
			} `bson:"firstBatch"`
		}
	}
	err := c.Clients.Source.Database("local").RunCommand(ctx, bson.D{
		{Key: "find", Value: "oplog.rs"}, {Key: "projection", Value: bson.M{"ts": 1, "o.msg": 1}},
		{Key: "limit", Value: 1}, {Key: "singleBatch", Value: true},
	}).Decode(&reply)
	if unauthorized(err) {
		user, err := whoAmI(ctx, c.Clients.Source)
		c.add(Note, topicOplog, "the user may not read the oplog, so its window is unknown and status shows no headroom",
			user.grantAction("driftlessOplog", "find", mapping.Namespace{DB: "local", Collection: "oplog.rs"}))
		return err
	}
	if err != nil {
		return err
	}
	if len(reply.Cursor.First) == 0 {
		return errors.New("it is empty")
	}
	oldest := reply.Cursor.First[0]
	window := time.Duration(max(0, int64(reply.Now.T)-int64(oldest.TS.T))) * time.Second
	switch c.oplogRolled = oldest.O.Msg != "initiating set"; {
	case !c.oplogRolled:
		c.add(OK, topicOplog, fmt.Sprintf("the oplog still holds all %s since the replica set began", window), "")
	case window < safeOplogWindow:
		c.add(Warning, topicOplog, fmt.Sprintf("the oplog reaches back %s: a longer outage costs a full snapshot", window),
			"on each member: db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 24})")
	default:
		c.add(OK, topicOplog, fmt.Sprintf("the oplog reaches back %s", window), "")
	}
	return nil
}

func (c *checker) collections(ctx context.Context, t *target) (err error) {
	if t.collections, err = snapshot.NewReader(c.Clients.Source, nil).Collections(ctx, t.Mapping); err != nil {
		return err
	}
	t.collections = slices.DeleteFunc(t.collections, func(listed snapshot.Collection) bool {
		return listed.Namespace.DB == c.Config.State.Database && strings.HasPrefix(listed.Namespace.Collection, "driftless_")
	})
	missing := func(ns mapping.Namespace, verb string) {
		if !slices.ContainsFunc(t.collections, func(listed snapshot.Collection) bool {
			return glob.Match(ns.DB, listed.Namespace.DB) && glob.Match(ns.Collection, listed.Namespace.Collection)
		}) {
			c.add(Warning, topicCollections, fmt.Sprintf("mapping %s %s %s, which does not exist yet", t.name, verb, ns),
				"if it should, compare the spelling with what `show dbs` and `show collections` print in mongosh")
		}
	}
	for _, pattern := range t.Patterns() {
		missing(pattern, "reads")
	}
	for _, source := range t.sources() {
		for _, join := range t.Joins() {
			missing(mapping.Namespace{DB: source.DB, Collection: join.From}, "joins")
		}
	}
	return nil
}

func (t *target) needsImages(of snapshot.Collection) bool {
	return of.Source && t.NeedsPreImage() || of.Joined && slices.ContainsFunc(t.Joins(), func(join *mapping.Join) bool {
		return join.From == of.Namespace.Collection && join.NeedsImages()
	})
}

// images covers what outlooks cannot know: whether enable_images has the right to work, and whether images last.
func (c *checker) images(ctx context.Context) error {
	user, err := whoAmI(ctx, c.Clients.Source)
	if err != nil {
		return err
	}
	needed := false
	for _, t := range c.targets {
		for _, listed := range t.collections {
			ns, needs := listed.Namespace, t.needsImages(listed)
			needed = needed || needs
			switch {
			case !listed.Watchable():
			case listed.Images && needs:
				c.add(OK, topicImages, fmt.Sprintf("%s has the pre-images that mapping %s needs", ns, t.name), "")
			case listed.Images || !c.Config.Source.EnableImages:
			case user.may("collMod", ns):
				c.add(Note, topicImages, fmt.Sprintf("enable_images will turn images on for %s", ns), "")
			default:
				level := Warning
				if needs {
					level = Error
				}
				c.add(level, topicImages, fmt.Sprintf("enable_images lacks the collMod right on %s", ns),
					user.grantAction("driftlessImages_"+ns.DB, "collMod", mapping.Namespace{DB: ns.DB}))
			}
		}
	}
	if needed {
		c.imageExpiry(ctx)
	}
	return nil
}

func (c *checker) imageExpiry(ctx context.Context) {
	var reply bson.Raw
	ask := bson.D{{Key: "getClusterParameter", Value: "changeStreamOptions"}}
	if err := admin(ctx, c.Clients.Source, ask, &reply); err != nil {
		c.add(Note, topicImages, "cannot see whether images expire before the oplog does",
			`as an administrator: db.adminCommand({getClusterParameter: "changeStreamOptions"})`)
		return
	}
	seconds, set := reply.Lookup("clusterParameters", "0", "preAndPostImages", "expireAfterSeconds").AsInt64OK()
	if set && seconds < int64(safeOplogWindow.Seconds()) {
		c.add(Warning, topicImages,
			fmt.Sprintf("images expire after %d s: a longer outage can cost a full snapshot", seconds),
			`db.adminCommand({setClusterParameter: {changeStreamOptions: {preAndPostImages: {expireAfterSeconds: "off"}}}})`)
	}
}
