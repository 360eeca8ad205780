package sync

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
)

// Service syncs one deployment. Any number of processes can have one for the same deployment: for each partition one of
// them leads, and the others stand by or hand their requests to the leader. Its methods are safe for concurrent use.
type Service struct {
	opts  Options
	store *state.Store
	// primary serves the tail, and bulk the reads that may go to a secondary.
	primary, bulk *snapshot.Reader
	process       string
	created       time.Time

	mu sync.Mutex
	// candidates holds this process's bids for leadership that are under way.
	candidates []*candidate
}

// New checks the options. It talks to no server.
func New(opts Options) (*Service, error) {
	if err := opts.validate(); err != nil {
		return nil, usageError(err.Error())
	}
	opts = opts.withDefaults()
	host, _ := os.Hostname()
	return &Service{
		opts:    opts,
		store:   state.NewStore(opts.State, opts.Name),
		primary: snapshot.NewReader(opts.Source, nil),
		bulk:    snapshot.NewReader(opts.Source, opts.Snapshot.ReadPreference),
		process: fmt.Sprintf("%s:%d", host, os.Getpid()),
		created: time.Now(),
	}, nil
}

// Run snapshots what needs it and tails, whenever this process leads the partition. Servers that are down are retried
// for as long as it takes. When ctx ends it drains, checkpoints, releases the lease and returns nil.
func (s *Service) Run(ctx context.Context, partition int) error {
	if err := s.checkPartition(partition); err != nil {
		return err
	}
	return s.newCandidate(partition, role{lanes: s.opts.Lanes, adoptAll: true}).run(ctx)
}

func (s *Service) checkPartition(partition int) error {
	if partition < 0 || partition >= s.opts.Partitions {
		return usagef("there is no partition %d: with partitions: %d they run from 0 to %d",
			partition, s.opts.Partitions, s.opts.Partitions-1)
	}
	return nil
}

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
