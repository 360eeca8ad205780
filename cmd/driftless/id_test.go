package main

import (
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestAnIDIsReadInEveryWayThatAPersonMayMean(t *testing.T) {
	for text, others := range map[string][]bson.Type{
		"lamp":                                 nil,
		"null":                                 nil,
		`1, "more": 2`:                         nil,
		"7":                                    {bson.TypeInt32},
		"65a1f0c2e4b0a1b2c3d4e5f6":             {bson.TypeObjectID},
		"73ffd264-44b3-4c69-90e8-e7d1dfc035d4": {bson.TypeBinary},
		"2024-01-02T03:04:05.000Z":             {bson.TypeDateTime},
		`{"shop": 1, "number": 7}`:             {bson.TypeEmbeddedDocument},
	} {
		readings := readingsOfID(text)
		var types []bson.Type
		for _, reading := range readings[1:] {
			types = append(types, reading.Type)
		}
		if readings[0].StringValue() != text || !slices.Equal(types, others) {
			t.Errorf("%s is read as %v", text, readings)
		}
	}
}
