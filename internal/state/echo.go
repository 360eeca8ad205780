package state

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/sinks"
)

// UnechoedLanes returns the lanes of a sink whose checkpoints the given store does not name. Either that store has lost
// data and the lane does not know yet, or the lane writes to another store.
func (s *Store) UnechoedLanes(ctx context.Context, sink string, store sinks.Echoer) (unechoed []Lane, err error) {
	before, err := s.Lanes(ctx)
	if err != nil {
		return nil, err
	}
	for _, lane := range before {
		if lane.Sink != sink {
			continue
		}
		lane, echoed, err := s.findEcho(ctx, lane, store)
		if err != nil {
			return nil, err
		}
		if echoed {
			continue
		}
		catalog, err := s.Catalog(ctx, sink, -1)
		if err != nil {
			return nil, err
		}
		// A lane that has noticed a loss gives all its generations a gap, and may make no checkpoint for a while.
		trusted := func(part Copy) bool {
			_, g := catalog.Generation(part.Generation)
			return g != nil && g.Gap == nil
		}
		if slices.ContainsFunc(lane.Next.Copies, trusted) {
			unechoed = append(unechoed, lane)
		}
	}
	return unechoed, nil
}

// findEcho compares the store's echo with the lane's checkpoints, again if the lane has made one meanwhile.
func (s *Store) findEcho(ctx context.Context, lane Lane, store sinks.Echoer) (_ Lane, echoed bool, _ error) {
	names := func(l Lane, echo string) bool { return echo != "" && (echo == l.Previous.Echo || echo == l.Next.Echo) }
	for tries := 1; ; tries++ {
		echo, err := store.Echo(ctx, lane.Partition)
		if err != nil || names(lane, echo) {
			return lane, true, err
		}
		all, err := s.Lanes(ctx)
		latest := first(all, func(l *Lane) bool { return l.Sink == lane.Sink && l.Partition == lane.Partition })
		if err != nil || latest == nil || names(*latest, echo) {
			return lane, true, err
		}
		if latest.Next.Echo == lane.Next.Echo || tries == maxEchoReads {
			return *latest, false, nil
		}
		lane = *latest
	}
}

const maxEchoReads = 3

// SinkOf returns the sink that has a checkpoint of that name, or "".
func (s *Store) SinkOf(ctx context.Context, echo string) (string, error) {
	named := bson.M{"deployment": s.deployment, "$or": bson.A{bson.M{"previous.echo": echo}, bson.M{"next.echo": echo}}}
	lanes, err := findAll[Lane](ctx, "reading checkpoints", s.lanes, named, options.Find().SetProjection(noCheckpoints))
	if err != nil || len(lanes) == 0 || echo == "" {
		return "", err
	}
	return lanes[0].Sink, nil
}
