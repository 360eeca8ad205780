package sync

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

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

// enrol lists a candidate until the returned function is called.
func (s *Service) enrol(c *candidate) (withdraw func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.candidates = append(s.candidates, c)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.candidates = slices.DeleteFunc(s.candidates, func(other *candidate) bool { return other == c })
	}
}
