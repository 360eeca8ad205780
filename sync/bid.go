package sync

import (
	"context"
	"slices"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/eventlane"
	"github.com/driftless-sync/driftless/sync/internal/health"
	"github.com/driftless-sync/driftless/sync/internal/lane"
	"github.com/driftless-sync/driftless/sync/internal/leader"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// bid is this process's offer to lead one partition, with the lanes that it would run.
type bid struct {
	*leader.Runner
	lanes   []*lane.Lane
	entries []*eventlane.Lane
}

// newBid takes how much of the config to adopt. oneShot marks a command that leads only because no service does.
func (s *Service) newBid(partition int, lanes []Lane, config plan.Config, oneShot bool) *bid {
	log, share := s.opts.Logger, snapshot.Partition{Index: partition, Count: s.opts.Partitions}
	if share.Count > 1 {
		log = log.With("partition", partition)
	}
	b := &bid{Runner: &leader.Runner{
		Source: s.source, Store: s.store, Partition: share, Lease: s.opts.Lease, Created: s.created, OneShot: oneShot,
		Bid: state.Bid{
			Name: s.process, Partial: len(lanes) < len(s.configured()) || oneShot && len(s.opts.Entries) > 0,
		},
		ReloadProblem: s.whyNotReloaded,
		Monitor:       health.NewMonitor(log), Announce: func() { log.Info("leading", "deployment", s.opts.Name) },
	}}
	for _, options := range lanes {
		config.Mappings = options.Mappings
		l := lane.New(lane.Options{
			Sink: options.Sink, SinkName: options.Name, Partition: share, Config: config, Source: s.source, Open: s.openStream,
			Parallelism: s.opts.Snapshot.Parallelism, Rate: s.opts.Snapshot.Rate, OneShot: oneShot, Log: log,
			CheckStore: s.storeCheck(options), Models: s.models,
		})
		b.lanes, b.Lanes, b.Bid.Sinks = append(b.lanes, l), append(b.Lanes, l), append(b.Bid.Sinks, options.Name)
	}
	return b
}

// withEntries adds their lanes to a bid, if it is for partition 0.
func (s *Service) withEntries(b *bid, entries []Entry) *bid {
	for i := 0; i < len(entries) && b.Partition.Index == 0; i++ {
		e := entries[i]
		compiled, _ := events.Compile(e.Definition) // New has checked it
		l := eventlane.New(eventlane.Options{
			Entry: compiled, Sink: s.opts.EventSinks[e.SinkName], SinkName: e.SinkName, Source: s.source,
			OldestInOplog: s.oldestOplogEntry, Log: b.Monitor.Log,
		})
		b.entries, b.Lanes, b.Bid.Sinks = append(b.entries, l), append(b.Lanes, l), append(b.Bid.Sinks, l.Name())
	}
	return b
}

func (s *Service) openStream(
	ctx context.Context, scope changestream.Scope, from state.Position,
) (changestream.Stream, error) {
	return changestream.Open(ctx, s.source, scope, from)
}

// runBid lists a bid, for Activity and Status, while it runs.
func (s *Service) runBid(ctx context.Context, b *bid) error {
	s.mu.Lock()
	s.running = append(s.running, b)
	b.reload(s.reloaded.Load())
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running = slices.DeleteFunc(s.running, func(other *bid) bool { return other == b })
	}()
	return b.Run(ctx)
}

func (s *Service) runningBids() []*bid {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.running)
}

// isServing reports whether Run is under way in this process.
func (s *Service) isServing() bool {
	return slices.ContainsFunc(s.runningBids(), func(b *bid) bool { return !b.OneShot })
}
