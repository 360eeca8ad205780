package verify

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	entriesPerBucket = 20_000
	minBuckets       = 64
	maxBuckets       = 4096
	chunkBytes       = 16 << 10
	// inSink as an entry's Source says that the sink has the location.
	inSink = -1
)

// entry says that a source document renders to a location, or that the sink holds a version there.
type entry struct {
	Location mapping.Location
	Source   int
	ID       bson.RawValue
	Version  sinks.Version
	// Suspect marks a source document from which the sink differed when it was read.
	Suspect bool
}

// locationSet groups any number of entries by index and key. They are spread over buckets by hash and spilled to a
// temporary file, so that only one bucket at a time is in memory.
type locationSet struct {
	seed    maphash.Seed
	buckets []bucket
	// file is created with the first full chunk.
	file *os.File
	size int64
}

type bucket struct {
	spilled []extent
	tail    []byte
}

type extent struct {
	offset int64
	length int
}

func newLocationSet(expected int64) *locationSet {
	count := min(max(expected/entriesPerBucket, minBuckets), maxBuckets)
	return &locationSet{seed: maphash.MakeSeed(), buckets: make([]bucket, count)}
}

func (s *locationSet) add(e entry) error {
	b := &s.buckets[maphash.Comparable(s.seed, e.Location.Unrouted())%uint64(len(s.buckets))]
	for _, text := range []string{e.Location.Index, e.Location.Key, e.Location.Routing, e.Location.Member} {
		b.tail = append(binary.AppendVarint(b.tail, int64(len(text))), text...)
	}
	var suspect int64
	if e.Suspect {
		suspect = 1
	}
	for _, number := range []int64{suspect, int64(e.Source), int64(e.Version), int64(e.ID.Type), int64(len(e.ID.Value))} {
		b.tail = binary.AppendVarint(b.tail, number)
	}
	if b.tail = append(b.tail, e.ID.Value...); len(b.tail) < chunkBytes {
		return nil
	}
	if err := s.spill(b); err != nil {
		return fmt.Errorf("verify needs room for a temporary file; TMPDIR says where: %w", err)
	}
	return nil
}

func (s *locationSet) spill(b *bucket) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "driftless-verify-"); err != nil {
			return err
		}
		// Where an open file can be removed, not even a kill leaves it behind.
		_ = os.Remove(s.file.Name())
	}
	if _, err := s.file.Write(b.tail); err != nil {
		return err
	}
	b.spilled = append(b.spilled, extent{offset: s.size, length: len(b.tail)})
	s.size, b.tail = s.size+int64(len(b.tail)), b.tail[:0]
	return nil
}

// each calls visit with the entries of each index and key, in the order in which they were added.
func (s *locationSet) each(visit func([]entry) error) error {
	groups := map[mapping.Location][]entry{}
	for _, b := range s.buckets {
		clear(groups)
		for _, chunk := range b.spilled {
			data := make([]byte, chunk.length)
			if _, err := s.file.ReadAt(data, chunk.offset); err != nil {
				return fmt.Errorf("reading verify's temporary file: %w", err)
			}
			decodeInto(groups, data)
		}
		decodeInto(groups, b.tail)
		for _, group := range groups {
			if err := visit(group); err != nil {
				return err
			}
		}
	}
	return nil
}

func decodeInto(groups map[mapping.Location][]entry, data []byte) {
	number := func() int64 {
		value, length := binary.Varint(data)
		data = data[length:]
		return value
	}
	text := func() []byte {
		length := number()
		value := data[:length]
		data = data[length:]
		return value
	}
	for len(data) > 0 {
		e := entry{
			Location: mapping.Location{
				Index: string(text()), Key: string(text()), Routing: string(text()), Member: string(text()),
			},
			Suspect: number() == 1, Source: int(number()), Version: sinks.Version(number()),
			ID: bson.RawValue{Type: bson.Type(number()), Value: text()},
		}
		groups[e.Location.Unrouted()] = append(groups[e.Location.Unrouted()], e)
	}
}

func (s *locationSet) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
