package sinks_test

import (
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/sinks"
)

func TestVersionsFollowClusterTimeAndUpsertsBeatDeletes(t *testing.T) {
	const lastIncrement = 1<<30 - 1
	var ascending []sinks.Version
	for _, seconds := range []uint32{1, 2, math.MaxInt32, math.MaxInt32 + 1, math.MaxUint32} {
		for _, increment := range []uint32{0, 1, 2, lastIncrement} {
			at := bson.Timestamp{T: seconds, I: increment}
			upsert, del := sinks.UpsertAt(at), sinks.DeleteAt(at)
			if upsert.IsDelete() || !del.IsDelete() || upsert.AsDelete() != del || del.AsDelete() != del {
				t.Errorf("at %v the upsert %d and the delete %d are mixed up", at, upsert, del)
			}
			ascending = append(ascending, del, upsert)
		}
	}
	previous := sinks.Version(0)
	for _, version := range ascending {
		if version <= previous {
			t.Errorf("version %d follows %d", version, previous)
		}
		previous = version
	}
}

// Sinks store versions, so their spelling can never change.
func TestVersionLayoutIsFixed(t *testing.T) {
	for at, want := range map[bson.Timestamp]sinks.Version{
		{T: 1, I: 1}:                      2147483651,
		{T: 1700000000, I: 7}:             3650722201600000015,
		{T: math.MaxUint32, I: 1<<30 - 1}: math.MaxInt64,
	} {
		if got := sinks.UpsertAt(at); got != want {
			t.Errorf("UpsertAt(%v) = %d, want %d", at, got, want)
		}
	}
}
