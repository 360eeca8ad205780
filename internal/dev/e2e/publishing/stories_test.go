package publishing

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestEveryChangeIsPublishedAndTheCommandsTakeAnEntry(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.FakeKafka(t), drill.WithImages(toBoth+"    exclude: [card]\n"))
	w.Insert("orders", `{"_id": 0}`)
	w.MustRun("check")
	w.Once()
	w.Insert("orders", `{"_id": 1, "n": 1, "card": "secret"}`)
	w.Update("orders", 1, `{"$set": {"n": 2}}`)
	w.Replace("orders", 1, `{"n": 3}`)
	w.Delete("orders", 1)
	w.Insert("others", `{"_id": 1}`)
	w.Once()
	all := w.want("insert 1", "update 1", "replace 1", "delete 1")
	drill.Equal(t, "images", string(all[1].Before)+string(all[1].After), `{"_id":1,"n":1}{"_id":1,"n":2}`)

	service := w.serve()
	w.MustRun("pause", "orders", "--sink", "redis")
	w.Insert("orders", `{"_id": 2}`)
	w.MustRun("wait", "orders", "--sink", "kafka")
	w.Fails(1, "wait orders", "paused")
	service.Stop()
	w.Once()
	inRedis, _ := w.inRedis()
	drill.Equal(t, "while paused", []any{len(inRedis), w.Status()["orders/redis"].Phase}, []any{4, "paused"})
	w.MustRun("resume", "orders")
	w.MustRun("resnapshot", "orders") // nothing is lost, so nothing is skipped
	w.await(5)
	drill.Mentions(t, w.MustRun("status").Stdout, `orders +kafka +tailing`, "orders in redis has published 5 events.")
	w.Fails(2, "verify orders", "entry of events")
	w.Fails(2, "retire orders", "still in the config")

	w.configure(strings.Replace(toBoth, "name: orders", "name: renamed", 1))
	drill.Equal(t, "phase", w.Status()["orders/kafka"].Phase, "left")
	w.MustRun("retire", "orders")
	drill.Equal(t, "what is left", []int{len(w.Status()), len(w.Keys("driftless:%name%:events"))}, []int{2, 0})
	w.await(5)
}

func TestATransactionLargerThanABatchSurvivesAKill(t *testing.T) {
	t.Parallel()
	const count = 9000
	w := newWorld(t, testenv.FakeKafka(t), toBoth+"state:\n  lease: 3s")
	w.Insert("orders", `{"_id": -1}`)
	w.Once()
	var writes []mongo.WriteModel
	for id := range count {
		writes = append(writes, mongo.NewInsertOneModel().SetDocument(bson.M{"_id": id}))
	}
	w.Transaction("orders", writes...)
	w.killAfterTheFirstRecords(count)
	for i, e := range w.await(count) {
		drill.Equal(t, "event", e.String(), fmt.Sprint("insert ", i))
	}
}

// killAfterTheFirstRecords then inserts some documents, and has the rest published.
func (w world) killAfterTheFirstRecords(count int64, meanwhile ...string) {
	link := w.ProxyRedis()
	link.Slow(100 * time.Millisecond)
	service := w.Start("run")
	published := func() int64 { return w.Redis.XLen(w.t.Context(), w.Name+".orders").Val() }
	for deadline := time.Now().Add(w.Patience); published() == 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	if service.Kill(); published() == 0 || published() >= count {
		w.t.Fatalf("the kill came after %d of %d records", published(), count)
	}
	for _, document := range meanwhile {
		w.Insert("orders", document)
	}
	testenv.Must(w.t, link.Heal())
	w.Once()
}

func TestASnapshotContinuesAfterAKillWithNoDocumentTwice(t *testing.T) {
	t.Parallel()
	const count = 5500
	w := newWorld(t, testenv.FakeKafka(t), toBoth+"    start: snapshot\nstate:\n  lease: 3s")
	w.Insert("orders", drill.Numbered(1, count-1)...)
	w.Insert("orders", `{"_id": "of another type"}`)
	w.killAfterTheFirstRecords(count, `{"_id": 9999}`)
	w.Delete("orders", 1)
	w.Once()
	all, distinct := w.await(count+2), map[string]bool{}
	for _, e := range all {
		distinct[e.ID], distinct[e.String()] = true, true
	}
	drill.Equal(t, "events", []any{len(distinct), all[0].String(), fmt.Sprint(all[count:])},
		[]any{2 * len(all), "snapshot 1", "[insert 9999 delete 1]"})
}

