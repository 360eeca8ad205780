package main

import (
	"encoding/hex"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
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
