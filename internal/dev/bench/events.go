package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// consumer reads the committed records of a topic, each once.
type consumer struct {
	*kgo.Client
	t *trial
}

func (t *trial) consume(broker *testenv.KafkaServer, topic string) (consumer, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr), kgo.ConsumeTopics(topic), kgo.AllowAutoTopicCreation(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(100*time.Millisecond))
	if err == nil {
		t.later(func(context.Context) error { client.Close(); return nil })
	}
	return consumer{client, t}, err
}

// take fails unless exactly so many come next.
func (c consumer) take(count int) error {
	ctx, cancel := context.WithTimeout(c.t.ctx, 5*time.Minute)
	defer cancel()
	for count > 0 && ctx.Err() == nil {
		count -= c.PollFetches(ctx).NumRecords()
	}
	if count != 0 {
		return fmt.Errorf("the topic lacks %d records", count)
	}
	return nil
}

// publisher makes a deployment with one entry, whose topic is named like the collection, and stores its position.
func (t *trial) publisher(broker *testenv.KafkaServer, of *mongo.Collection) (*deployment, error) {
	topic := of.Database().Name() + "." + of.Name()
	d, err := t.deploy(plan{kafka: broker.Addr, collections: []string{topic}})
	if err != nil {
		return nil, err
	}
	p, err := d.command("run", "--once")
	if err != nil {
		return nil, err
	}
	return d, processes{p}.succeed(t.ctx)
}

func (t *trial) startKafka() (*testenv.KafkaServer, error) {
	broker, err := testenv.StartKafka(t.ctx)
	if err == nil {
		t.later(func(context.Context) error { broker.Close(); return nil })
	}
	return broker, err
}

// warmKafka lets the broker's compiler do its work, which in the first runs takes more CPU than the subject does.
func (t *trial) warmKafka(broker *testenv.KafkaServer, count int) error {
	defer t.cleanUpTo(len(t.cleanups))
	orders := t.newDatabase().Collection("orders")
	var publishers []*deployment
	for range 5 {
		d, err := t.publisher(broker, orders)
		if publishers = append(publishers, d); err != nil {
			return err
		}
	}
	records, err := t.consume(broker, orders.Database().Name()+".orders")
	if err = errors.Join(err, shop.Load(t.ctx, orders, count, shop.NewProduct)); err != nil {
		return err
	}
	for _, d := range publishers {
		running, err := d.start()
		if err = errors.Join(err, records.take(count), running.stop(t.ctx)); err != nil {
			return err
		}
	}
	return nil
}