func TestAnEventOfOver16MBIsPublishedOnceUnderOneID(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "127.0.0.1:1", drill.WithImages(`
events:
  - {name: orders, collection: "%name%.orders", redis: {stream: "%name%.orders"}, operations: [update, delete]}
  - {name: small, collection: "%name%.orders", redis: {stream: "%name%.small"}, operations: update, format: mongo-kafka}`))
	w.Insert("orders", bson.M{"_id": 1, "large": strings.Repeat("x", 9<<20)})
	w.Once()
	w.Update("orders", 1, `{"$set": {"n": 1}}`)
	w.Once()
	w.Once()
	w.Delete("orders", 1)
	w.Once()
	all, err := w.inRedis()
	testenv.Must(t, err)
	drill.Equal(t, "events", fmt.Sprint(all, len(all[0].Before)+len(all[0].After) > 18<<20), "[update 1 delete 1] true")
	// That entry asks for no images, so its event was not split.
	drill.Contains(t, "the same change", w.Redis.XRange(t.Context(), w.Name+".small", "-", "+").Val()[0].Values["value"].(string), `"`+all[0].ID+`"`)
}

func TestNothingIsSkippedSilently(t *testing.T) {
	t.Parallel()
	source := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
	w := newWorld(t, testenv.FakeKafka(t), toBoth+listening, harness.WithMongo(source))
	w.Insert("orders", `{"_id": 1}`)
	service := w.serve()
	w.Update("orders", 1, `{"$set": {"n": 1}}`)
	w.Drop("orders")
	w.MustRun("wait")
	drill.Equal(t, "a missing image", string(w.want("update 1")[0].After), "null")
	drill.Mentions(t, service.Log(), "no pre-image or post-image", "was dropped or renamed")
	drill.Mentions(t, w.MustRun("status").Stdout, "1 with null for a missing pre- or post-image; the documents of 1 dropped or renamed collection got none")
	_, metrics := get(t, service, "metrics")
	drill.Mentions(t, metrics, `driftless_event_losses_total.*"drop".*"kafka"\} 1`, `driftless_event_losses_total.*"missing_image".*\} 1`,
		`driftless_published_events_total.*\} 1`)

	w.Redis.Del(t.Context(), w.Keys("driftless:%name%:events")...)
	w.Insert("orders", `{"_id": 2}`)
	service.AwaitLog("entry is held.*lost its position")
	w.Until("it is not ready", func() bool { status, _ := get(t, service, "readyz"); return status == http.StatusServiceUnavailable })
	_, metrics = get(t, service, "metrics")
	drill.Mentions(t, metrics, `driftless_mapping_held.*"redis"\} 1`, `driftless_mapping_held.*"kafka"\} 0`)
	status, _ := get(t, service, "wait?mapping=orders")
	drill.Equal(t, "/wait", status, http.StatusServiceUnavailable)
	w.MustRun("resnapshot", "orders", "--sink", "redis")
	service.Stop()

	testenv.Must(t, source.RollOplog(t.Context()))
	w.Fails(1, "run --once", `entry orders in kafka is held until you act: history was lost: `+
		`the changes from 20\S+ until at most 20\S+ have left`)
	drill.Equal(t, "phase", w.Status()["orders/redis"].Phase, "held")
	w.MustRun("resnapshot", "orders")
	w.Insert("orders", `{"_id": 3}`)
	w.Once()
	inRedis, _ := w.inRedis()
	drill.Equal(t, "events in Redis", fmt.Sprint(inRedis), "[update 1 insert 3]")
}

func TestAQuietEntryNeverFallsOffTheOplog(t *testing.T) {
	t.Parallel()
	source := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true, Args: []string{"--oplogMinRetentionHours=0.0008"}})
	w := newWorld(t, testenv.FakeKafka(t), toBoth+"state:\n  lease: 3s", harness.WithMongo(source))
	service := w.serve()
	position := func() string {
		return w.Redis.HGet(t.Context(), "driftless:"+w.Name+":events:orders", "position").Val()
	}
	first := position()
	testenv.Must(t, source.RollOplog(t.Context()))
	w.Until("the position has moved", func() bool { return position() != first })
	w.Insert("orders", `{"_id": 1}`)
	w.want("insert 1")
	service.Kill()
	w.Once()
}

func TestARefusedEventIsADeadLetterThatCanBeRetried(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.FakeKafka(t), toBoth)
	w.Once()
	w.Insert("orders", `{"_id": 1}`, bson.M{"_id": 2, "large": strings.Repeat("x", 2<<20)}, `{"_id": 3}`)
	drill.Contains(t, "the summary", w.Once().Stdout, "1 dead letter")
	letter := w.Letters("orders")[0]
	drill.Contains(t, "the letter", letter.Sink+" "+letter.Key+" "+letter.Reason, "kafka 2 the insert at", "max.message.bytes")
	w.Run("dead-letters", "retry")
	drill.Equal(t, "letters", len(w.Letters()), 1)

	w.configure(toBoth + "    exclude: [large]")
	w.MustRun("dead-letters", "retry", "orders")
	w.MustRun("dead-letters", "retry", "orders")
	drill.Equal(t, "letters", w.Letters(), nil)
	w.Eventually(func() error {
		all, err := w.inKafka()
		if got := fmt.Sprint(byKey(all)); got != "[insert 1 insert 2 insert 3]" {
			return errors.Join(err, errors.New(got))
		}
		return nil
	})
}

