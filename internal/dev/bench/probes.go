package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// A probe does only what the servers need for a row's work, with none of Driftless's code. Where it misses the row's
// target too, the limit is theirs or the machine's.

const bareStream = "Bare change stream"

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

// readPage reads the documents, a page at most, whose ids meet a condition. It throws them away.
func readPage(ctx context.Context, of *mongo.Collection, ids bson.M) error {
	return of.Database().RunCommand(ctx, bson.D{
		{Key: "find", Value: of.Name()}, {Key: "filter", Value: bson.M{"_id": ids}}, {Key: "batchSize", Value: redisPage + 1},
	}).Err()
}

// reach returns a collection as a plan's addresses lead to it.
func (t *trial) reach(of *source, p plan) (*mongo.Collection, error) {
	if p.at == nil {
		return of.Collection, nil
	}
	client, err := mongo.Connect(options.Client().ApplyURI(p.at.mongo))
	if err != nil {
		return nil, err
	}
	t.later(client.Disconnect)
	return client.Database(of.Database().Name()).Collection(of.Name()), nil
}

// moveBytes measures this process's CPU for reading the source beside an exchange with the search server. It neither
// makes nor parses a document.
func (t *trial) moveBytes(of *source, exchange func() error) (sample, error) {
	watch := t.startWatch()
	before, err := cpuOf(os.Getpid())
	for first := 0; first < of.documents && err == nil; first += redisPage {
		err = readPage(t.ctx, of.Collection, bson.M{"$gte": first, "$lt": first + redisPage})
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

// relayChanges copies a source's changes into a deployment's indexes until the run ends. For each index it reads the
// document and writes it, all at once.
func (d *deployment) relayChanges(of *source) error {
	t, client := d.t, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: len(d.indexes())}}
	far, err := t.reach(of, d.plan)
	for _, x := range d.indexes() {
		err = cmp.Or(err, x.create(t.ctx))
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(t.ctx)
	copying, ctx := errgroup.WithContext(ctx)
	t.later(func(context.Context) error {
		stop()
		if err := copying.Wait(); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
	stream, err := far.Watch(ctx, bson.A{})
	if err != nil {
		return err
	}
	copyOne := func(id int64) {
		for _, x := range d.indexes() {
			copying.Go(func() error {
				var product shop.Product
				if err := far.FindOne(ctx, bson.M{"_id": id}).Decode(&product); err != nil {
					return err
				}
				body, _ := json.Marshal(product)
				reply, err := client.Post(fmt.Sprintf("%s/%s/_doc/%d", d.at.search, x.name, id), "application/json",
					bytes.NewReader(body))
				if err != nil {
					return err
				}
				answer, err := io.ReadAll(reply.Body)
				if reply.StatusCode >= http.StatusMultipleChoices {
					err = fmt.Errorf("writing product %d: %s", id, answer)
				}
				return errors.Join(err, reply.Body.Close())
			})
		}
	}
	copying.Go(func() error {
		for stream.Next(ctx) {
			copyOne(stream.Current.Lookup("documentKey", "_id").AsInt64())
		}
		return stream.Err()
	})
	bulks, err := buildBulks(of.documents)
	for _, x := range d.indexes() {
		err = cmp.Or(err, t.sendBulks(x, bulks))
	}
	return err
}
