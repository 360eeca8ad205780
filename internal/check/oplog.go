package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
)

// safeOplogWindow covers an outage that nobody sees until the next day.
const safeOplogWindow = 24 * time.Hour

func (c *Checker) oplog(ctx context.Context, sharded bool) error {
	if sharded {
		c.Add(Note, topicOplog, "the oplog window cannot be read through mongos, so status shows no headroom",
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
	if mongoerr.Unauthorized(err) {
		c.Add(Note, topicOplog, "the user may not read the oplog, so its window is unknown and status shows no headroom",
			c.user.grantAction("driftlessOplog", "find", mapping.Namespace{DB: "local", Collection: "oplog.rs"}))
		return nil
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
		c.Add(OK, topicOplog, fmt.Sprintf("the oplog still holds all %s since the replica set began", window), "")
	case window < safeOplogWindow:
		c.Add(Warning, topicOplog, fmt.Sprintf("the oplog reaches back %s: a longer outage costs a full snapshot", window),
			"on each member: db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 24})")
	default:
		c.Add(OK, topicOplog, fmt.Sprintf("the oplog reaches back %s", window), "")
	}
	return nil
}
