package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// Command runs a command on the admin database of one node, and decodes the reply into result unless that is nil.
func (m *MongoServer) Command(ctx context.Context, node *Node, command bson.D, result any) error {
	client, err := m.connect(ctx, node)
	if err != nil {
		return err
	}
	defer disconnect(client)
	reply := client.Database("admin").RunCommand(ctx, command)
	if result == nil {
		return reply.Err()
	}
	return reply.Decode(result)
}

func (m *MongoServer) connect(ctx context.Context, node *Node) (*mongo.Client, error) {
	if err := accepting(ctx, node.Addr); err != nil {
		return nil, err
	}
	settings := options.Client().SetHosts([]string{node.Addr}).SetDirect(true).
		SetServerMonitoringMode(options.ServerMonitoringModePoll).SetTLSConfig(m.options.TLS.ClientConfig())
	if m.password != "" {
		settings.SetAuth(options.Credential{Username: "root", Password: m.password})
	}
	return mongo.Connect(settings)
}

// FailPoint configures a fail point on one node. mode is "alwaysOn", "off" or such as bson.M{"times": 1}.
func (m *MongoServer) FailPoint(ctx context.Context, node *Node, name string, mode any, data bson.M) error {
	command := bson.D{{Key: "configureFailPoint", Value: name}, {Key: "mode", Value: mode}}
	if data != nil {
		command = append(command, bson.E{Key: "data", Value: data})
	}
	return m.Command(ctx, node, command, nil)
}

// PauseReplication makes a secondary fall behind until ResumeReplication. It still serves reads.
func (m *MongoServer) PauseReplication(ctx context.Context, secondary *Node) error {
	return m.FailPoint(ctx, secondary, "stopReplProducer", "alwaysOn", nil)
}

// ResumeReplication undoes PauseReplication.
func (m *MongoServer) ResumeReplication(ctx context.Context, secondary *Node) error {
	return m.FailPoint(ctx, secondary, "stopReplProducer", "off", nil)
}

type mongoRole struct {
	Primary   bool `bson:"isWritablePrimary"`
	Secondary bool `bson:"secondary"`
}

func (m *MongoServer) role(ctx context.Context, node *Node) (mongoRole, error) {
	var role mongoRole
	err := m.Command(ctx, node, bson.D{{Key: "hello", Value: 1}}, &role)
	return role, err
}

// dataSets returns the replica sets that hold users' data.
func (m *MongoServer) dataSets() []replicaSet {
	if m.Routers != nil {
		return m.sets[1:]
	}
	return m.sets
}

// Primary waits until the replica set, or the first shard, has a primary, and returns it.
func (m *MongoServer) Primary(ctx context.Context) (*Node, error) {
	return m.awaitRole(ctx, m.dataSets()[0], mongoRole{Primary: true})
}

// Secondary waits until the replica set, or the first shard, has a secondary, and returns the first.
func (m *MongoServer) Secondary(ctx context.Context) (*Node, error) {
	return m.awaitRole(ctx, m.dataSets()[0], mongoRole{Secondary: true})
}

func (m *MongoServer) awaitRole(ctx context.Context, set replicaSet, want mongoRole) (*Node, error) {
	var found *Node
	err := poll(ctx, patience, func(ctx context.Context) error {
		failure := fmt.Errorf("no member of %s is %+v", set.name, want)
		for _, node := range set.members {
			if !node.running() {
				continue
			}
			role, err := m.role(ctx, node)
			if err == nil && role == want {
				found = node
				return nil
			}
			failure = errors.Join(failure, err)
		}
		return failure
	})
	return found, err
}

// AwaitMembers waits until every set has a primary and its other members are secondaries.
func (m *MongoServer) AwaitMembers(ctx context.Context) error {
	for _, set := range m.sets {
		primary, err := m.awaitRole(ctx, set, mongoRole{Primary: true})
		if err != nil {
			return err
		}
		for _, node := range set.members {
			if node == primary {
				continue
			}
			err := poll(ctx, patience, func(ctx context.Context) error {
				role, err := m.role(ctx, node)
				if err == nil && role == (mongoRole{}) {
					err = fmt.Errorf("%s has not joined %s", node.Addr, set.name)
				}
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// StepDown makes the primary hand over, and waits until another member has taken its place.
func (m *MongoServer) StepDown(ctx context.Context) error {
	old, err := m.Primary(ctx)
	if err != nil {
		return err
	}
	return poll(ctx, patience, func(ctx context.Context) error {
		if primary, err := m.Primary(ctx); err != nil || primary != old {
			return err
		}
		command := bson.D{{Key: "replSetStepDown", Value: 5}, {Key: "secondaryCatchUpPeriodSecs", Value: 4}}
		return errors.Join(fmt.Errorf("%s is still the primary", old.Addr), m.Command(ctx, old, command, nil))
	})
}

// RollOplog writes to the collection testenv.filler until everything from before the call has left the oplog, on
// every shard. It needs the option TinyOplog.
func (m *MongoServer) RollOplog(ctx context.Context) error {
	if !m.options.TinyOplog {
		return errors.New("RollOplog needs the option TinyOplog")
	}
	for _, set := range m.dataSets() {
		primary, err := m.awaitRole(ctx, set, mongoRole{Primary: true})
		if err == nil {
			err = m.rollOplog(ctx, primary)
		}
		if err != nil {
			return fmt.Errorf("roll the oplog of %s: %w", set.name, err)
		}
	}
	return nil
}

func (m *MongoServer) rollOplog(ctx context.Context, primary *Node) error {
	client, err := m.connect(ctx, primary)
	if err != nil {
		return err
	}
	defer disconnect(client)
	filler := client.Database("testenv", options.Database().SetWriteConcern(writeconcern.Majority())).Collection("filler")
	fill := func(ctx context.Context) error {
		noise := make([]byte, 300_000)
		rand.Read(noise)
		_, err := filler.ReplaceOne(ctx, bson.M{"_id": 1}, bson.M{"noise": noise}, options.Replace().SetUpsert(true))
		return err
	}
	edge := func(ctx context.Context, direction int) (bson.Timestamp, error) {
		var entry struct{ TS bson.Timestamp }
		only := options.FindOne().SetSort(bson.M{"$natural": direction}).SetProjection(bson.M{"ts": 1})
		err := client.Database("local").Collection("oplog.rs").FindOne(ctx, bson.M{}, only).Decode(&entry)
		return entry.TS, err
	}
	// A token may lie just past the newest entry, so write one more and outrun that.
	if err := fill(ctx); err != nil {
		return err
	}
	newest, err := edge(ctx, -1)
	if err != nil {
		return err
	}
	return poll(ctx, time.Minute, func(ctx context.Context) error {
		oldest, err := edge(ctx, 1)
		if err != nil || oldest.After(newest) {
			return err
		}
		return errors.Join(fmt.Errorf("the oplog still starts at %v", oldest), fill(ctx))
	})
}
