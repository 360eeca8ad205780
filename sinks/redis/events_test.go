package redis

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func eventHarness(client redis.UniversalClient) sinktest.EventHarness {
	return sinktest.EventHarness{
		NewSink: func(t *testing.T, deployment string) sinks.EventSink {
			t.Cleanup(func() {
				keys, _ := matchingKeys(context.Background(), client, "*"+deployment+"*")
				for _, key := range keys {
					client.Unlink(context.Background(), key)
				}
			})
			return New(client, deployment)
		},
		Read: func(t *testing.T, topic string) (records []events.Record, _ error) {
			messages, err := client.XRange(t.Context(), topic, "-", "+").Result()
			for _, m := range messages {
				r := events.Record{Topic: topic, Key: []byte(text(m.Values["key"])), Value: []byte(text(m.Values["value"]))}
				if id, ok := m.Values["id"]; ok {
					r.Headers = []events.Header{{Name: "id", Value: text(id)}}
				}
				records = append(records, r)
			}
			return records, err
		},
		Refused: reserved + "stream",
	}
}

func TestContractForEvents(t *testing.T) {
	t.Parallel()
	sinktest.RunEvents(t, eventHarness(connect(t, testenv.Redis(t))))
}

func (f *fixture) publish(w sinks.EventWriter, position string, streams ...string) (map[int]string, error) {
	var records []events.Record
	for _, stream := range streams {
		records = append(records, events.Record{Topic: f.key(stream), Value: []byte(position)})
	}
	return w.Publish(f.Context(), records, []byte(position))
}

func TestAStreamIsTrimmedAndAWrongKeyRefusesAll(t *testing.T) {
	f := onPrivate(t)
	w, _, err := f.sink.OpenEvents(t.Context(), events.Definition{Name: "e", MaxLen: 2}, 1)
	f.must(err)
	f.do("set", f.key("taken"), "text")
	refusals, err := f.publish(w, "1", "a", "taken")
	f.must(err)
	f.equal([]any{1, true, int64(0)}, []any{len(refusals), refusals[1] != "", f.do("exists", f.key("a"))})
	_, err = f.publish(w, "2", "a", "a", "a")
	f.must(err)
	f.equal(int64(2), f.do("xlen", f.key("a")))

	f.do("config", "set", "maxmemory", 1)
	_, err = f.publish(w, "a heartbeat")
	f.must(err)
	_, err = f.publish(w, "3", "a")
	f.equal(true, strings.Contains(fmt.Sprint(err), "maxmemory"))
}

func TestAWriterNoticesThatItsRecordsAreGone(t *testing.T) {
	f := onPrivate(t)
	w, _, err := f.sink.OpenEvents(t.Context(), events.Definition{Name: "e"}, 1)
	f.must(err)
	_, err = f.publish(w, "1", "a")
	f.must(err)
	before := f.do("dump", f.sink.positionKey("e", 0))
	_, err = f.publish(w, "2", "a")
	f.must(err)
	f.do("restore", f.sink.positionKey("e", 0), 0, before, "replace")
	for _, streams := range [][]string{{"a"}, nil} {
		_, err = f.publish(w, "3", streams...)
		f.fails(err, sinks.ErrFenced, "records")
	}
}
