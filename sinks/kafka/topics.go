package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	// defaultLimit is the broker's own for a batch, and maxRequestBytes that for a request.
	defaultLimit    = 1_048_588
	maxRequestBytes = 100 << 20
	// overhead covers what a batch adds to its only record.
	overhead = 128
	// creationTime is how long a broker may call a topic unknown that it is creating.
	creationTime = 5 * time.Second
)

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// topics is what one writer knows of them.
type topics struct {
	client *kgo.Client
	// limits holds the most bytes in a batch for each that exists. The client reads it from other goroutines.
	limits sync.Map
	// askedAt holds when each was first asked for.
	askedAt map[string]time.Time
}

func (t *topics) batchLimit(topic string) int32 {
	if limit, known := t.limits.Load(topic); known {
		return int32(limit.(int))
	}
	return defaultLimit
}

func (t *topics) ensureCompacted(ctx context.Context, topic string) error {
	if err := t.describe(ctx, topic, false); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return err
	}
	configs := map[string]*string{"cleanup.policy": new("compact")}
	_, err := kadm.NewClient(t.client).CreateTopic(ctx, 1, -1, configs, topic)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

// describe fails unless a topic exists. With create, the broker may begin to create it.
func (t *topics) describe(ctx context.Context, topic string, create bool) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &topic}}, create
	reply, err := request.RequestWith(ctx, t.client)
	for i := 0; err == nil && i < len(reply.Topics); i++ {
		err = kerr.ErrorForCode(reply.Topics[i].ErrorCode)
	}
	return err
}

// refusals has the topics of the records created, and returns why some of them cannot be published.
func (t *topics) refusals(ctx context.Context, records []events.Record) (map[int]string, error) {
	refusals, missing := map[int]string{}, map[string]string{}
	// All new ones are asked for first, so that the waits for them overlap.
	for i, r := range records {
		if (i == 0 || r.Topic != records[i-1].Topic) && t.askedAt[r.Topic].IsZero() && topicName.MatchString(r.Topic) {
			t.askedAt[r.Topic] = time.Now()
			_ = t.describe(ctx, r.Topic, true) // prepare asks again
		}
	}
	var limit int
	for i, r := range records {
		if i == 0 || r.Topic != records[i-1].Topic {
			if _, known := t.limits.Load(r.Topic); !known && missing[r.Topic] == "" {
				var err error
				if missing[r.Topic], err = t.prepare(ctx, r.Topic); err != nil {
					return nil, fmt.Errorf("topic %s: %w", r.Topic, err)
				}
			}
			limit = int(t.batchLimit(r.Topic))
		}
		if missing[r.Topic] != "" {
			refusals[i] = missing[r.Topic]
		} else if size := sizeOf(r); size > limit {
			// The client keeps the limit that it first saw, so one that was raised needs another client.
			if now, err := MessageLimit(ctx, t.client, r.Topic); err != nil || now != limit {
				return nil, cmp.Or(err, fmt.Errorf("the size limit of topic %s has changed", r.Topic))
			}
			refusals[i] = fmt.Sprintf("it has %d bytes, and topic %s takes %d: raise its max.message.bytes",
				size, r.Topic, limit)
		}
	}
	return refusals, nil
}

func sizeOf(r events.Record) int {
	size := overhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Name) + len(h.Value) + 2*binary.MaxVarintLen32
	}
	return size
}

// prepare returns why a topic cannot be had, or else learns its limit.
func (t *topics) prepare(ctx context.Context, topic string) (refusal string, err error) {
	if !topicName.MatchString(topic) {
		return fmt.Sprintf("%q is no name for a topic, which has up to 249 of A-Z, a-z, 0-9, '.', '_' and '-'", topic), nil
	}
	for pace := retry.NewBackoff(creationTime / 10); ; {
		switch err = t.describe(ctx, topic, true); {
		case err == nil:
			limit, err := MessageLimit(ctx, t.client, topic)
			if !kerr.IsRetriable(err) {
				t.limits.Store(topic, limit)
				return "", err
			}
		case errors.Is(err, kerr.InvalidTopicException):
			return fmt.Sprintf("Kafka takes no topic %s: %v", topic, err), nil
		case !kerr.IsRetriable(err):
			return "", err
		case errors.Is(err, kerr.UnknownTopicOrPartition) && time.Since(t.askedAt[topic]) > creationTime:
			if creates, err := CreatesTopics(ctx, t.client); !creates && (err == nil || isDenial(err)) {
				return fmt.Sprintf("there is no topic %s, and the broker does not create it", topic), nil
			}
		}
		if pace.Wait(ctx) != nil {
			return "", cmp.Or(err, ctx.Err())
		}
	}
}

func isDenial(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed)
}

// MessageLimit returns the most bytes that a topic takes in a record. Without the right to ask it is Kafka's default.
func MessageLimit(ctx context.Context, client *kgo.Client, topic string) (int, error) {
	configs, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic)
	value, err := settingOf(configs, err, "max.message.bytes")
	limit, unreadable := strconv.Atoi(value)
	if isDenial(err) || err == nil && unreadable != nil {
		return defaultLimit, nil
	}
	return min(max(limit, 1<<10), maxRequestBytes-1<<20), err
}

// CreatesTopics reports whether a broker creates a topic when it is first asked for.
func CreatesTopics(ctx context.Context, client *kgo.Client) (bool, error) {
	admin := kadm.NewClient(client)
	brokers, err := admin.ListBrokers(ctx)
	if err != nil || len(brokers) == 0 {
		return false, cmp.Or(err, errors.New("no broker is ready"))
	}
	configs, err := admin.DescribeBrokerConfigs(ctx, brokers[0].NodeID)
	value, err := settingOf(configs, err, "auto.create.topics.enable")
	return value == "true", err
}

func settingOf(all kadm.ResourceConfigs, err error, name string) (string, error) {
	for _, resource := range all {
		err = cmp.Or(err, resource.Err)
		if i := slices.IndexFunc(resource.Configs, func(c kadm.Config) bool { return c.Key == name }); i >= 0 {
			return resource.Configs[i].MaybeValue(), err
		}
	}
	return "", err
}
