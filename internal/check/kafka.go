package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks/kafka"
)

// Kafka tests a sink of config.KafkaType.
func Kafka(ctx context.Context, c *Checker) {
	prefix := sinkfacts.KafkaPrefix(c.Config.Name)
	// An entry's own transactional id would fence the running service.
	options := append(slices.Clip(c.Sink.Client.([]kgo.Opt)), kgo.TransactionalID(prefix+".check"))
	client, err := kgo.NewClient(options...)
	if err == nil {
		defer client.Close()
		reaching, cancel := context.WithTimeout(ctx, reachTimeout)
		defer cancel()
		err = client.Ping(reaching)
	}
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, kerr.UnsupportedSaslMechanism):
		c.Add(Error, topicRights, fmt.Sprintf("Kafka refuses the login: %v", err), "correct sasl under "+c.key())
		return
	case err != nil:
		c.Add(Error, topicKafka, fmt.Sprintf("cannot reach Kafka: %v", err),
			reachFix(err, c.key(), "start it, or correct brokers, tls and sasl under "+c.key()))
		return
	}
	c.step(ctx, topicKafka, "try Kafka's transactions", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, reachTimeout)
		defer cancel()
		switch _, _, err := client.ProducerID(ctx); {
		case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
			c.Add(Error, topicRights, "the Kafka user may not use transactions",
				c.allow("--operation Write --operation Describe --resource-pattern-type prefixed --transactional-id "+prefix))
		case err != nil:
			c.Add(Error, topicKafka, fmt.Sprintf("Kafka offers no transactions: %v", err), "with fewer than three brokers, "+
				"set transaction.state.log.replication.factor and transaction.state.log.min.isr to 1")
		default:
			c.Add(OK, topicKafka, "Kafka answers, and offers transactions", "")
		}
		return nil
	})
	for _, e := range c.entriesIn(c.Sink.Name) {
		c.step(ctx, topicKafka, "look at the topics of entry "+e.name, func(ctx context.Context) error {
			err := c.positionTopic(ctx, kadm.NewClient(client), prefix+sinkfacts.EntryID(e.name))
			topics := slices.Sorted(maps.Keys(e.sizes))
			for i := 0; i < min(len(topics), sampleCollections) && err == nil; i++ {
				err = c.topic(ctx, client, e, topics[i])
			}
			return err
		})
	}
}

func (c *Checker) allow(what string) string {
	user := cmp.Or(c.Sink.Settings.(*config.KafkaSink).Username, "USER")
	return "kafka-acls.sh --bootstrap-server BROKER --add --allow-principal " + shellWord("User:"+user) + " " + what
}

// describeTopic fails with TopicAuthorizationFailed also if the topic exists, and one of the operations is not allowed.
func describeTopic(ctx context.Context, admin *kadm.Client, topic string, needed ...kadm.ACLOperation) error {
	found, err := admin.Metadata(kadm.WithAuthorizedOps(ctx), topic)
	detail := found.Topics[topic]
	denied := func(o kadm.ACLOperation) bool { return !slices.Contains(detail.AuthorizedOperations, o) }
	if err = cmp.Or(err, detail.Err); err == nil && slices.ContainsFunc(needed, denied) {
		return kerr.TopicAuthorizationFailed
	}
	return err
}

func (c *Checker) positionTopic(ctx context.Context, admin *kadm.Client, topic string) error {
	err := describeTopic(ctx, admin, topic, kadm.OpRead, kadm.OpWrite)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		var created kadm.CreateTopicResponses
		created, err = admin.ValidateCreateTopics(ctx, 1, -1, nil, topic)
		err = cmp.Or(err, created.Error())
	}
	if !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return err
	}
	c.Add(Error, topicRights, "the Kafka user may not create, read and write "+topic+", which holds an entry's position",
		c.allow("--operation Create --operation Read --operation Write --resource-pattern-type prefixed --topic "+
			sinkfacts.KafkaPrefix(c.Config.Name)))
	return nil
}

func (c *Checker) topic(ctx context.Context, client *kgo.Client, e *entry, topic string) error {
	switch err := describeTopic(ctx, kadm.NewClient(client), topic, kadm.OpWrite); {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		c.Add(Error, topicRights, "the Kafka user may not write to "+topic,
			c.allow("--operation Write --operation Create --operation DescribeConfigs --topic "+shellWord(topic)))
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		fix := "kafka-topics.sh --bootstrap-server BROKER --create --topic " + shellWord(topic)
		if creates, unknown := kafka.CreatesTopics(ctx, client); creates && errors.Is(err, kerr.UnknownTopicOrPartition) {
			c.Add(Note, topicKafka, "the broker will create the topic "+topic+" with its defaults", fix)
		} else if unknown != nil {
			c.Add(Warning, topicKafka, "there is no topic "+topic+", and the user may not see whether it would be created", fix)
		} else {
			c.Add(Error, topicKafka, "there is no topic "+topic+", so its events would be dead letters", fix)
		}
	case err != nil:
		return err
	default:
		limit, err := kafka.MessageLimit(ctx, client, topic)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("the topic %s takes %d bytes, and the largest sampled event has %d", topic, limit, e.sizes[topic])
		if e.sizes[topic] > limit {
			c.Add(Warning, topicKafka, text, "raise its max.message.bytes, or exclude large fields from entry "+e.name)
		} else {
			c.Add(OK, topicKafka, text, "")
		}
	}
	return nil
}
