// Package kafka is the event sink for Apache Kafka.
//
// One transaction holds some records and the entry's position, which has a compacted topic of its own: an open
// transaction holds back the readers of every partition that it has written to. The entry's transactional id is fixed,
// so each writer fences the one before it.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	// callTimeout is below the 40 s after which the broker aborts a transaction.
	callTimeout = 30 * time.Second
	positionKey = "position"
	// probeKey is that of the record with which a writer finds the end of the positions.
	probeKey = "probe"
)

// Sink is one deployment's part of a Kafka cluster.
type Sink struct {
	connection []kgo.Opt
	prefix     string
}

var _ sinks.EventSink = (*Sink)(nil)

// New takes the options that connect to the cluster, such as its brokers, TLS and SASL. It talks to no server.
func New(connection []kgo.Opt, deployment string) *Sink {
	return &Sink{connection: connection, prefix: sinkfacts.KafkaPrefix(deployment)}
}

// writer has a client of its own, which is never used after an error: it would recover by fencing its successor, and
// go on without reading the position again.
type writer struct {
	client *kgo.Client
	topics *topics
	// id is the transactional id, and the topic of the position.
	id      string
	closing sync.Once
}

// partitioner is the Java client's, but keeps a position in partition 0 however many its topic has been given.
type partitioner struct{ positions string }

func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic == p.positions {
		return kgo.ManualPartitioner().ForTopic(topic)
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic(topic)
}

func (s *Sink) newWriter(ctx context.Context, name string) (*writer, error) {
	w := &writer{id: s.prefix + sinkfacts.EntryID(name), topics: &topics{askedAt: map[string]time.Time{}}}
	var err error
	w.client, err = kgo.NewClient(append(slices.Clip(s.connection), kgo.TransactionalID(w.id),
		kgo.RecordPartitioner(partitioner{w.id}), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.ProducerBatchMaxBytesFn(w.topics.batchLimit), kgo.BrokerMaxWriteBytes(maxRequestBytes),
		kgo.MetadataMinAge(250*time.Millisecond))...)
	if err != nil {
		return nil, err
	}
	w.topics.client = w.client
	if err := w.topics.ensureCompacted(ctx, w.id); err != nil {
		w.Close()
		return nil, classify(err)
	}
	return w, nil
}

// OpenEvents implements [sinks.EventSink]. Kafka numbers the terms itself.
func (s *Sink) OpenEvents(ctx context.Context, entry events.Definition, _ int64) (sinks.EventWriter, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	w, err := s.newWriter(ctx, entry.Name)
	if err != nil {
		return nil, nil, err
	}
	// Once the probe can be read, so can every transaction before it that was not aborted.
	probe := &kgo.Record{Topic: w.id, Key: []byte(probeKey), Value: []byte{}}
	var position []byte
	if err = w.commit(ctx, probe); err == nil {
		position, err = s.readPosition(ctx, probe)
	}
	if err != nil {
		w.Close()
		return nil, nil, classify(err)
	}
	return w, position, nil
}

// readPosition returns the last one before the probe. It looks ever further back, since compaction comes late.
func (s *Sink) readPosition(ctx context.Context, probe *kgo.Record) (position []byte, _ error) {
	for back, found := int64(16), false; ; back *= 16 {
		from := max(0, probe.Offset-back)
		reader, err := kgo.NewClient(append(slices.Clip(s.connection), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
			kgo.FetchMaxWait(100*time.Millisecond), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{
				probe.Topic: {probe.Partition: kgo.NewOffset().At(from)},
			}))...)
		if err != nil {
			return nil, err
		}
		for last := int64(-1); last < probe.Offset && err == nil; {
			fetches := reader.PollFetches(ctx)
			err = fetches.Err()
			for r := range fetches.RecordsAll() {
				if last = r.Offset; string(r.Key) == positionKey && last < probe.Offset {
					position, found = r.Value, true
				}
			}
		}
		if reader.Close(); err != nil || found || from == 0 {
			return position, err
		}
	}
}

// ForgetEvents implements [sinks.EventSink]. It leaves the empty topic, which only an administrator may delete.
func (s *Sink) ForgetEvents(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	w, err := s.newWriter(ctx, name)
	if err != nil {
		return err
	}
	defer w.Close()
	return classify(w.commit(ctx, &kgo.Record{Topic: w.id, Key: []byte(positionKey)}))
}

func (*writer) Together(records []events.Record) int { return len(records) }

func (w *writer) Publish(ctx context.Context, records []events.Record, position []byte) (map[int]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if refusals, err := w.topics.refusals(ctx, records); err != nil || len(refusals) > 0 {
		return refusals, classify(err)
	}
	all, room := make([]*kgo.Record, len(records)), make([]kgo.Record, len(records))
	for i, r := range records {
		room[i].Topic, room[i].Key, room[i].Value, all[i] = r.Topic, r.Key, r.Value, &room[i]
		for _, h := range r.Headers {
			room[i].Headers = append(room[i].Headers, kgo.RecordHeader{Key: h.Name, Value: []byte(h.Value)})
		}
	}
	all = append(all, &kgo.Record{Topic: w.id, Key: []byte(positionKey), Value: position})
	return nil, classify(w.commit(ctx, all...))
}

// commit leaves a transaction that fails for the next writer to abort. The client does not give up on a record that is
// on its way, so the end of ctx closes it.
func (w *writer) commit(ctx context.Context, records ...*kgo.Record) (err error) {
	defer context.AfterFunc(ctx, w.Close)()
	if err = w.client.BeginTransaction(); err == nil {
		err = w.client.ProduceSync(ctx, records...).FirstErr()
	}
	if err == nil {
		err = w.client.EndTransaction(ctx, kgo.TryCommit)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer within %s: %w", callTimeout, ctx.Err())
	}
	return err
}

func (w *writer) Close() { w.closing.Do(w.client.Close) }

func classify(err error) error {
	isAny := func(kinds ...error) bool {
		return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
	}
	switch {
	case err == nil:
		return nil
	case isAny(kerr.ProducerFenced, kerr.InvalidProducerEpoch):
		return fmt.Errorf("%w: kafka: %w", sinks.ErrFenced, err)
	case isAny(kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.TopicAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("%w: kafka: %w; `driftless check` names what is missing", sinks.ErrDenied, err)
	}
	return fmt.Errorf("kafka: %w", err)
}
