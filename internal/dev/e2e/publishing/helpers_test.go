package publishing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// world has the collection "orders", and reads the topic and the stream "%name%.orders".
type world struct {
	drill.World
	t      *testing.T
	broker string
}

const toBoth = `
events:
  - name: orders
    collection: %name%.orders
    kafka: {topic: "%name%.orders"}
    redis: {stream: "%name%.orders"}
`

func newWorld(t *testing.T, broker, config string, with ...harness.Option) world {
	w := world{drill.New(t, "", with...), t, broker}
	w.configure(config)
	return w
}

func (w world) configure(config string) {
	if !strings.Contains(config, "\nsinks:") {
		config = fmt.Sprintf("sinks: {kafka: {brokers: %q}, redis: {url: \"%%redis%%\"}}\n", w.broker) + config
	}
	w.Config(config)
}

func (w world) serve() *harness.Process {
	service := w.Start("run")
	w.Until("the entries have started", func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(w.Status())), func(t drill.Target) bool { return t.Phase == "pending" })
	})
	return service
}

// event is a record of the format json.
type event struct {
	ID, Op             string
	Key, Before, After json.RawMessage
}

func (e event) String() string { return e.Op + " " + string(e.Key) }

func (w world) parse(value []byte) (e event) {
	testenv.Must(w.t, json.Unmarshal(value, &e))
	return e
}

func (w world) inRedis() (all []event, _ error) {
	messages, err := w.Redis.XRange(w.t.Context(), w.Name+".orders", "-", "+").Result()
	for _, m := range messages {
		all = append(all, w.parse([]byte(m.Values["value"].(string))))
	}
	return all, err
}

func (w world) inKafka() (all []event, _ error) {
	records, err := testenv.ReadTopic(w.t.Context(), w.broker, w.Name+".orders")
	for _, r := range records {
		all = append(all, w.parse(r.Value))
	}
	return all, err
}

// byKey keeps the order for each key, which is all that Kafka does.
func byKey(all []event) []event {
	return slices.SortedStableFunc(slices.Values(all), func(a, b event) int { return bytes.Compare(a.Key, b.Key) })
}

// await waits until both sinks have so many events, and returns them. They must be the same in both.
func (w world) await(count int) (all []event) {
	w.t.Helper()
	var inKafka []event
	w.Eventually(func() (err error) {
		var kafkaErr error
		all, err = w.inRedis()
		if inKafka, kafkaErr = w.inKafka(); err == nil && kafkaErr == nil && min(len(all), len(inKafka)) < count {
			err = fmt.Errorf("%d events in Redis and %d in Kafka, of %d", len(all), len(inKafka), count)
		}
		return errors.Join(err, kafkaErr)
	})
	drill.Equal(w.t, "events in Redis and in Kafka", [2]int{len(all), len(inKafka)}, [2]int{count, count})
	if !slices.EqualFunc(byKey(all), byKey(inKafka), func(a, b event) bool {
		return a.String() == b.String() && (a.Op == "snapshot" || a.ID == b.ID && bytes.Equal(a.After, b.After))
	}) {
		w.t.Fatalf("Redis has %.500v, and Kafka %.500v", fmt.Sprint(byKey(all)), fmt.Sprint(byKey(inKafka)))
	}
	return all
}

func (w world) want(events ...string) []event {
	w.t.Helper()
	all := w.await(len(events))
	drill.Equal(w.t, "events", fmt.Sprint(all), fmt.Sprint(events))
	return all
}

func get(t *testing.T, service *harness.Process, path string) (int, string) {
	t.Helper()
	response, err := http.Get(regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(service.AwaitLog("url="))[1] + path)
	testenv.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	return response.StatusCode, string(text)
}

const listening = "http: {listen: '127.0.0.1:0'}\n"
