package changestream

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// Scope is what a change stream must deliver. It may deliver more, since the tail matches each event exactly.
type Scope struct {
	databases, collections names
	// whole holds the collections of which this partition needs the events of all documents, and not only its share.
	whole     names
	partition snapshot.Partition
	// only is set if the stream is on that one collection.
	only string

	PreImages, PostImages, UpdateDescriptions bool
	// Poll, if set, replaces Await. A quiet stream then reports its position sooner, at the price of more requests.
	Poll time.Duration
	// FailOnReconnect refuses a cursor that the driver has opened by itself, on whichever cluster now has the address.
	FailOnReconnect bool
}

// names is a sorted set of names, or all names.
type names struct {
	list []string
	all  bool
}

func (n *names) add(name string) {
	if glob.IsWild(name) {
		*n = names{all: true}
	} else if i, found := slices.BinarySearch(n.list, name); !found && !n.all {
		n.list = slices.Insert(n.list, i, name)
	}
}

// NewScope covers the mappings. While the lane is far behind it asks for no post-images that it can do without: reading
// documents in batches costs the server half as much, and reads each only once however often it changed.
func NewScope(mappings []*mapping.Mapping, partition snapshot.Partition, behind bool) Scope {
	s := Scope{partition: partition}
	for _, m := range mappings {
		needsImages := m.NeedsPreImage()
		for _, pattern := range m.Patterns() {
			s.databases.add(pattern.DB)
			s.collections.add(pattern.Collection)
			if !m.Exclusive() {
				s.whole.add(pattern.Collection)
			}
		}
		for _, join := range m.Joins() {
			s.collections.add(join.From)
			s.whole.add(join.From)
			needsImages = needsImages || join.NeedsImages()
		}
		s.PreImages = s.PreImages || needsImages
		// A copy that is kept after a drop should have the last updates, and by then they cannot be read.
		wantsImages := !behind || m.Definition().KeepOnDrop
		s.PostImages = s.PostImages || needsImages || wantsImages && !m.NeedsRead()
		s.UpdateDescriptions = s.UpdateDescriptions || needsImages || m.LeavesFieldsOut()
	}
	return s
}

// Narrow watches the collection itself if there is only one, which spares the server a filter that costs a fifth of its
// time. Such a stream ends with each drop or rename, and is opened again.
func (s *Scope) Narrow() {
	if s.database() != "" && len(s.collections.list) == 1 {
		s.only = s.collections.list[0]
	}
}

// Empty reports whether there is nothing to watch.
func (s Scope) Empty() bool { return !s.databases.all && len(s.databases.list) == 0 }

// database is the one database to watch, or "" for the whole cluster.
func (s Scope) database() string {
	if len(s.databases.list) == 1 {
		return s.databases.list[0]
	}
	return ""
}

// name differs between streams that may not contain each other's resume tokens.
func (s Scope) name() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %v", s.database(), s.filter()))
	return hex.EncodeToString(sum[:8])
}

// filter uses flat lists of names. A list of whole ns documents or a regex makes the server's scan ten times slower.
func (s Scope) filter() []bson.D {
	var named bson.D
	if s.database() == "" && !s.databases.all {
		// Atlas's Free and Flex tiers refuse $in here.
		var databases bson.A
		for _, name := range s.databases.list {
			databases = append(databases, bson.D{{Key: "ns.db", Value: name}})
		}
		named = append(named, bson.E{Key: "$or", Value: databases})
	}
	if !s.collections.all && s.only == "" {
		named = append(named, in("ns.coll", s.collections.list))
	}
	var stages []bson.D
	if len(named) > 0 {
		// A rename onto one of our collections bears the other collection's name.
		unnamed := bson.D{in("operationType", []string{"rename", "dropDatabase", "invalidate"})}
		stages = append(stages, matchAny(named, unnamed))
	}
	if s.partition.Count > 1 && !s.whole.all {
		stages = append(stages, matchAny(
			bson.D{{Key: "documentKey", Value: bson.D{{Key: "$exists", Value: false}}}},
			bson.D{in("ns.coll", s.whole.list)},
			bson.D{{Key: "$expr", Value: s.partition.Holds("$documentKey._id")}}))
	}
	return stages
}

func (s Scope) pipeline() []bson.D {
	stages := s.filter()
	if s.partition.Count > 1 && (s.whole.all || len(s.whole.list) > 0) {
		other := bson.D{{Key: "$not", Value: bson.A{s.partition.Holds("$documentKey._id")}}}
		stages = append(stages, bson.D{{Key: "$set", Value: bson.D{{Key: otherPartitionField, Value: other}}}})
	}
	if !s.UpdateDescriptions {
		stages = append(stages, bson.D{{Key: "$unset", Value: "updateDescription"}})
	}
	return append(stages, bson.D{{Key: "$changeStreamSplitLargeEvent", Value: bson.D{}}})
}

func in(field string, values []string) bson.E {
	return bson.E{Key: field, Value: bson.D{{Key: "$in", Value: append([]string{}, values...)}}}
}

func matchAny(conditions ...bson.D) bson.D {
	return bson.D{{Key: "$match", Value: bson.D{{Key: "$or", Value: conditions}}}}
}
