// Package clustertime does arithmetic on MongoDB's timestamps. It touches nothing.
package clustertime

import (
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Later returns the later of two times.
func Later(a, b bson.Timestamp) bson.Timestamp {
	if a.After(b) {
		return a
	}
	return b
}

// JustBefore returns the last time before t, or zero for zero.
func JustBefore(t bson.Timestamp) bson.Timestamp {
	switch {
	case t.I > 0:
		return bson.Timestamp{T: t.T, I: t.I - 1}
	case t.T > 0:
		return bson.Timestamp{T: t.T - 1, I: math.MaxInt32}
	}
	return t
}