func eventsBacklog(t *trial) error {
	const debezium, mongoKafka, bareCopy = "Debezium", "MongoDB's connector", "Bare copy"
	count := t.scaled(catalogueSize)
	t.result.describe(whole(count)+" inserts are made while each subject is stopped, and timed until a consumer has read "+
		"them from Kafka. Driftless is timed from the start of its process, and a connector from when it is resumed in a "+
		"running worker. Each has its defaults. The bare copy sends the bare stream's events as they are.", rate, peakMemory)
	t.result.Charted = []metric{rate}
	t.result.want(ratio(driftless, rate, bareStream).atLeast(0.8), ratio(bareCopy, rate, bareStream))
	broker, err := t.startKafka()
	if err != nil {
		return err
	}
	if err := t.warmKafka(broker, count); err != nil {
		return err
	}
	orders := t.newDatabase().Collection("orders")
	name, made := orders.Database().Name()+".orders", 0
	insert := func(count int) error {
		first := made
		made += count
		return shop.Load(t.ctx, orders, count, func(i int) shop.Product { return shop.NewProduct(first + i) })
	}
	if err := insert(1); err != nil {
		return err
	}
	var since bson.Timestamp
	subjects := []subject{
		{name: bareStream, run: func() (sample, error) { return t.readStream(orders, since, count, options.Default) }},
		{name: bareCopy, run: func() (sample, error) { return t.copyStream(orders, since, count, broker) }},
	}
	for i, c := range []struct {
		name      string
		connector testenv.Connector
		settings  map[string]string
	}{
		{debezium, testenv.Debezium, map[string]string{
			"mongodb.connection.string": t.servers.MongoURI, "collection.include.list": name,
		}},
		{mongoKafka, testenv.MongoKafka, map[string]string{
			"connection.uri": t.servers.MongoURI, "database": orders.Database().Name(), "collection": "orders",
			"startup.mode":  "copy_existing",
			"key.converter": testenv.StringConverter, "value.converter": testenv.StringConverter,
		}},
	} {
		c.settings["topic.prefix"] = fmt.Sprint("rival", i)
		records, err := t.consume(broker, c.settings["topic.prefix"]+"."+name)
		if err != nil {
			return err
		}
		worker, err := broker.StartConnect(t.ctx, c.connector)
		if err != nil {
			return err
		}
		t.later(func(context.Context) error { worker.Close(); return nil })
		pause := func() error { return worker.Put(t.ctx, "/connectors/c/pause", nil) }
		if err := errors.Join(worker.Add(t.ctx, c.connector, "c", c.settings), records.take(1), pause()); err != nil {
			return err
		}
		t.result.want(ratio(driftless, rate, c.name).atLeast(2), ratio(driftless, peakMemory, c.name).atMost(0.1))
		subjects = append(subjects, subject{name: c.name, run: func() (sample, error) {
			watch := t.startWatch()
			if err := errors.Join(worker.Put(t.ctx, "/connectors/c/resume", nil), records.take(count)); err != nil {
				return nil, err
			}
			measured := watch.read(nil, count)
			measured[peakMemory] = megabytesIn(fmt.Sprintf("/proc/%d/status", worker.Pid()), "VmHWM")
			return measured, pause()
		}})
	}
	d, err := t.publisher(broker, orders)
	records, consumeErr := t.consume(broker, name)
	if err = errors.Join(err, consumeErr); err != nil {
		return err
	}
	return t.compare(t.options.Runs, func() (err error) {
		time.Sleep(6 * time.Second) // a pause takes effect when the connector's poll ends
		since, err = t.nextTime()
		return errors.Join(err, insert(count))
	}, append(subjects, subject{name: driftless, run: func() (sample, error) {
		watch := t.startWatch()
		running, err := d.start()
		if err = errors.Join(err, records.take(count)); err != nil {
			return nil, running.explain(err)
		}
		return watch.read(running, count), running.stop(t.ctx)
	}})...)
}

func eventsDelay(t *trial) error {
	rounds := int(t.window(delayWindow) / trickle.interval)
	t.result.describe(fmt.Sprintf("%d inserts, one every %s, each timed from MongoDB's acknowledgement until a "+
		"`read_committed` consumer has it.", rounds, trickle.interval), medianDelay, p99Delay)
	t.result.want(value(driftless, medianDelay).atMost(20))
	broker, err := t.startKafka()
	if err != nil {
		return err
	}
	orders := t.newDatabase().Collection("orders")
	d, err := t.publisher(broker, orders)
	records, consumeErr := t.consume(broker, orders.Database().Name()+".orders")
	if err = errors.Join(err, consumeErr); err != nil {
		return err
	}
	running, err := d.start()
	if err != nil {
		return err
	}
	ours := subject{name: driftless, run: func() (sample, error) {
		var delays []float64
		for range rounds {
			_, err := orders.InsertOne(t.ctx, bson.M{})
			began := time.Now()
			if err = errors.Join(err, records.take(1)); err != nil {
				return nil, running.explain(err)
			}
			delays = append(delays, time.Since(began).Seconds()*1000)
			time.Sleep(trickle.interval)
		}
		return sample{medianDelay: quantile(delays, 0.5), p99Delay: quantile(delays, 0.99)}, nil
	}}
	return errors.Join(t.rehearse(ours), t.compare(t.options.Runs, nil, ours), running.stop(t.ctx))
}
