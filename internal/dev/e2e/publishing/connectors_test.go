//go:build matrix

package publishing

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const everyType = `"int": 1, "long": {"$numberLong": "5"}, "doubles": [1.0, 1e7, 0.00012, -0.0, 123.456, 1e300, {"$numberDouble": "NaN"},
	{"$numberDouble": "-Infinity"}], "decimal": {"$numberDecimal": "1.50"}, "text": "é\n\"\\/\u0001\u007f\u00a0e\u0301😀中<ʰ\u2028",
	"dates": [{"$date": "2024-01-02T03:04:05.120Z"}, {"$date": "2024-01-02T03:04:05Z"}, {"$date": {"$numberLong": "-1"}}],
	"id": {"$oid": "65af0c0ffee0ddba11ad0b0e"}, "binary": {"$binary": {"base64": "AQI=", "subType": "8a"}},
	"uuid": {"$uuid": "00112233-4455-6677-8899-aabbccddeeff"}, "regex": {"$regularExpression": {"pattern": "a\"", "options": "i"}},
	"time": {"$timestamp": {"t": 1, "i": 2}}, "odd": [null, true, {"$minKey": 1}, {"$maxKey": 1}, {"$code": "f()"}, {}, []], "deep": {"a": {"b": 1}}`

// differences are those that docs/events.md lists, by the paths in a record's value.
var differences = map[string][]string{
	"debezium":    {"ts_ms", "ts_us", "ts_ns", "source.version", "source.name"},
	"mongo-kafka": {"_id._data"},
}

