package changestream

import (
	"bytes"
	"encoding/binary"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

func fromJSON(tb testing.TB, text string) bson.Raw {
	tb.Helper()
	var raw bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(text), false, &raw); err != nil {
		tb.Fatal(err)
	}
	return raw
}

func compiled(tb testing.TB, definition mapping.Definition) *mapping.Mapping {
	tb.Helper()
	definition.Name, definition.Format = "items", mapping.FormatJSON
	if definition.Collections == nil {
		definition.Collections = []string{"shop.items"}
	}
	m, err := mapping.Compile(definition)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

var items = mapping.Namespace{DB: "shop", Collection: "items"}

const updateEvent = `{
	"_id": {"_data": "82000000070000000329"}, "operationType": "update", "clusterTime": {"$timestamp": {"t": 7, "i": 3}},
	"wallTime": {"$date": "2024-01-01T00:00:00Z"}, "ns": {"db": "shop", "coll": "items"}, "documentKey": {"_id": 1},
	"fullDocument": {"_id": 1, "n": 2}, "fullDocumentBeforeChange": null, "fromTheFuture": [1, {"ns": 2}]}`

func TestEventWithExtraAndNullFieldsIsRead(t *testing.T) {
	e := parseEvent(fromJSON(t, updateEvent), mapping.Namespace{})
	if e.Kind != Updated || e.Namespace != items || e.Time != (bson.Timestamp{T: 7, I: 3}) || e.InTransaction {
		t.Errorf("read %+v", e)
	}
	if e.Before != nil || !bytes.Equal(e.After, fromJSON(t, `{"_id": 1, "n": 2}`)) {
		t.Errorf("before is %v and after is %v", e.Before, e.After)
	}
}

func TestUnknownOperationTypeChangesNoDocument(t *testing.T) {
	for _, text := range []string{
		`{"operationType": "teleport", "ns": {"db": "shop", "coll": "items"}, "documentKey": {"_id": 1}}`,
		`{"operationType": 7, "ns": "shop.items", "documentKey": 1, "clusterTime": "soon", "collectionUUID": 3}`,
		`{}`,
	} {
		if e := parseEvent(fromJSON(t, text), mapping.Namespace{}); e.Kind != Unknown || e.ChangesDocument() {
			t.Errorf("%s has kind %d", text, e.Kind)
		}
	}
}

func TestAbsentTimeAndKeyAreTakenFromTokenAndImage(t *testing.T) {
	e := parseEvent(fromJSON(t, `{"_id": {"_data": "82000000070000000329"}, "operationType": "insert", "fullDocument": {"_id": 5}}`),
		mapping.Namespace{})
	if e.Time != (bson.Timestamp{T: 7, I: 3}) || e.Key.Lookup("_id").Int32() != 5 {
		t.Errorf("the time is %v and the key %v", e.Time, e.Key)
	}
}

func TestFragmentsAreJoinedIntoOneEvent(t *testing.T) {
	var parts fragments
	first := fromJSON(t, `{"splitEvent": {"fragment": 1, "of": 2}, "operationType": "update", "fullDocument": {"_id": 1, "n": 2}}`)
	if whole := parts.add(first); whole != nil || !parseEvent(first, items).split || !parts.incomplete() {
		t.Fatalf("the first of two fragments gave %v", whole)
	}
	whole := parts.add(fromJSON(t, `{"splitEvent": {"fragment": 2, "of": 2}, "fullDocumentBeforeChange": {"_id": 1, "n": 1}}`))
	e := parseEvent(whole, mapping.Namespace{})
	if parts.incomplete() || e.Kind != Updated || e.After.Lookup("n").Int32() != 2 || e.Before.Lookup("n").Int32() != 1 {
		t.Errorf("joined %v", whole)
	}
}

func TestParsingAnEventAllocatesNothing(t *testing.T) {
	raw := fromJSON(t, updateEvent)
	if allocations := testing.AllocsPerRun(100, func() { parseEvent(raw, items) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkParseEvent(b *testing.B) {
	raw := fromJSON(b, updateEvent)
	for b.Loop() {
		parseEvent(raw, items)
	}
}

// FuzzParseEvent holds the parser to the driver's own reading of the same bytes.
func FuzzParseEvent(f *testing.F) {
	f.Add([]byte(fromJSON(f, updateEvent)))
	f.Add([]byte(fromJSON(f, `{"fullDocument": 1, "fullDocumentBeforeChange": {"a": 1}, "updateDescription": {}, "ns": {"db": 2, "coll": ""}}`)))
	f.Fuzz(func(t *testing.T, data []byte) {
		elements, err := bson.Raw(data).Elements()
		if err != nil || bson.Raw(data).Validate() != nil || int(binary.LittleEndian.Uint32(data)) != len(data) {
			t.Skip("the driver hands over only whole documents")
		}
		want := map[string]bson.Raw{}
		for _, element := range elements {
			want[element.Key()], _ = element.Value().DocumentOK()
		}
		e := parseEvent(data, mapping.Namespace{})
		for field, got := range map[string]bson.Raw{"fullDocument": e.After, "fullDocumentBeforeChange": e.Before, "updateDescription": e.Update} {
			if !bytes.Equal(got, want[field]) {
				t.Errorf("%s is %x, not %x", field, []byte(got), []byte(want[field]))
			}
		}
	})
}
