package sync

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

type eventKind uint8

const (
	unknown eventKind = iota
	inserted
	updated
	replaced
	deleted
	// dropped and renamed end a collection. Resharding gives it a new UUID, and so counts as a rename onto itself.
	dropped
	renamed
	// altered is a collection that was created or had its options changed.
	altered
	// irrelevant is known to change no document.
	irrelevant
)

var eventKinds = map[string]eventKind{
	"insert": inserted, "update": updated, "replace": replaced, "delete": deleted,
	"drop": dropped, "rename": renamed, "reshardCollection": renamed,
	"create": altered, "modify": altered,
	"invalidate": irrelevant, "dropDatabase": irrelevant, "createIndexes": irrelevant, "dropIndexes": irrelevant,
	"shardCollection": irrelevant, "refineCollectionShardKey": irrelevant,
}

// event is a change event. Its documents point into the raw event, and are nil where that has none.
type event struct {
	kind   eventKind
	time   bson.Timestamp
	ns, to mapping.Namespace
	uuid   snapshot.UUID

	key, before, after, update bson.Raw
	// inTransaction means that the images are not the whole truth: the transaction's events share one time, and a move
	// between shards can arrive as an insert and then a delete.
	inTransaction bool
	// elsewhere means that the document belongs to another partition.
	elsewhere bool
}

func (e *event) changesDocument() bool { return e.kind >= inserted && e.kind <= deleted }

// elsewhereField is added to events by the stream of a partition.
const elsewhereField = "driftlessElsewhere"

// parseEvent takes the fields that it knows, if they have the type that it expects, and passes over the rest.
// previous is the namespace of the last event, whose strings it reuses.
func parseEvent(raw bson.Raw, previous mapping.Namespace) event {
	var e event
	var token bson.Raw
	eachElement(raw, func(name []byte, value bson.RawValue) {
		document, _ := value.DocumentOK()
		switch string(name) {
		case "_id":
			token = document
		case "operationType":
			e.kind = eventKinds[string(stringBytes(value))]
		case "clusterTime":
			e.time.T, e.time.I, _ = value.TimestampOK()
		case "ns":
			e.ns = parseNamespace(document, previous)
		case "to":
			e.to = parseNamespace(document, previous)
		case "collectionUUID":
			_, data, _ := value.BinaryOK()
			copy(e.uuid[:], data)
		case "documentKey":
			e.key = document
		case "fullDocumentBeforeChange":
			e.before = document
		case "fullDocument":
			e.after = document
		case "updateDescription":
			e.update = document
		case "txnNumber":
			e.inTransaction = true
		case elsewhereField:
			e.elsewhere, _ = value.BooleanOK()
		}
	})
	if e.time.IsZero() {
		e.time = tokenTime(token)
	}
	if e.kind == renamed && e.to == (mapping.Namespace{}) {
		e.to = e.ns
	}
	if e.key == nil {
		e.key = firstDocument(e.after, e.before)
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

func firstDocument(documents ...bson.Raw) bson.Raw {
	for _, document := range documents {
		if document != nil {
			return document
		}
	}
	return nil
}

// fragments joins the parts into which the server splits an event of over 16 MB.
type fragments struct {
	elements []byte
}

// add returns the whole event, or nil while parts of it are still to come. split reports whether raw was a part.
func (f *fragments) add(raw bson.Raw) (whole bson.Raw, split bool) {
	part, split := raw.Lookup("splitEvent").DocumentOK()
	if !split {
		return raw, false
	}
	number, _ := part.Lookup("fragment").AsInt64OK()
	of, _ := part.Lookup("of").AsInt64OK()
	if number == 1 {
		f.elements = nil
	}
	f.elements = append(f.elements, raw[4:len(raw)-1]...)
	if number < of {
		return nil, true
	}
	whole, f.elements = bsoncore.BuildDocument(nil, f.elements), nil
	return whole, true
}

func (f *fragments) incomplete() bool { return f.elements != nil }
