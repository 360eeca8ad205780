package main

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// readingsOfID returns every _id that a person may mean by a text.
func readingsOfID(text string) []bson.RawValue {
	readings := []any{text}
	if id, err := bson.ObjectIDFromHex(text); err == nil {
		readings = append(readings, id)
	}
	if data, err := hex.DecodeString(strings.ReplaceAll(text, "-", "")); err == nil && len(data) == 16 {
		readings = append(readings, bson.Binary{Subtype: bson.TypeBinaryUUID, Data: data})
	}
	if date, err := time.Parse(time.RFC3339, text); err == nil {
		readings = append(readings, date)
	}
	var wrapped bson.D
	err := bson.UnmarshalExtJSON([]byte(`{"id": `+text+`}`), false, &wrapped)
	if err == nil && len(wrapped) == 1 && wrapped[0].Value != nil {
		readings = append(readings, wrapped[0].Value)
	}
	var ids []bson.RawValue
	for _, reading := range readings {
		if kind, data, err := bson.MarshalValue(reading); err == nil {
			ids = append(ids, bson.RawValue{Type: kind, Value: data})
		}
	}
	return ids
}

// idsKnownAs returns the _ids of a mapping's documents for which a sink or a report shows the text. It may scan a
// collection, as for a hashed id, so try readingsOfID first.
func idsKnownAs(ctx context.Context, d *wiring.Deployment, name, text string) (ids []bson.RawValue, err error) {
	reader := snapshot.NewReader(d.Clients.Source, nil)
	var definitions []mapping.Definition
	for _, sink := range d.Sinks {
		definitions = append(definitions, d.Config.Definitions(sink.Name)...)
	}
	for _, definition := range definitions {
		if definition.Name != name || len(ids) > 0 {
			continue
		}
		m, err := mapping.Compile(definition)
		if err != nil {
			return nil, err
		}
		listed, err := reader.Collections(ctx, m)
		if err != nil {
			return nil, err
		}
		for _, c := range slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return !c.Source }) {
			selector, is := m.KnownAs(c.Namespace, text)
			search := snapshot.Search{Selector: selector, Fields: m.UniqueFields()}
			err := reader.Search(ctx, snapshot.Query{Namespace: c.Namespace, Mapping: m}, search, func(docs []bson.Raw) error {
				for _, doc := range docs {
					if is(doc) {
						ids = append(ids, doc.Lookup("_id"))
					}
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return ids, nil
}
