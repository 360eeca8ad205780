package sinks

import "go.mongodb.org/mongo-driver/v2/bson"

// Version orders the writes to one location. It is MongoDB cluster time, never a host clock:
// seconds<<31 | increment<<1 | 1 for an upsert, which fits until the year 2106. The low bit lets a document that takes
// a location beat one that leaves it at the same time. Equal versions carry equal content.
type Version int64

// UpsertAt is the version of a document as it stood at t.
func UpsertAt(t bson.Timestamp) Version { return DeleteAt(t) | 1 }

// DeleteAt is the version of a location that was left at t.
func DeleteAt(t bson.Timestamp) Version { return Version(t.T)<<31 | Version(t.I)<<1 }

// IsDelete reports whether a write of this version empties its location.
func (v Version) IsDelete() bool { return v&1 == 0 }

// AsDelete is the version of a delete at the same time.
func (v Version) AsDelete() Version { return v &^ 1 }
