package sync

import (
	"encoding/binary"
	"encoding/hex"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
)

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

func later(a, b bson.Timestamp) bson.Timestamp {
	if a.After(b) {
		return a
	}
	return b
}

func justBefore(t bson.Timestamp) bson.Timestamp {
	switch {
	case t.I > 0:
		return bson.Timestamp{T: t.T, I: t.I - 1}
	case t.T > 0:
		return bson.Timestamp{T: t.T - 1, I: math.MaxInt32}
	}
	return t
}
