package source

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Now returns a cluster time that no write acknowledged before the call is later than. A mongos knows nothing of a
// write through another one until it hears from that shard, so every shard is asked first.
func (s *Source) Now(ctx context.Context) (bson.Timestamp, error) {
	if s.Sharded() {
		if err := s.askShards(ctx); err != nil {
			return bson.Timestamp{}, err
		}
	}
	return s.Reader.Now(ctx)
}

// AdvanceShards makes each shard whose oplog ends before a time write a no-op, and returns the time after that. A
// mongos holds a change back until every shard has passed it, and an idle one writes only every ten seconds.
func (s *Source) AdvanceShards(ctx context.Context, to bson.Timestamp) (bson.Timestamp, error) {
	err := s.askShards(ctx, bson.E{Key: "readConcern", Value: bson.D{{Key: "afterClusterTime", Value: to}}})
	if err != nil {
		return bson.Timestamp{}, err
	}
	return s.Reader.Now(ctx)
}

// askShards runs a cheap read that needs no right, and that mongos passes to every shard and the config server.
func (s *Source) askShards(ctx context.Context, more ...bson.E) error {
	command := bson.D{
		{Key: "listDatabases", Value: 1}, {Key: "nameOnly", Value: true}, {Key: "authorizedDatabases", Value: true},
	}
	if err := s.Client.Database("admin").RunCommand(ctx, append(command, more...)).Err(); err != nil {
		return fmt.Errorf("reaching MongoDB's shards: %w", err)
	}
	return nil
}
