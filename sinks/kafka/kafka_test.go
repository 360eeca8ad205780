package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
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

func TestAPositionTopicMayHaveSeveralPartitions(t *testing.T) {
	s := New([]kgo.Opt{kgo.SeedBrokers(testenv.FakeKafka(t, kfake.SeedTopics(50, "driftless.d.e")))}, "d")
	w, _, err := s.OpenEvents(t.Context(), events.Definition{Name: "e"}, 1)
	testenv.Must(t, err)
	defer w.Close()
	_, err = w.Publish(t.Context(), nil, []byte("here"))
	testenv.Must(t, err)
	next, position, err := s.OpenEvents(t.Context(), events.Definition{Name: "e"}, 2)
	testenv.Must(t, err)
	if next.Close(); string(position) != "here" {
		t.Errorf("the position is %q", position)
	}
}
