package state

import (
	"bytes"
	"reflect"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// changes is the argument of a $set. A catalog and a checkpoint have an entry for each mapping, and are written for
// each, so writing them whole would cost the square of their number.
type changes map[string]any

// setItems adds the items of a list that differ from the stored ones, or the whole list if it has become shorter.
func setItems[T any](set changes, path string, stored, wanted []T) {
	if len(wanted) < len(stored) || len(stored) == 0 && len(wanted) > 0 {
		set[path] = wanted
		return
	}
	for i := range wanted {
		if i >= len(stored) ||
			!reflect.DeepEqual(&stored[i], &wanted[i]) && !bytes.Equal(encode(stored[i]), encode(wanted[i])) {
			set[path+"."+strconv.Itoa(i)] = wanted[i]
		}
	}
}

// setFields adds the fields of a struct that differ from the stored ones. None of them may be omitempty.
func setFields[T any](set changes, prefix string, stored, wanted T) {
	before := encode(stored)
	fields, _ := encode(wanted).Elements()
	for _, field := range fields {
		if !field.Value().Equal(before.Lookup(field.Key())) {
			set[prefix+field.Key()] = field.Value()
		}
	}
}

// encode is for the types of this package, all of which BSON can hold.
func encode[T any](value T) bson.Raw {
	raw, err := bson.Marshal(value)
	if err != nil {
		panic(err)
	}
	return raw
}
