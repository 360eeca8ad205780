package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// A probe does only what the servers need for a row's work, with none of Driftless's code. Where it misses the row's
// target too, the limit is theirs or the machine's.

const (
	bareStream = "Bare change stream"
	bareScript = "Bare script"
)

// readStream measures how fast MongoDB alone gives a number of events.
func (t *trial) readStream(
	of *mongo.Collection, since bson.Timestamp, count int, documents options.FullDocument,
) (sample, error) {
	watch := t.startWatch()
	err := t.eachEvent(of, options.ChangeStream().SetStartAtOperationTime(&since).SetFullDocument(documents), count,
		func(bson.Raw) {})
	return watch.read(nil, count), err
}

func (t *trial) eachEvent(
	of *mongo.Collection, o *options.ChangeStreamOptionsBuilder, n int, visit func(bson.Raw),
) error {
	stream, err := of.Watch(t.ctx, bson.A{}, o)
	if err != nil {
		return err
	}
	defer stream.Close(t.ctx)
	for range n {
		if !stream.Next(t.ctx) {
			return fmt.Errorf("the stream ended early: %w", stream.Err())
		}
		visit(stream.Current)
	}
	return nil
}

// copyStream passes events on to Kafka as they are, with no JSON and no transaction, until a consumer has them.
func (t *trial) copyStream(
	of *mongo.Collection, since bson.Timestamp, count int, to *testenv.KafkaServer,
) (sample, error) {
	topic := t.newName()
	producer, err := kgo.NewClient(kgo.SeedBrokers(to.Addr), kgo.DefaultProduceTopic(topic), kgo.AllowAutoTopicCreation(),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	records, err := t.consume(to, topic)
	if err = cmp.Or(err, producer.ProduceSync(t.ctx, kgo.StringRecord("")).FirstErr(), records.take(1)); err != nil {
		return nil, err
	}
	watch := t.startWatch()
	var copying errgroup.Group
	copying.Go(func() error { return records.take(count) })
	err = t.eachEvent(of, options.ChangeStream().SetStartAtOperationTime(&since).SetBatchSize(4000), count,
		func(event bson.Raw) { producer.Produce(t.ctx, kgo.SliceRecord(event), nil) })
	err = errors.Join(err, copying.Wait())
	return watch.read(nil, count), err
}

// refillBesideStream is refill while a bare stream reads the backlog's events, which hold no documents.
func (t *trial) refillBesideStream(x *index, b *backlog) (sample, error) {
	watch := t.startWatch()
	var reading errgroup.Group
	reading.Go(func() error {
		return t.eachEvent(b.source.Collection, options.ChangeStream().SetStartAtOperationTime(&b.since), b.updates,
			func(bson.Raw) {})
	})
	if err := errors.Join(t.sendBulks(x, t.bulks), reading.Wait()); err != nil {
		return nil, err
	}
	return t.finish(watch, nil, x, tally{documents: t.catalogue.documents}, t.catalogue.documents)
}

// readChanged reads a backlog's events and, a page at a time, their documents. It writes nothing.
func (t *trial) readChanged(b *backlog) (sample, error) {
	watch := t.startWatch()
	var reading errgroup.Group
	reading.SetLimit(ceilingConnections)
	var page []int64
	read := func(ids []int64) {
		reading.Go(func() error {
			return b.source.Database().RunCommand(t.ctx, bson.D{
				{Key: "find", Value: b.source.Name()}, {Key: "filter", Value: bson.M{"_id": bson.M{"$in": ids}}},
				{Key: "batchSize", Value: redisPage + 1},
			}).Err()
		})
	}
	err := t.eachEvent(b.source.Collection, options.ChangeStream().SetStartAtOperationTime(&b.since), b.updates,
		func(event bson.Raw) {
			if len(page) == redisPage {
				read(page)
				page = nil
			}
			page = append(page, event.Lookup("documentKey", "_id").AsInt64())
		})
	read(page)
	err = errors.Join(err, reading.Wait())
	return watch.read(nil, b.updates), err
}

// readRange reads the documents from one id up to another, and throws them away.
func readRange(ctx context.Context, of *source, first, end int) error {
	return of.Database().RunCommand(ctx, bson.D{
		{Key: "find", Value: of.Name()}, {Key: "filter", Value: bson.M{"_id": bson.M{"$gte": first, "$lt": end}}},
		{Key: "batchSize", Value: end - first + 1},
	}).Err()
}

// moveBytes measures this process's CPU for reading the source beside an exchange with the search server. It neither
// makes nor parses a document.
func (t *trial) moveBytes(of *source, exchange func() error) (sample, error) {
	watch := t.startWatch()
	before, err := cpuOf(os.Getpid())
	for first := 0; first < of.documents && err == nil; first += redisPage {
		err = readRange(t.ctx, of, first, first+redisPage)
	}
	err = errors.Join(err, exchange())
	after, cpuErr := cpuOf(os.Getpid())
	measured := watch.read(nil, of.documents)
	measured[subjectCPU] = after - before
	return measured, errors.Join(err, cpuErr)
}

// fetchAll asks an index for so many documents, and does not look at them.
func (t *trial) fetchAll(x *index, documents int) (err error) {
	for first := 0; first < documents && err == nil; first += redisPage {
		err = x.call(t.ctx, http.MethodPost, "/_mget", object{"ids": span(first, min(first+redisPage, documents))}, nil)
	}
	return err
}

// hashIDs has MongoDB hash every _id of its index for each partition, and then read each document once.
func (t *trial) hashIDs(of *source, partitions int) (sample, error) {
	watch := t.startWatch()
	for pass := range partitions + 1 {
		find := options.Find().SetHint(bson.M{"_id": 1}).SetBatchSize(4 * redisPage)
		if pass < partitions {
			find.SetProjection(bson.M{"hash": bson.M{"$toHashedIndexKey": "$_id"}})
		}
		cursor, err := of.Find(t.ctx, bson.M{}, find)
		if err != nil {
			return nil, err
		}
		count := 0
		for ; cursor.Next(t.ctx); count++ {
		}
		if count != of.documents {
			return nil, errors.Join(cursor.Err(), fmt.Errorf("MongoDB gave %d of %d documents", count, of.documents))
		}
	}
	return watch.read(nil, of.documents), nil
}

// leastScript makes the calls of a versioned write: fence, versions, values and count. It decides nothing.
var leastScript = redis.NewScript(`
redis.call('HGET', KEYS[1], 'term')
redis.call('HMGET', KEYS[1], unpack(KEYS, 2))
local versions, values = {}, {}
for i = 1, #ARGV do
  versions[2 * i - 1], versions[2 * i], values[2 * i - 1], values[2 * i] = KEYS[i + 1], '1', KEYS[i + 1], ARGV[i]
end
redis.call('HSET', KEYS[1], unpack(versions))
redis.call('MSET', unpack(values))
return redis.call('HINCRBY', KEYS[1], 'calls', 1)`)

// scriptAll writes ready values through leastScript, while it reads the source and throws that away. A script takes
// keys of one hash slot, so in a cluster each key has a call of its own.
func (t *trial) scriptAll(keys *keyspace, of *source, bodies [][]byte) (sample, error) {
	perCall, tag := redisPage/4, func(int) string { return "" }
	if _, clustered := keys.client.(*redis.ClusterClient); clustered {
		perCall, tag = 1, func(id int) string { return "{" + strconv.Itoa(id%16384) + "}" }
	}
	if err := leastScript.Load(t.ctx, keys.client).Err(); err != nil {
		return nil, err
	}
	watch := t.startWatch()
	sending, ctx := errgroup.WithContext(t.ctx)
	sending.SetLimit(ceilingConnections)
	for page := 0; page < len(bodies); page += redisPage {
		sending.Go(func() error {
			end, pipe := min(page+redisPage, len(bodies)), keys.client.Pipeline()
			for first := page; first < end; first += perCall {
				names, values := []string{keys.ledger() + tag(first)}, []any{}
				for id := first; id < min(first+perCall, end); id++ {
					names, values = append(names, keys.prefix+tag(id)+strconv.Itoa(id)), append(values, bodies[id])
				}
				leastScript.EvalSha(ctx, pipe, names, values...)
			}
			readErr := readRange(ctx, of, page, end)
			_, err := pipe.Exec(ctx)
			return errors.Join(readErr, err)
		})
	}
	err := sending.Wait()
	return watch.read(nil, len(bodies)), err
}
