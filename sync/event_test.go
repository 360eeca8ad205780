package sync

import (
	"bytes"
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

const updateEvent = `{
	"_id": {"_data": "82000000070000000329"}, "operationType": "update", "clusterTime": {"$timestamp": {"t": 7, "i": 3}},
	"wallTime": {"$date": "2024-01-01T00:00:00Z"}, "ns": {"db": "shop", "coll": "items"}, "documentKey": {"_id": 1},
	"fullDocument": {"_id": 1, "n": 2}, "fullDocumentBeforeChange": null, "fromTheFuture": [1, {"ns": 2}]}`

func TestEventWithExtraAndNullFieldsIsRead(t *testing.T) {
	e := parseEvent(fromJSON(t, updateEvent), mapping.Namespace{})
	if e.kind != updated || e.ns != modelNamespace || e.time != (bson.Timestamp{T: 7, I: 3}) || e.inTransaction {
		t.Errorf("read %+v", e)
	}
	if e.before != nil || !bytes.Equal(e.after, fromJSON(t, `{"_id": 1, "n": 2}`)) {
		t.Errorf("before is %v and after is %v", e.before, e.after)
	}
}

func TestUnknownOperationTypeChangesNoDocument(t *testing.T) {
	for _, text := range []string{
		`{"operationType": "teleport", "ns": {"db": "shop", "coll": "items"}, "documentKey": {"_id": 1}}`,
		`{"operationType": 7, "ns": "shop.items", "documentKey": 1, "clusterTime": "soon", "collectionUUID": 3}`,
		`{}`,
	} {
		if e := parseEvent(fromJSON(t, text), mapping.Namespace{}); e.kind != unknown || e.changesDocument() {
			t.Errorf("%s has kind %d", text, e.kind)
		}
	}
}

func TestAbsentTimeAndKeyAreTakenFromTokenAndImage(t *testing.T) {
	e := parseEvent(fromJSON(t, `{"_id": {"_data": "82000000070000000329"}, "operationType": "insert", "fullDocument": {"_id": 5}}`),
		mapping.Namespace{})
	if e.time != (bson.Timestamp{T: 7, I: 3}) || e.key.Lookup("_id").Int32() != 5 {
		t.Errorf("the time is %v and the key %v", e.time, e.key)
	}
}

func TestFragmentsAreJoinedIntoOneEvent(t *testing.T) {
	var parts fragments
	first := fromJSON(t, `{"splitEvent": {"fragment": 1, "of": 2}, "operationType": "update", "fullDocument": {"_id": 1, "n": 2}}`)
	if whole, split := parts.add(first); whole != nil || !split || !parts.incomplete() {
		t.Fatalf("the first of two fragments gave %v", whole)
	}
	whole, _ := parts.add(fromJSON(t, `{"splitEvent": {"fragment": 2, "of": 2}, "fullDocumentBeforeChange": {"_id": 1, "n": 1}}`))
	e := parseEvent(whole, mapping.Namespace{})
	if parts.incomplete() || e.kind != updated || e.after.Lookup("n").Int32() != 2 || e.before.Lookup("n").Int32() != 1 {
		t.Errorf("joined %v", whole)
	}
}

func TestEventThatDoesNotTellEnoughIsAGapAndNeverADelete(t *testing.T) {
	const touchesN, touchesSKU = `{"updatedFields": {"n": 1}, "removedFields": []}`, `{"updatedFields": {"sku": "b"}, "removedFields": []}`
	byID, bySKU := mapping.Definition{Key: "{{_id}}"}, mapping.Definition{Key: "{{sku}}"}
	filtered := mapping.Definition{Key: "{{sku}}", Filter: fromJSON(t, `{"n": 0}`)}
	for name, c := range map[string]struct {
		definition mapping.Definition
		event      string
		gap        bool
	}{
		"no image, by id":          {byID, `"operationType": "update", "documentKey": {"_id": 1}`, false},
		"no image, sku untouched":  {bySKU, `"operationType": "update", "documentKey": {"_id": 1}, "updateDescription": ` + touchesN, false},
		"no image, sku changed":    {bySKU, `"operationType": "update", "documentKey": {"_id": 1}, "updateDescription": ` + touchesSKU, true},
		"no image, no description": {bySKU, `"operationType": "update", "documentKey": {"_id": 1}`, true},
		"no image, may be leaving": {filtered, `"operationType": "update", "documentKey": {"_id": 1}, "updateDescription": ` + touchesN, true},
		"no image of a delete":     {bySKU, `"operationType": "delete", "documentKey": {"_id": 1}`, true},
		"no key":                   {byID, `"operationType": "delete"`, true},
	} {
		changes, e := newChanges(compiled(t, c.definition)), parseEvent(fromJSON(t, "{"+c.event+"}"), mapping.Namespace{})
		if gap := changes.addSource(&e); (gap != nil) != c.gap {
			t.Errorf("%s: the gap is %v", name, gap)
		}
		if e.kind == updated && !changes.documents[0].mustRead {
			t.Errorf("%s: the document is not read", name)
		}
	}
}

func TestParsingAnEventAllocatesNothing(t *testing.T) {
	raw := fromJSON(t, updateEvent)
	if allocations := testing.AllocsPerRun(100, func() { parseEvent(raw, modelNamespace) }); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkParseEvent(b *testing.B) {
	raw := fromJSON(b, updateEvent)
	for b.Loop() {
		parseEvent(raw, modelNamespace)
	}
}

func FuzzParseEvent(f *testing.F) {
	f.Add([]byte(fromJSON(f, updateEvent)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if bson.Raw(data).Validate() != nil {
			t.Skip("the driver hands over only whole documents")
		}
		if e := parseEvent(data, mapping.Namespace{}); len(e.after)+len(e.before) > len(data) {
			t.Errorf("the images are larger than the event")
		}
	})
}