func TestConsumersOfTheConnectorsReadTheSameRecords(t *testing.T) {
	server := testenv.PrivateKafka(t, "num.partitions=5")
	w := newWorld(t, server.Addr, `
events:
  - {name: debezium, collection: "%name%.orders", format: debezium, start: snapshot, kafka: {topic: ours.debezium}}
  - {name: mongo-kafka, collection: "%name%.orders", format: mongo-kafka, start: snapshot, kafka: {topic: ours.mongo-kafka}}
  - {name: outbox, collection: "%name%.outbox", format: outbox, start: snapshot, kafka: {topic: ours.outbox}}`)
	w.SetImages("orders", true)
	w.Insert("orders", `{"_id": "first", `+everyType+`}`)
	w.Insert("outbox", `{"aggregatetype": "Order", "aggregateid": "first", "payload": {"a": 1}}`)
	theirs := map[string]string{"debezium": "dbz." + w.Name + ".orders", "mongo-kafka": w.Name + ".orders", "outbox": "outbox.event.Order"}
	read := func(topic string, count int) (records []*kgo.Record) {
		w.Eventually(func() (err error) {
			if records, err = testenv.ReadTopic(t.Context(), server.Addr, topic); err == nil && len(records) < count {
				err = fmt.Errorf("%s has %d of %d records", topic, len(records), count)
			}
			return err
		})
		slices.SortStableFunc(records, func(a, b *kgo.Record) int { return bytes.Compare(a.Key, b.Key) })
		return records
	}
	for connector, instances := range map[testenv.Connector]map[string]map[string]string{
		testenv.Debezium: {
			"debezium": {
				"mongodb.connection.string": w.MongoURI, "topic.prefix": "dbz", "collection.include.list": w.Name + ".orders",
				"capture.mode": "change_streams_update_full_with_pre_image", "capture.mode.full.update.type": "post_image",
			},
			"outbox": {
				"mongodb.connection.string": w.MongoURI, "topic.prefix": "box", "collection.include.list": w.Name + ".outbox",
				"transforms": "outbox", "transforms.outbox.type": "io.debezium.connector.mongodb.transforms.outbox.MongoEventRouter",
				"transforms.outbox.collection.expand.json.payload": "true", "key.converter": testenv.StringConverter,
			},
		},
		testenv.MongoKafka: {"mongo-kafka": {
			"connection.uri": w.MongoURI, "database": w.Name, "collection": "orders", "startup.mode": "copy_existing",
			"key.converter": testenv.StringConverter, "value.converter": testenv.StringConverter,
		}},
	} {
		worker, err := server.StartConnect(t.Context(), connector)
		testenv.Must(t, err)
		defer worker.Close()
		for name, settings := range instances {
			testenv.Must(t, worker.Add(t.Context(), connector, name, settings))
			read(theirs[name], 1)
		}
	}
	w.Once()

	ids := []string{`1`, `"text é"`, `{"$oid": "65af0c0ffee0ddba11ad0b0e"}`, `{"$numberLong": "2"}`, `2.5`, `{"a": 1, "b": "c"}`,
		`{"$uuid": "00112233-4455-6677-8899-aabbccddeeff"}`, `{"$date": "2024-01-02T03:04:05Z"}`}
	for _, id := range ids {
		w.Insert("orders", `{"_id": `+id+`, "list": [`+strings.Repeat(`"a long item", `, 20)+`1]}`)
	}
	w.Update("orders", 1, `{"$set": {`+everyType+`}}`)
	w.Update("orders", 1, `{"$unset": {"int": 1, "deep.a.b": 1}}`)
	w.Update("orders", 1, bson.A{bson.M{"$set": bson.M{"list": bson.M{"$slice": bson.A{"$list", 19}}}}})
	w.Replace("orders", 1, `{"n": 1}`)
	w.Transaction("orders", mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 1}).SetUpdate(bson.M{"$inc": bson.M{"n": 1}}))
	w.Delete("orders", 1)
	w.Insert("outbox", `{"aggregatetype": "Order", "aggregateid": "7", "payload": {"total": 5.5, "n": {"$numberLong": "2"}, "items": [{"a": "é"}]}}`,
		`{"aggregatetype": "Order", "aggregateid": 8, "payload": "{\"as\": \"text\"}"}`)
	w.Once()

	for name, count := range map[string]int{"debezium": len(ids) + 8, "mongo-kafka": len(ids) + 7, "outbox": 3} {
		ours := read("ours."+name, count)
		for i, want := range read(theirs[name], count) {
			describe := func(r *kgo.Record) map[string]string {
				fields := map[string]string{"(key)": string(r.Key), "(partition)": fmt.Sprint(r.Partition), "(tombstone)": fmt.Sprint(r.Value == nil)}
				for _, h := range r.Headers {
					if !strings.HasPrefix(h.Key, "__debezium.context.") {
						fields["(header) "+h.Key] = string(h.Value)
					}
				}
				value := gjson.ParseBytes(r.Value)
				if r.Topic == theirs["outbox"] && value.Type == gjson.String { // the JSON converter quotes a text
					value = gjson.Parse(value.Str)
				}
				flatten(fields, "", value)
				for _, path := range differences[name] {
					delete(fields, path)
				}
				if fields["op"] == `"r"` {
					maps.DeleteFunc(fields, func(path, _ string) bool { return slices.Contains(ofASnapshot, path) })
				}
				return fields
			}
			if diff := gocmp.Diff(describe(want), describe(ours[i])); diff != "" {
				t.Errorf("%s, record %d (-theirs +ours):\n%s", name, i, diff)
			}
		}
	}
}

// ofASnapshot differ too in a row of Debezium's.
var ofASnapshot = []string{"source.ts_ms", "source.ts_us", "source.ts_ns", "source.ord", "source.snapshot"}

func flatten(fields map[string]string, path string, v gjson.Result) {
	if !v.IsObject() {
		fields[strings.TrimPrefix(path, ".")] = v.Raw
		if v.Type == gjson.String {
			fields[strings.TrimPrefix(path, ".")] = `"` + v.Str + `"`
		}
		return
	}
	for name, inner := range v.ForEach {
		flatten(fields, path+"."+name.Str, inner)
	}
}
