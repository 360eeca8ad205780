package events

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

func doc(t *testing.T, text string) (raw bson.Raw) {
	t.Helper()
	if err := bson.UnmarshalExtJSON([]byte(text), false, &raw); err != nil {
		t.Fatal(err)
	}
	return raw
}

func records(t *testing.T, d Definition, c Change) ([]Record, error) {
	t.Helper()
	d.Collections, c.Namespace = []string{"shop.*"}, mapping.Namespace{DB: "shop", Collection: "orders"}
	if c.ID, c.Time = "82AB", (bson.Timestamp{T: 60, I: 2}); d.Format != Outbox {
		d.Topic = cmp.Or(d.Topic, "p.{{$collection}}")
	}
	e, err := Compile(d)
	if err != nil {
		t.Fatal(err)
	}
	return e.AppendRecords(nil, new([]byte), c)
}

func update(t *testing.T) Change {
	return Change{
		Operation: Update, Key: doc(t, `{"_id": "a", "card": "secret"}`), Before: doc(t, `{"_id": "a", "card": "secret", "n": 1}`),
		After: doc(t, `{"_id": "a", "card": "secret", "n": 2, "items": [{"card": "secret", "n": 1}]}`),
		Update: doc(t, `{"updatedFields": {"n": 2, "card": "secret", "items.0.card": "secret", "items.1": {"card": "secret", "n": 1},
			"items.0.n": 1}, "removedFields": ["card.secret", "gone"], "truncatedArrays": [{"field": "card.secret", "newSize": 1}],
			"disambiguatedPaths": {"card.secret": ["card.secret"]}}`),
	}
}

func TestJSONRecord(t *testing.T) {
	got, err := records(t, Definition{Exclude: []string{"card", "items.card"}}, update(t))
	const want = `{"id":"82AB","op":"update","db":"shop","collection":"orders","key":"a","time":"1970-01-01T00:01:00.000Z",` +
		`"before":{"_id":"a","n":1},"after":{"_id":"a","n":2,"items":[{"n":1}]},` +
		`"updated":{"n":2,"items.1":{"n":1},"items.0.n":1},"removed":["gone"]}`
	if err != nil || len(got) != 1 || got[0].Topic != "p.orders" || string(got[0].Key) != "a" || string(got[0].Value) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestWhatIsLeftOutIsInNoPartOfARecord(t *testing.T) {
	for _, format := range []Format{JSON, Debezium, MongoKafka} {
		for _, d := range []Definition{{Exclude: []string{"card", "items.card"}}, {Include: []string{"n", "items.n"}}} {
			d.Format = format
			got, err := records(t, d, update(t))
			if text := fmt.Sprintf("%s", got); err != nil || strings.Contains(text, "secret") || !strings.Contains(text, "items.0.n") ||
				!json.Valid(got[0].Value) {
				t.Errorf("%+v: got %s, %v", d, got, err)
			}
		}
	}
}

func TestADeleteForDebeziumIsFollowedByATombstone(t *testing.T) {
	got, err := records(t, Definition{Format: Debezium}, Change{Operation: Delete, Key: doc(t, `{"_id": "a"}`)})
	if err != nil || len(got) != 2 || got[1].Value != nil || string(got[1].Key) != `{"id":"\"a\""}` ||
		!strings.HasPrefix(string(got[0].Value), `{"before":null,"after":null,"updateDescription":null,"source":{`) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestOutboxRecords(t *testing.T) {
	for fields, want := range map[string]string{
		`"aggregatetype": "Order", "aggregateid": 7, "payload": {"total": 5.0}`: `[{outbox.event.Order 7 {"total":5.0} [{id 1}]}]`,
		`"aggregatetype": "Order", "aggregateid": "", "payload": "as it is"`:    `[{outbox.event.Order  as it is [{id 1}]}]`,
		`"aggregateid": 7, "payload": 1`:                                        `"aggregatetype" is missing`,
		`"aggregatetype": "Order", "payload": 1`:                                `"aggregateid" is missing`,
		`"aggregatetype": "Order", "aggregateid": 7`:                            `"payload" is missing`,
	} {
		got, err := records(t, Definition{Format: Outbox}, Change{Operation: Insert, Key: doc(t, `{"_id": 1}`), After: doc(t, `{"_id": 1, `+fields+`}`)})
		if text := fmt.Sprintf("%s %v", got, err); !strings.Contains(text, want) || err == nil && got[0].Key == nil {
			t.Errorf("%s: got %s", fields, text)
		}
	}
}

// make matrix compares these, and every other type, with the connectors themselves.
func TestValuesAreSpelledAsInJava(t *testing.T) {
	values := doc(t, `{"a": [1.0, 1e7, 0.00012, -0.0, {"$numberLong": "5"}, {"$date": "2024-01-02T03:04:05.120Z"}], "b": "é\n\u0001😀"}`)
	for style, want := range map[javaStyle]string{
		{comma: ",", strict: true}: `{"a": [1.0,1.0E7,1.2E-4,-0.0,{"$numberLong": "5"},{"$date": 1704164645120}],"b": "é\n\u0001\ud83d\ude00"}`,
		{comma: ", "}:              `{"a": [1.0, 1.0E7, 1.2E-4, -0.0, 5, {"$date": "2024-01-02T03:04:05.12Z"}], "b": "é\n\u0001\ud83d\ude00"}`,
	} {
		if got := string(style.append(nil, valueOf(values))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheKeyCannotBeLeftOut(t *testing.T) {
	for _, d := range []Definition{{Exclude: []string{"_id"}}, {Exclude: []string{"_id.ssn"}}, {Include: []string{"_id.a"}}} {
		d.Collections, d.Topic = []string{"a.b"}, "t"
		if _, err := Compile(d); err == nil || !strings.Contains(err.Error(), "key of an event") {
			t.Errorf("%+v: got %v", d, err)
		}
	}
}
