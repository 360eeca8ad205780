package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync"
)

// outlooks names the holds and snapshots that a start would bring.
func (c *Checker) outlooks(ctx context.Context) error {
	outlooks, err := c.Service.Outlooks(ctx)
	if err != nil {
		return err
	}
	status, err := c.Service.Status(ctx)
	if err != nil {
		return err
	}
	noSnapshot := c.sameSinks(ctx, status)
	for _, o := range outlooks {
		var now sync.TargetStatus
		for _, t := range status.Targets {
			if t.Mapping == o.Mapping && t.Sink == o.Sink {
				now = t
			}
		}
		subject := fmt.Sprintf("mapping %s in %s", o.Mapping, o.Sink)
		switch {
		case o.Left:
			c.Add(Note, topicSnapshots, subject+" has left the config, and its target stays as it was",
				"driftless retire "+shellWord(o.Mapping))
			continue
		case o.Hold != "":
			cause, fix, _ := strings.Cut(o.Hold, ": ")
			if cause == snapshot.ErrRejected.Error() || fix == "" {
				cause, fix = o.Hold, "correct the mapping, and try it with `driftless preview "+shellWord(o.Mapping)+"`"
			}
			c.Add(Error, topicHolds, fmt.Sprintf("mapping %s would not be synced: %s", o.Mapping, cause), fix)
			noSnapshot = false
			continue
		case now.Phase == sync.PhaseHeld:
			c.Add(Warning, topicHolds, subject+" stopped for a person (the phase held) when it last ran: "+now.Reason,
				"if that has been seen to, `driftless run` takes it up again")
		}
		if o.Snapshot != "" {
			noSnapshot = false
			c.Add(Note, topicSnapshots, subject+" would start a snapshot: "+o.Snapshot, "")
		}
		for _, t := range c.targets {
			t.wouldRun = t.wouldRun || t.name == o.Mapping && t.sink == o.Sink
		}
	}
	for _, lane := range status.Lanes {
		if headroom := lane.OplogHeadroomSeconds; c.oplogRolled && headroom != nil && *headroom <= 0 {
			noSnapshot = false
			c.Add(Note, topicSnapshots, "every mapping in "+lane.Sink+" would start a snapshot: its checkpoint is "+
				"at or before the start of the oplog", "")
		}
	}
	if noSnapshot {
		c.Add(OK, topicSnapshots, "this config starts no snapshot", "")
	}
	return nil
}

// sameSinks reports whether every sink is known to hold the checkpoints in the state.
func (c *Checker) sameSinks(ctx context.Context, status sync.Status) bool {
	stores := map[string]sinks.Echoer{}
	for _, sink := range c.Sinks {
		if echoer, ok := sink.Store.(sinks.Echoer); ok {
			stores[sink.Name] = echoer
		}
	}
	running := slices.ContainsFunc(status.Partitions, func(p sync.PartitionStatus) bool { return p.Leader != "" })
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	same := true
	for _, sink := range slices.Sorted(maps.Keys(stores)) {
		lanes, err := state.NewStore(c.Clients.State, c.Config.Name).UnechoedLanes(ctx, sink, stores[sink])
		same = same && err == nil && len(lanes) == 0
		if err != nil {
			c.Add(Note, topicSnapshots, "cannot see whether "+sink+" holds the last checkpoint", "")
		}
		if len(lanes) == 0 {
			continue
		}
		message := fmt.Sprintf("sinks.%s has changed: it does not hold the last checkpoint, so it is another server than "+
			"before, or was flushed or restored, and every mapping in it would start a snapshot", sink)
		fix := "if another server is meant, `driftless run` fills it; otherwise correct sinks." + sink + ".url"
		if running {
			fix = "a running service keeps its own address: restart it with this config, or correct sinks." + sink + ".url"
		}
		c.Add(Warning, topicSnapshots, message, fix)
	}
	return same
}
