// Package events turns a change of a document into the records that a consumer reads. It does no I/O.
package events

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

// Definition says what one entry publishes to one sink. Unlike a mapping's, it is not stored: a change of it takes
// effect from the next record.
type Definition struct {
	// Name is unique among a deployment's mappings and entries.
	Name string
	// Collections, Except, Include and Exclude are as in a mapping.
	Collections, Except, Include, Exclude []string
	// Operations is empty for all four.
	Operations []Operation
	Format     Format
	// Snapshot begins with one event for each document that exists.
	Snapshot bool
	// Topic is the template of a Kafka topic or a Redis stream. It and Key replace what the format has, if they are set.
	Topic, Key string
	// MaxLen, if set, is how many records a Redis stream keeps.
	MaxLen int64
}

// Operation is what a change did.
type Operation string

// The operations. Snapshot stands for a document that existed at the start.
const (
	Insert   Operation = "insert"
	Update   Operation = "update"
	Replace  Operation = "replace"
	Delete   Operation = "delete"
	Snapshot Operation = "snapshot"
)

// Format is the layout of a record.
type Format string

// The formats. docs/events.md describes them.
const (
	JSON       Format = "json"
	Debezium   Format = "debezium"
	MongoKafka Format = "mongo-kafka"
	Outbox     Format = "outbox"
)

// Change is what happened to one document.
type Change struct {
	// ID is unique, and the same whenever the change is read.
	ID        string
	Operation Operation
	Namespace mapping.Namespace
	Time      bson.Timestamp
	// Key is the event's documentKey, and Update its updateDescription. Each is nil where MongoDB has none.
	Key, Before, After, Update bson.Raw
	// Event is the whole change event, or nil in a snapshot.
	Event bson.Raw
}

// Record is one message. A nil Value is a tombstone.
type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
}

// Header is a part of a Record.
type Header struct{ Name, Value string }

// Entry is a compiled Definition.
type Entry struct {
	Definition
	// Source has its collections, and what it keeps of a document.
	Source     *mapping.Mapping
	topic, key mapping.Template
}

// Compile checks a definition. The error is a *multierror.Error that holds every *mapping.Problem.
func Compile(d Definition) (*Entry, error) {
	var problems *multierror.Error
	refuse := func(field, message string) {
		problems = multierror.Append(problems, &mapping.Problem{Field: field, Message: message})
	}
	source, err := mapping.Compile(mapping.Definition{
		Name: d.Name, Collections: d.Collections, Except: d.Except, Include: d.Include, Exclude: d.Exclude,
		Key: "{{_id}}", UniqueIDs: true, Format: mapping.FormatJSON,
	})
	problems = multierror.Append(problems, err)
	if d.Format = cmp.Or(d.Format, JSON); d.Format == Outbox {
		if slices.ContainsFunc(d.Operations, func(o Operation) bool { return o != Insert }) {
			refuse("operations", "an outbox publishes only inserts: remove this")
		}
		d.Operations = []Operation{Insert}
		d.Topic, d.Key = cmp.Or(d.Topic, "outbox.event.{{aggregatetype}}"), cmp.Or(d.Key, "{{aggregateid}}")
	} else if formats[d.Format] == nil {
		refuse("format", "must be json, debezium, mongo-kafka or outbox")
	}
	for field, paths := range map[string][]string{"include": d.Include, "exclude": d.Exclude} {
		if slices.ContainsFunc(paths, func(p string) bool {
			return strings.HasPrefix(p, "_id.") || p == "_id" && field == "exclude"
		}) {
			refuse(field, "cannot leave out the _id or a part of it, since that is the key of an event")
		}
	}
	e := &Entry{Definition: d, Source: source}
	if e.topic, err = mapping.ParseTemplate(d.Topic); err != nil {
		refuse("topic", err.Error())
	} else if d.Topic == "" {
		refuse("topic", `needs a name for the records to go to, such as "shop.{{$collection}}"`)
	}
	if e.key, err = mapping.ParseTemplate(d.Key); err != nil {
		refuse("key", err.Error())
	}
	if err := problems.ErrorOrNil(); err != nil {
		return nil, err
	}
	return e, nil
}

// Takes reports whether the entry publishes an operation.
func (e *Entry) Takes(o Operation) bool {
	return len(e.Operations) == 0 || slices.Contains(e.Operations, o)
}

// UsesImages reports whether its records depend on MongoDB's pre- and post-images.
func (e *Entry) UsesImages() bool {
	outsideID := func(field string) bool { return !strings.HasPrefix(field+".", "_id.") }
	return slices.ContainsFunc([]Operation{Update, Replace, Delete}, e.Takes) &&
		(e.Format != MongoKafka || slices.ContainsFunc(append(e.topic.Fields(), e.key.Fields()...), outsideID))
}

// AppendRecords appends those of a change, which all have one topic. Their bytes are appended to the buffer, and point
// into it. An error is the reason of a dead letter.
func (e *Entry) AppendRecords(dst []Record, buffer *[]byte, c Change) (_ []Record, err error) {
	// Templates read a document whole, as in a mapping.
	doc := c.Key
	for _, image := range []bson.Raw{c.Before, c.After} {
		if image != nil {
			doc = image
		}
	}
	w := writer{bytes: *buffer, Change: c, id: c.Key.Lookup("_id")}
	var r Record
	topic := w.part(func() { w.bytes, err = e.topic.Append(w.bytes, c.Namespace, doc) })
	if w.topic = string(topic); err != nil {
		return dst, fmt.Errorf("%s: %w", e.Topic, err)
	}
	for _, part := range []*bson.Raw{&w.Key, &w.Before, &w.After} {
		if *part, err = e.Source.Select(*part); err != nil {
			return dst, err
		}
	}
	if w.Update, err = e.Source.SelectUpdate(c.Update); err != nil {
		return dst, err
	}
	if r = formats[e.Format](&w); e.Key != "" {
		if r.Key = w.part(func() { w.bytes, err = e.key.Append(w.bytes, c.Namespace, doc) }); err != nil {
			return dst, fmt.Errorf("key %s: %w", e.Key, err)
		}
	}
	if r.Topic, *buffer = w.topic, w.bytes; w.err != nil {
		return dst, w.err
	}
	if dst = append(dst, r); e.Format == Debezium && c.Operation == Delete {
		dst = append(dst, Record{Topic: r.Topic, Key: r.Key})
	}
	return dst, nil
}
