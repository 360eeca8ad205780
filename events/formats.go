package events

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

var formats = map[Format]func(*writer) Record{
	JSON: (*writer).json, Debezium: (*writer).debezium, MongoKafka: (*writer).mongoKafka, Outbox: (*writer).outbox,
}

// writer spells one change. Its documents hold only the fields that the entry keeps.
type writer struct {
	Change
	id    bson.RawValue
	topic string
	bytes []byte
	// err is the first failure.
	err error
}

// part returns what write appends, which is never nil.
func (w *writer) part(write func()) []byte {
	start := len(w.bytes)
	if write(); w.bytes == nil {
		return []byte{}
	}
	return w.bytes[start:len(w.bytes):len(w.bytes)]
}

func (w *writer) raw(text string) { w.bytes = append(w.bytes, text...) }

// text and value append a field, whose name comes with its punctuation.
func (w *writer) text(name, text string) {
	w.bytes = mapping.AppendString(append(w.bytes, name...), text)
}

func (w *writer) value(name string, v bson.RawValue) {
	var err error
	w.bytes, err = mapping.AppendJSON(append(w.bytes, name...), v)
	w.err = cmp.Or(w.err, err)
}

func valueOf(doc bson.Raw) bson.RawValue {
	if doc == nil {
		return bson.RawValue{}
	}
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

func isEmpty(v bson.RawValue) bool { return len(v.Value) <= 5 }

// wallTime is the event's own, or else the second of its cluster time.
func (w *writer) wallTime() time.Time {
	if at, ok := w.Event.Lookup("wallTime").TimeOK(); ok {
		return at.UTC()
	}
	return time.Unix(int64(w.Time.T), 0).UTC()
}

func (w *writer) json() (r Record) {
	r.Key = w.part(func() { w.raw(mapping.Spell(w.id)) })
	r.Value = w.part(func() {
		w.text(`{"id":`, w.ID)
		w.text(`,"op":`, string(w.Operation))
		w.text(`,"db":`, w.Namespace.DB)
		w.text(`,"collection":`, w.Namespace.Collection)
		w.value(`,"key":`, w.id)
		w.bytes = w.wallTime().AppendFormat(w.bytes, `,"time":"2006-01-02T15:04:05.000Z"`)
		w.value(`,"before":`, valueOf(w.Before))
		w.value(`,"after":`, valueOf(w.After))
		if w.Update == nil {
			w.raw(`,"updated":null,"removed":null}`)
			return
		}
		w.value(`,"updated":`, w.Update.Lookup("updatedFields"))
		w.value(`,"removed":`, w.Update.Lookup("removedFields"))
		if truncated := w.Update.Lookup("truncatedArrays"); !isEmpty(truncated) {
			w.value(`,"truncated":`, truncated)
		}
		w.raw("}")
	})
	return r
}

func (w *writer) outbox() Record {
	payload := w.After.Lookup("payload")
	if payload.IsZero() {
		w.err = errors.New(`the field "payload" is missing: store the message there, and keep it if there is an include`)
	}
	r := Record{Headers: []Header{{"id", mapping.Spell(w.id)}}}
	r.Value = w.part(func() {
		if text, ok := payload.StringValueOK(); ok {
			w.raw(text)
		} else {
			w.value("", payload)
		}
	})
	return r
}

// embedded appends a field whose value is Extended JSON inside a string, or null.
func (w *writer) embedded(name string, v bson.RawValue, style javaStyle) {
	if w.raw(name); v.IsZero() {
		w.raw("null")
		return
	}
	w.bytes = mapping.AppendString(w.bytes, style.append(make([]byte, 0, 2*len(v.Value)), v))
}

var debeziumOperations = map[Operation]string{Snapshot: "r", Insert: "c", Update: "u", Replace: "u", Delete: "d"}

func (w *writer) debezium() (r Record) {
	r.Key = w.part(func() {
		w.embedded(`{"id":`, w.id, javaStyle{comma: ","})
		w.raw("}")
	})
	times := func(at time.Time) {
		w.bytes = fmt.Appendf(w.bytes, `,"ts_ms":%d,"ts_us":%d,"ts_ns":%d`, at.UnixMilli(), at.UnixMicro(), at.UnixNano())
	}
	orNull := func(name string, list bson.RawValue) {
		if isEmpty(list) {
			list = bson.RawValue{}
		}
		w.value(name, list)
	}
	r.Value = w.part(func() {
		w.embedded(`{"before":`, valueOf(w.Before), javaStyle{comma: ",", strict: true})
		w.embedded(`,"after":`, valueOf(w.After), javaStyle{comma: ",", strict: true})
		if w.raw(`,"updateDescription":`); w.Update == nil {
			w.raw("null")
		} else {
			orNull(`{"removedFields":`, w.Update.Lookup("removedFields"))
			w.embedded(`,"updatedFields":`, w.Update.Lookup("updatedFields"), javaStyle{comma: ", "})
			w.truncatedArrays()
		}
		prefix, _, _ := strings.Cut(w.topic, ".")
		w.text(`,"source":{"version":"driftless","connector":"mongodb","name":`, prefix)
		times(w.wallTime())
		w.text(`,"snapshot":`, strconv.FormatBool(w.Operation == Snapshot))
		w.text(`,"db":`, w.Namespace.DB)
		w.text(`,"sequence":null,"collection":`, w.Namespace.Collection)
		w.bytes = fmt.Appendf(w.bytes, `,"ord":%d`, w.Time.I)
		w.embedded(`,"lsid":`, w.Event.Lookup("lsid"), javaStyle{comma: ",", strict: true})
		w.value(`,"txnNumber":`, w.Event.Lookup("txnNumber"))
		if w.raw(`,"wallTime":`); w.Event == nil {
			w.raw("null")
		} else {
			w.bytes = strconv.AppendInt(w.bytes, w.wallTime().UnixMilli(), 10)
		}
		w.text(`},"transaction":null,"op":`, debeziumOperations[w.Operation])
		times(time.Now())
		w.raw("}")
	})
	return r
}

func (w *writer) truncatedArrays() {
	list, _ := w.Update.Lookup("truncatedArrays").ArrayOK()
	all, _ := list.Values() // without a list there is none
	if len(all) == 0 {
		w.raw(`,"truncatedArrays":null}`)
		return
	}
	separator := `,"truncatedArrays":[`
	for _, item := range all {
		w.value(separator+`{"field":`, bson.Raw(item.Value).Lookup("field"))
		w.value(`,"size":`, bson.Raw(item.Value).Lookup("newSize"))
		separator = "},"
	}
	w.raw("}]}")
}

func (w *writer) mongoKafka() (r Record) {
	operation, token := w.Operation, bson.D{{Key: "_data", Value: w.ID}}
	if operation == Snapshot {
		operation, token = Insert, bson.D{{Key: "_id", Value: w.id}, {Key: "copyingData", Value: true}}
	}
	if bits := w.Event.Lookup("_id", "_typeBits"); !bits.IsZero() {
		token = append(token, bson.E{Key: "_typeBits", Value: bits})
	}
	event := bson.D{{Key: "_id", Value: token}, {Key: "operationType", Value: operation}}
	add := func(name string, v bson.RawValue) {
		if !v.IsZero() {
			event = append(event, bson.E{Key: name, Value: v})
		}
	}
	add("clusterTime", w.Event.Lookup("clusterTime"))
	if add("wallTime", w.Event.Lookup("wallTime")); operation != Update {
		add("fullDocument", valueOf(w.After))
	}
	event = append(event, bson.E{Key: "ns", Value: bson.D{
		{Key: "db", Value: w.Namespace.DB}, {Key: "coll", Value: w.Namespace.Collection},
	}})
	if add("documentKey", valueOf(w.Key)); w.Update != nil {
		var description bson.D
		for _, name := range []string{"updatedFields", "removedFields", "truncatedArrays"} {
			description = append(description, bson.E{Key: name, Value: w.Update.Lookup(name)})
		}
		event = append(event, bson.E{Key: "updateDescription", Value: description})
	}
	add("txnNumber", w.Event.Lookup("txnNumber"))
	add("lsid", w.Event.Lookup("lsid"))
	whole, err := bson.Marshal(event)
	style := javaStyle{comma: ", ", strict: true}
	w.err = err
	r.Key = w.part(func() { w.bytes = style.append(w.bytes, valueOf(w.Key)) })
	r.Value = w.part(func() { w.bytes = style.append(w.bytes, valueOf(whole)) })
	return r
}
