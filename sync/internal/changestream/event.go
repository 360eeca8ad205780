package changestream

import (
	"encoding/binary"
	"encoding/hex"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// Kind is what an event does.
type Kind uint8

// The kinds of event.
const (
	Unknown Kind = iota
	Inserted
	Updated
	Replaced
	Deleted
	// Dropped and Renamed end a collection. Resharding gives it a new UUID, and so counts as a rename onto itself.
	Dropped
	Renamed
	// Altered is a collection that was created or had its options changed.
	Altered
	// Irrelevant is known to change no document.
	Irrelevant
)

var eventKinds = map[string]Kind{
	"insert": Inserted, "update": Updated, "replace": Replaced, "delete": Deleted,
	"drop": Dropped, "rename": Renamed, "reshardCollection": Renamed,
	"create": Altered, "modify": Altered,
	"invalidate": Irrelevant, "dropDatabase": Irrelevant, "createIndexes": Irrelevant, "dropIndexes": Irrelevant,
	"shardCollection": Irrelevant, "refineCollectionShardKey": Irrelevant,
}

// Event is a change event. Its documents point into the raw event, and are nil where that has none.
type Event struct {
	Kind          Kind
	Time          bson.Timestamp
	Namespace, To mapping.Namespace
	UUID          snapshot.UUID

	Raw, Key, Before, After, Update bson.Raw
	// InTransaction means that the images are not the whole truth: the transaction's events share one time, and a move
	// between shards can arrive as an insert and then a delete.
	InTransaction bool
	// OtherPartition means that the document belongs to another partition than the stream's.
	OtherPartition bool
	// Replaced is the collection that a rename dropped, because it had the new name.
	Replaced snapshot.UUID

	token bson.Raw
	// split is set in each part of an event of over 16 MB, and in the whole.
	split bool
}

// ChangesDocument tells the events of documents from those of collections.
func (e *Event) ChangesDocument() bool { return e.Kind >= Inserted && e.Kind <= Deleted }

// Image returns the post-image, or else the pre-image, or nil.
func (e *Event) Image() bson.Raw {
	if e.After != nil {
		return e.After
	}
	return e.Before
}

// Token returns the text of the event's resume token, which sorts as the events do. An event is split only while its
// images last, so the number of its first part is left out.
func (e *Event) Token() string {
	token, _ := e.token.Lookup("_data").StringValueOK()
	if whole, isFirstPart := strings.CutSuffix(token, "2904"); isFirstPart && e.split {
		return whole + "04"
	}
	return token
}

// otherPartitionField is added to events by the stream of a partition.
const otherPartitionField = "driftlessElsewhere"

// parseEvent takes the fields that it knows, if they have the type that it expects, and passes over the rest.
// previous is the namespace of the last event, whose strings it reuses.
func parseEvent(raw bson.Raw, previous mapping.Namespace) Event {
	e := Event{Raw: raw}
	eachElement(raw, func(name []byte, value bson.RawValue) {
		document, _ := value.DocumentOK()
		switch string(name) {
		case "_id":
			if e.token == nil { // each part of a split event has its own
				e.token = document
			}
		case "splitEvent":
			e.split = true
		case "operationType":
			e.Kind = eventKinds[string(stringBytes(value))]
		case "clusterTime":
			e.Time.T, e.Time.I, _ = value.TimestampOK()
		case "ns":
			e.Namespace = parseNamespace(document, previous)
		case "to":
			e.To = parseNamespace(document, previous)
		case "collectionUUID":
			_, data, _ := value.BinaryOK()
			copy(e.UUID[:], data)
		case "documentKey":
			e.Key = document
		case "fullDocumentBeforeChange":
			e.Before = document
		case "fullDocument":
			e.After = document
		case "updateDescription":
			e.Update = document
		case "operationDescription":
			_, data, _ := document.Lookup("dropTarget").BinaryOK()
			copy(e.Replaced[:], data)
		case "txnNumber":
			e.InTransaction = true
		case otherPartitionField:
			e.OtherPartition, _ = value.BooleanOK()
		}
	})
	if e.Time.IsZero() {
		e.Time = tokenTime(e.token)
	}
	if e.Kind == Renamed && e.To == (mapping.Namespace{}) {
		e.To = e.Namespace
	}
	if e.Key == nil {
		e.Key = e.Image()
	}
	return e
}

func parseNamespace(document bson.Raw, previous mapping.Namespace) (ns mapping.Namespace) {
	reuse := func(text []byte, known string) string {
		if string(text) == known {
			return known
		}
		return string(text)
	}
	eachElement(document, func(name []byte, value bson.RawValue) {
		switch string(name) {
		case "db":
			ns.DB = reuse(stringBytes(value), previous.DB)
		case "coll":
			ns.Collection = reuse(stringBytes(value), previous.Collection)
		}
	})
	return ns
}

// eachElement walks a document without allocating, and stops at anything malformed.
func eachElement(document bson.Raw, visit func(name []byte, value bson.RawValue)) {
	if len(document) < 5 {
		return
	}
	for rest := []byte(document[4 : len(document)-1]); len(rest) > 0; {
		element, after, ok := bsoncore.ReadElement(rest)
		if !ok {
			return
		}
		name := element.KeyBytes()
		visit(name, bson.RawValue{Type: bson.Type(element[0]), Value: element[len(name)+2:]})
		rest = after
	}
}

func stringBytes(value bson.RawValue) []byte {
	if value.Type != bson.TypeString || len(value.Value) < 5 {
		return nil
	}
	return value.Value[4 : len(value.Value)-1]
}

// tokenTime reads the time at the start of a resume token: the byte 0x82, then seconds and increment, all in hex.
func tokenTime(token bson.Raw) bson.Timestamp {
	var head [9]byte
	data := stringBytes(token.Lookup("_data"))
	if len(data) < 2*len(head) {
		return bson.Timestamp{}
	}
	if _, err := hex.Decode(head[:], data[:2*len(head)]); err != nil || head[0] != 0x82 {
		return bson.Timestamp{}
	}
	return bson.Timestamp{T: binary.BigEndian.Uint32(head[1:]), I: binary.BigEndian.Uint32(head[5:])}
}

// fragments joins the parts into which the server splits an event of over 16 MB.
type fragments struct {
	elements []byte
}

// add takes a part, and returns the whole event, or nil while more are to come.
func (f *fragments) add(raw bson.Raw) (whole bson.Raw) {
	part, _ := raw.Lookup("splitEvent").DocumentOK()
	number, _ := part.Lookup("fragment").AsInt64OK()
	of, _ := part.Lookup("of").AsInt64OK()
	if number == 1 {
		f.elements = nil
	}
	f.elements = append(f.elements, raw[4:len(raw)-1]...)
	if number < of {
		return nil
	}
	whole, f.elements = bsoncore.BuildDocument(nil, f.elements), nil
	return whole
}

func (f *fragments) incomplete() bool { return f.elements != nil }
