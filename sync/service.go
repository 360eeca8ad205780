package sync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/embed"
	"github.com/driftless-sync/driftless/sync/internal/failure"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// ErrUsage marks an error in the arguments of a call, such as the name of a mapping that does not exist.
var ErrUsage = errors.New("bad usage")

type usageError string

func (e usageError) Error() string { return string(e) }
func (usageError) Unwrap() error   { return ErrUsage }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

func addAdvice(err *error) { *err = failure.WithAdvice(*err) }

// Service syncs one deployment. Any number of processes can have one for the same deployment: for each partition one of
// them leads, and the others stand by or hand their requests to the leader. Its methods are safe for concurrent use.
type Service struct {
	opts    Options
	store   *state.Store
	source  *source.Source
	models  *embed.Models
	process string
	created time.Time

	mu      sync.Mutex
	running []*bid
	// lastCatalogs holds, by sink, what readCatalogs has last returned.
	lastCatalogs sync.Map
	// reloaded, once it is set, replaces the lanes of opts.
	reloaded      atomic.Pointer[reloaded]
	reloadProblem atomic.Pointer[string]
	// waits counts the calls of Wait, which share catchUps by their selection, and refreshes by generation.
	waits               atomic.Int64
	catchUps, refreshes rounds
}

// New checks the options. It talks to no server.
func New(opts Options) (*Service, error) {
	if err := opts.validate(); err != nil {
		return nil, usageError(err.Error())
	}
	opts = opts.withDefaults()
	host, _ := os.Hostname()
	s := &Service{
		opts: opts, store: state.NewStore(opts.State, opts.Name),
		process: fmt.Sprintf("%s:%d", host, os.Getpid()), created: time.Now(),
	}
	s.source = source.New(opts.Source, opts.Snapshot.ReadPreference, s.store)
	s.source.EnableImages, s.models = opts.EnableImages, opts.newModels(s.store)
	return s, nil
}

// Run snapshots what needs it and tails, whenever this process leads the partition. Servers that are down are retried
// for as long as it takes. When ctx ends it drains, checkpoints, releases the lease and returns nil.
func (s *Service) Run(ctx context.Context, partition int) error {
	if err := s.checkPartition(partition); err != nil {
		return err
	}
	b := s.newBid(partition, s.configured(), plan.Config{All: true}, false)
	return s.runBid(ctx, s.withEntries(b, s.opts.Entries))
}

func (s *Service) checkPartition(partition int) error {
	if partition < 0 || partition >= s.opts.Partitions {
		return usagef("there is no partition %d: with partitions: %d they run from 0 to %d",
			partition, s.opts.Partitions, s.opts.Partitions-1)
	}
	return nil
}
