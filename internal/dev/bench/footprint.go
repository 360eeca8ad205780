package bench

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/retry"
)

func idle(t *trial) error {
	period := t.window(20 * time.Second)
	t.result.describe(fmt.Sprintf("%s with both sinks, after a snapshot. Writes are the oplog's entries for "+
		"the state database.", period), coreShare, writeRate, peakMemory)
	t.result.want(value(driftless, coreShare).atMost(1), value(driftless, writeRate).atMost(1))
	products, err := t.load(t.newDatabase(), 1000, shop.NewProduct)
	if err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, subject{name: driftless, run: func() (sample, error) {
		d, err := t.deploy(plan{collections: []string{products.namespace()}, search: true, redis: true})
		if err != nil {
			return nil, err
		}
		running, err := d.publish()
		if err != nil {
			return nil, err
		}
		// The pause lets the sweep and the checkpoint that follow a snapshot pass.
		err = errors.Join(t.complete(d.index, products.tally), t.complete(d.keys, products.tally),
			retry.Sleep(t.ctx, 3*time.Second))
		if err != nil {
			return nil, err
		}
		since, err := t.nextTime()
		watch, cpuBefore := t.startWatchNow(), running[0].cpu()
		if err = errors.Join(err, retry.Sleep(t.ctx, period)); err != nil {
			return nil, err
		}
		measured := watch.read(running, 0)
		writes, err := t.mongo.Database("local").Collection("oplog.rs").CountDocuments(t.ctx,
			bson.M{"ts": bson.M{"$gte": since}, "ns": bson.Regex{Pattern: "^" + t.stateDatabase().Name()}})
		measured[subjectCPU] -= cpuBefore
		measured[coreShare] = 100 * measured[subjectCPU] / measured[seconds]
		measured[writeRate] = float64(writes) / measured[seconds]
		return measured, errors.Join(err, running.stop(t.ctx))
	}})
}

func wildcard(t *trial) error {
	few := t.scaled(250)
	t.result.describe("Collections of one document each, into both sinks. The first start lasts until both are "+
		"published, and a restart until a new document is in Redis. Linear growth would take four times as long for "+
		"four times as many; the target allows a quarter more.", seconds, restartSeconds, streamsPerSink, peakMemory)
	db := t.newDatabase()
	var collections []*mongo.Collection
	for i := range 4 * few {
		collections = append(collections, db.Collection(fmt.Sprintf("group%d_%d", i/few, i)))
	}
	if _, err := t.fillCollections(collections); err != nil {
		return err
	}
	matching := func(pattern string, count int) subject {
		return subject{name: whole(count) + " collections", run: func() (sample, error) {
			return t.startUnderWildcard(db.Name()+"."+pattern, collections[:count])
		}}
	}
	small, large := matching("group0_*", few), matching("group*", 4*few)
	t.result.want(value(large.name, streamsPerSink).atMost(1), ratio(large.name, seconds, small.name).atMost(5),
		ratio(large.name, restartSeconds, small.name).atMost(5))
	return t.compare(t.options.Runs, nil, small, large)
}

func (t *trial) startUnderWildcard(pattern string, matched []*mongo.Collection) (sample, error) {
	first := matched[0]
	if _, err := first.DeleteMany(t.ctx, bson.M{"_id": bson.M{"$ne": 0}}); err != nil { // the last run's marker
		return nil, err
	}
	d, err := t.deploy(plan{collections: []string{pattern}, search: true, redis: true, location: byCollection})
	if err != nil {
		return nil, err
	}
	earlier, err := t.openStreams(first.Database()) // the cursor of a process that has ended can linger
	if err != nil {
		return nil, err
	}
	watch := t.startWatch()
	running, err := d.publish()
	if err != nil {
		return nil, err
	}
	measured := watch.read(running, 0)

	var keys []string
	for _, c := range matched {
		keys = append(keys, d.keys.prefix+c.Database().Name()+"."+c.Name()+":0")
	}
	cached, redisErr := t.redis.Exists(t.ctx, keys...).Result()
	indexed, searchErr := d.index.tally(t.ctx, len(matched))
	open, mongoErr := t.openStreams(first.Database())
	streams := len(slices.DeleteFunc(open, func(c openCursor) bool { return slices.Contains(earlier, c) }))
	if err := errors.Join(redisErr, searchErr, mongoErr, running.stop(t.ctx)); err != nil {
		return nil, err
	}
	if int(cached) != len(matched) || indexed.documents != len(matched) || streams == 0 {
		return nil, fmt.Errorf("%d collections gave %d keys, %d search documents and %d streams",
			len(matched), cached, indexed.documents, streams)
	}
	restarted, err := d.markAndRestart(first)
	measured[streamsPerSink], measured[restartSeconds] = float64(streams)/2, restarted[seconds]
	return measured, err
}

type openCursor struct {
	ID int64 `bson:"_id"`
}

// openStreams asks MongoDB for the change streams that are open on a database or its collections.
func (t *trial) openStreams(db *mongo.Database) (streams []openCursor, err error) {
	cursor, err := t.mongo.Database("admin").Aggregate(t.ctx, []bson.M{
		{"$currentOp": bson.M{"allUsers": true, "idleCursors": true}},
		{"$match": bson.M{"cursor.tailable": true, "ns": bson.Regex{Pattern: "^" + db.Name()}}},
		{"$group": bson.M{"_id": "$cursor.cursorId"}},
	})
	if err != nil {
		return nil, err
	}
	err = cursor.All(t.ctx, &streams)
	return streams, err
}