func TestAStuckEntryDelaysNoMappingAndNoOtherEntry(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testenv.FreeAddr(t), toBoth+`mappings: [{name: items, collection: "%name%.orders", redis: {key: "%name%:orders:{{_id}}"}}]`)
	w.Start("run")
	w.AwaitTarget("orders/redis", func(t drill.Target) bool { return t.Phase == "tailing" })
	w.Insert("orders", `{"_id": 1}`)
	w.MustRun("wait", "--sink", "redis")
	all, _ := w.inRedis()
	drill.Equal(t, "in Redis", fmt.Sprint(all, w.Get("%name%:orders:1")), `[insert 1]{"_id":1}`)
	w.AwaitTarget("orders/kafka", func(t drill.Target) bool { return t.Stuck != nil && strings.Contains(t.Stuck.Reason, "kafka") })
}

func TestKafkaWithTLSAndEachKindOfLogin(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		broker := testenv.FakeKafka(t, kfake.TLS(ca.ServerConfig(false)), kfake.EnableSASL(), kfake.Superuser(mechanism, "sync", "s3cret-word"))
		w := newWorld(t, broker, fmt.Sprintf(`
sinks: {kafka: {brokers: [%q], tls: {ca_file: %q}, sasl: {mechanism: %s, username: sync, password: s3cret-word}}}
events: [{collection: "%%name%%.outbox", format: outbox, start: snapshot, kafka: {}}]`, broker, ca.File, mechanism))
		w.Insert("outbox", `{"aggregatetype": "order", "aggregateid": 1, "payload": {}}`)
		w.Once()
		drill.Contains(t, "status", w.MustRun("status").Stdout, "has published 1 event.")
	}
}

func TestRecordsAreCompressedAsTheConfigSays(t *testing.T) {
	t.Parallel()
	broker := testenv.FakeKafka(t)
	codecs := map[string]kgo.CompressionCodecType{"": kgo.CodecNone, ", compression: zstd": kgo.CodecZstd}
	for setting, want := range codecs {
		w := newWorld(t, broker, fmt.Sprintf(`
sinks: {kafka: {brokers: %q%s}}
events: [{collection: "%%name%%.orders", start: snapshot, kafka: {topic: "%%name%%"}}]`, broker, setting))
		w.Insert("orders", fmt.Sprintf(`{"text": %q}`, strings.Repeat("again ", 100)))
		w.Once()
		consumer, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(w.Name))
		testenv.Must(t, err)
		t.Cleanup(consumer.Close)
		record := consumer.PollRecords(t.Context(), 1).Records()[0]
		drill.Equal(t, "the codec", kgo.CompressionCodecType(record.Attrs.CompressionType()), want)
	}
}

func TestACommandGivesUpOnASinkThatTakesPositionsButNoRecords(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `events: [{name: orders, collection: "%name%.orders", redis: {stream: orders}}]`,
		harness.WithRedis(testenv.PrivateRedis(t, testenv.RedisOptions{})))
	w.Once()
	w.Insert("orders", `{"_id": 1}`)
	testenv.Must(t, w.Redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
	w.Fails(1, "run --once --give-up-after 2s", "maxmemory")
}

func TestAnEntryIsHeldIfTheSinkLosesARetriedLetter(t *testing.T) {
	t.Parallel()
	w := drill.New(t, toRedis)
	w.Once()
	w.Redis.Set(t.Context(), w.Name+".orders", "no stream", 0)
	w.Insert("orders", `{"_id": 1}`)
	w.Once()
	position := "driftless:" + w.Name + ":events:orders"
	before := w.Redis.HGetAll(t.Context(), position).Val()
	w.Redis.Del(t.Context(), w.Name+".orders")
	w.MustRun("dead-letters", "retry")
	w.Redis.Del(t.Context(), w.Name+".orders")
	w.Redis.HSet(t.Context(), position, before)
	w.Fails(1, "run --once", "lost dead letters that were published")
	w.MustRun("resnapshot", "orders")
	w.Once()
}

func TestCheckNamesAnEntryWhoseCollectionIsMissing(t *testing.T) {
	t.Parallel()
	drill.Mentions(t, drill.New(t, toRedis).MustRun("check").Stdout, `entry orders reads \S+orders, which does not exist yet`)
}
