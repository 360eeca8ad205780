package mapping

import (
	"encoding/binary"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Identity returns a compact key for an _id. Two ids have the same key exactly when MongoDB, under the simple
// collation, holds them equal: 1, 1.0, long 1 and decimal 1 agree at any depth, and "1" differs. The key is not text.
func Identity(id bson.RawValue) string {
	if !hasValidSize(id) || isContainer(id.Type) && validate(id.Value, 0) != nil {
		return string(append([]byte{0, byte(id.Type)}, id.Value...))
	}
	if isContainer(id.Type) {
		return string(appendIdentity(nil, id.Type, id.Value))
	}
	var buffer [64]byte // stays on the stack only outside the recursion
	return string(appendLeafIdentity(buffer[:0], id.Type, id.Value))
}

// appendIdentity appends an encoding that tells where it ends, so that two values in a row have one reading.
func appendIdentity(dst []byte, kind bson.Type, value []byte) []byte {
	if !isContainer(kind) {
		return appendLeafIdentity(dst, kind, value)
	}
	dst = append(dst, byte(kind))
	for name, v := range members(bson.RawValue{Type: kind, Value: value}) {
		dst = appendIdentity(dst, v.Type, v.Value)
		if kind != bson.TypeArray {
			dst = append(append(dst, name...), 0)
		}
	}
	return append(dst, 0)
}

func appendLeafIdentity(dst []byte, kind bson.Type, value []byte) []byte {
	if kind == bson.TypeSymbol {
		kind = bson.TypeString
	}
	if !isNumber(kind) {
		return append(append(dst, byte(kind)), value...)
	}
	n := numberOf(kind, value)
	dst = append(dst, byte(n.form))
	switch n.form {
	case bson.TypeInt64:
		return binary.AppendVarint(dst, n.integer)
	case bson.TypeDouble:
		return binary.LittleEndian.AppendUint64(dst, math.Float64bits(n.float))
	default:
		return append(append(dst, n.decimal...), 0)
	}
}
