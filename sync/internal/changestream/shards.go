package changestream

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/source"
)

// advanceInterval bounds what idle shards add to the delay of a change, beside two polls.
const advanceInterval = 2 * FastAwait

// idleShards keeps the shards that take no writes from holding a stream back.
type idleShards struct {
	lookedAt time.Time
	// left is the cluster time after the last round. Its own no-ops have moved that, and are no reason for another.
	left bson.Timestamp
	// again asks for one more round, since a write during the last one cannot be told from its no-ops.
	again bool
}

// advance does nothing while the cluster's time stands still. A failure only delays the stream, so it is ignored.
func (i *idleShards) advance(ctx context.Context, on *source.Source) {
	if time.Since(i.lookedAt) < advanceInterval {
		return
	}
	i.lookedAt = time.Now()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	now, err := on.Now(ctx)
	if moved := now.After(i.left); err == nil && (moved || i.again) {
		i.again = moved
		i.left, _ = on.AdvanceShards(ctx, now)
	}
}
