package shop

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Writer makes random writes in the background. A shop has one at a time.
type Writer struct {
	*Shop
	// Stop returns once the last write has ended, and fails the test if one was refused.
	Stop func()

	random *rand.Rand
	recent int // the item that was picked last
	done   atomic.Int64
	// hurry ends a pause.
	hurry chan struct{}
}

// Write starts inserts, updates, replacements, deletes, moves, changes to joined documents, and transactions of those.
func (s *Shop) Write(seed uint64) *Writer {
	s.tb.Helper()
	session, err := s.world.Mongo.StartSession()
	testenv.Must(s.tb, err)
	w := &Writer{Shop: s, random: rand.New(rand.NewPCG(seed, 0)), hurry: make(chan struct{})}
	var stopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		// No write is cancelled, since one that was given up on could still land later.
		ctx := context.Background()
		defer session.EndSession(ctx)
		for !stopping.Load() {
			if err := w.step(ctx, session); err == nil {
				w.done.Add(1)
			} else if !excusable(err) {
				s.tb.Errorf("a random write failed: %v", err)
				return
			}
			select {
			case <-time.After(s.Pause):
			case <-w.hurry:
			}
		}
	})
	w.Stop = func() {
		stopping.Store(true)
		running.Wait()
	}
	s.tb.Cleanup(w.Stop)
	return w
}

// Done returns how many writes have succeeded.
func (w *Writer) Done() int { return int(w.done.Load()) }

// AwaitWrites waits for so many more writes.
func (w *Writer) AwaitWrites(count int) {
	w.tb.Helper()
	goal, patience := w.Done()+count, time.After(w.world.Patience)
	for w.Done() < goal {
		select {
		case w.hurry <- struct{}{}:
		case <-patience:
			w.tb.Fatalf("%d of %d random writes after %s", w.Done(), goal, w.world.Patience)
		}
	}
}

// outageCodes are the replies of a server that is stopping, starting or no longer the primary.
var outageCodes = []int{91, 189, 262, 10107, 11600, 11602, 13435, 13436}

// writeConflict ends an update that moves a document to another shard, which MongoDB runs as a transaction of its own.
const writeConflict = 112

func excusable(err error) bool {
	if refusal, ok := errors.AsType[mongo.ServerError](err); ok {
		if slices.ContainsFunc(outageCodes, refusal.HasErrorCode) || refusal.HasErrorLabel("TransientTransactionError") ||
			refusal.HasErrorCode(writeConflict) {
			return true
		}
	}
	// After a chunk move, a document's orphan stands in its way on the old shard for a while.
	return mongo.IsDuplicateKeyError(err) || mongo.IsNetworkError(err) || mongo.IsTimeout(err)
}

func (w *Writer) step(ctx context.Context, session *mongo.Session) error {
	var body func(context.Context) error
	switch w.random.IntN(12) {
	case 0:
		body = w.swapSKUs
	case 1:
		body = func(ctx context.Context) (err error) {
			for left := 2 + w.random.IntN(4); left > 0 && err == nil; left-- {
				err = w.write(ctx)
			}
			return err
		}
	default:
		return w.write(ctx)
	}
	_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, body(ctx) })
	return err
}

// pick often returns the same item again, so that writes to one location are in flight together.
func (w *Writer) pick() any {
	if w.random.IntN(3) > 0 {
		w.recent = w.random.IntN(idCount)
	}
	return itemID(w.recent)
}

func (w *Writer) skuIsFree(ctx context.Context, sku string) (bool, error) {
	err := w.items.FindOne(ctx, bson.M{"sku": sku}).Err()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return true, nil
	}
	return false, err
}

// find returns the item's _id, region and sku, or nil. As a filter that holds the shard key, if there is one.
func (w *Writer) find(ctx context.Context, id any) (item bson.M, err error) {
	only := options.FindOne().SetProjection(bson.M{"region": 1, "sku": 1})
	if err = w.items.FindOne(ctx, bson.M{"_id": id}, only).Decode(&item); errors.Is(err, mongo.ErrNoDocuments) {
		return nil, nil
	}
	return item, err
}

func (w *Writer) write(ctx context.Context) error {
	id, action, n := w.pick(), w.random.IntN(10), w.random.IntN(1_000_000)
	if action == 0 {
		return w.writeBrand(ctx, n)
	}
	item, err := w.find(ctx, id)
	if err != nil {
		return err
	}
	sku := skuName(w.random.IntN(skuCount))
	if item == nil || action <= 2 {
		if free, err := w.skuIsFree(ctx, sku); !free {
			return err
		}
	}
	switch {
	case item == nil:
		_, err = w.items.InsertOne(ctx, withID(newItem(sku, n), id))
	case action == 1:
		_, err = w.items.ReplaceOne(ctx, item, newItem(sku, n))
	case action == 2:
		err = w.set(ctx, item, "sku", sku)
	case action == 3:
		err = w.set(ctx, item, "region", regions[n%len(regions)])
	case action == 4:
		err = w.set(ctx, item, "brand", n%brandCount)
	case action == 5:
		err = w.set(ctx, item, "active", n%2 == 0)
	case action <= 7:
		changed := bson.M{"n": n, "tags": tagsOf(n), "ends": endOf(n / 4)}
		_, err = w.items.UpdateOne(ctx, item, bson.M{"$set": changed, "$unset": bson.M{"note": 1}})
	default:
		_, err = w.items.DeleteOne(ctx, item)
	}
	return err
}

func (w *Writer) set(ctx context.Context, item bson.M, field string, value any) error {
	_, err := w.items.UpdateOne(ctx, item, bson.M{"$set": bson.M{field: value}})
	item[field] = value
	return err
}

func (w *Writer) writeBrand(ctx context.Context, n int) (err error) {
	brand := bson.M{"_id": w.random.IntN(brandCount)}
	if n%4 == 0 {
		_, err = w.brands.DeleteOne(ctx, brand)
	} else {
		_, err = w.brands.ReplaceOne(ctx, brand, bson.M{"rank": n}, options.Replace().SetUpsert(true))
	}
	return err
}

// swapSKUs makes two items take each other's location at one cluster time.
func (w *Writer) swapSKUs(ctx context.Context) error {
	a, err := w.find(ctx, w.pick())
	if a == nil || err != nil {
		return err
	}
	b, err := w.find(ctx, w.pick())
	if b == nil || err != nil || a["sku"] == b["sku"] {
		return err
	}
	skuA, skuB := a["sku"], b["sku"]
	if err := w.set(ctx, a, "sku", "spare"); err != nil {
		return err
	}
	if err := w.set(ctx, b, "sku", skuA); err != nil {
		return err
	}
	return w.set(ctx, a, "sku", skuB)
}
