package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func harness(broker string) sinktest.EventHarness {
	return sinktest.EventHarness{
		NewSink: func(_ *testing.T, deployment string) sinks.EventSink {
			return New([]kgo.Opt{kgo.SeedBrokers(broker)}, deployment)
		},
		Read: func(t *testing.T, topic string) (records []events.Record, _ error) {
			all, err := testenv.ReadTopic(t.Context(), broker, topic)
			for _, r := range all {
				record := events.Record{Topic: r.Topic, Key: r.Key, Value: r.Value}
				for _, h := range r.Headers {
					record.Headers = append(record.Headers, events.Header{Name: h.Key, Value: string(h.Value)})
				}
				records = append(records, record)
			}
			return records, err
		},
		Refused: "no spaces",
	}
}

func TestContract(t *testing.T) { sinktest.RunEvents(t, harness(testenv.FakeKafka(t))) }
