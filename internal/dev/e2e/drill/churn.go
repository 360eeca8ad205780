package drill

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Repeat calls step in the background until stop is called, which fails the test if a step did. The counter says how
// many steps are done.
func (w World) Repeat(step func(context.Context) error) (steps *atomic.Int64, stop func()) {
	steps = new(atomic.Int64)
	var stopping atomic.Bool
	done := make(chan error, 1)
	go func() {
		var err error
		// A step is never cancelled, since a write that was given up on could still land later.
		for err == nil && !stopping.Load() {
			err = step(context.Background())
			steps.Add(1)
			time.Sleep(4 * time.Millisecond) // leaves the processor to the servers
		}
		done <- err
	}()
	stop = sync.OnceFunc(func() {
		stopping.Store(true)
		if err := <-done; err != nil {
			w.t.Errorf("in the background: %v", err)
		}
	})
	w.t.Cleanup(stop)
	return steps, stop
}

// Churn makes seeded inserts, updates, replacements, deletes and transactions on the ids 1 to ids, as Repeat does.
// Each document has a unique sku, which changes, and a flag named active, which flickers.
func (w World) Churn(collection string, seed uint64, ids int) (steps *atomic.Int64, stop func()) {
	w.t.Helper()
	session, err := w.Mongo.StartSession()
	testenv.Must(w.t, err)
	w.t.Cleanup(func() { session.EndSession(context.Background()) })
	items := w.Collection(collection).Clone(options.Collection().SetWriteConcern(writeconcern.W1()))
	random := rand.New(rand.NewPCG(seed, 0))
	write := func(ctx context.Context) (err error) {
		id := 1 + random.IntN(ids)
		one, sku, active := bson.M{"_id": id}, fmt.Sprintf("%d-%d", id, random.IntN(3)), random.IntN(2) == 0
		switch random.IntN(6) {
		case 0:
			_, err = items.DeleteOne(ctx, one)
		case 1, 2:
			document := bson.M{"n": random.IntN(1000), "sku": sku, "active": active, "note": "new"}
			_, err = items.ReplaceOne(ctx, one, document, options.Replace().SetUpsert(true))
		case 3:
			_, err = items.UpdateOne(ctx, one, bson.M{"$inc": bson.M{"n": 1}, "$unset": bson.M{"note": 1}})
		case 4:
			_, err = items.UpdateOne(ctx, one, bson.M{"$set": bson.M{"sku": sku}})
		case 5:
			_, err = items.UpdateOne(ctx, one, bson.M{"$set": bson.M{"active": active}})
		}
		return err
	}
	return w.Repeat(func(ctx context.Context) error {
		if random.IntN(8) > 0 {
			return write(ctx)
		}
		_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			return nil, errors.Join(write(ctx), write(ctx), write(ctx), write(ctx))
		})
		return err
	})
}
