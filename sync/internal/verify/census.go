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

// census groups any number of entries by index and key. They are spread over buckets by hash and spilled to a temporary
// file, so that only one bucket at a time is in memory.
type census struct {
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

func newCensus(expected int64) *census {
	count := min(max(expected/entriesPerBucket, minBuckets), maxBuckets)
	return &census{seed: maphash.MakeSeed(), buckets: make([]bucket, count)}
}

func (c *census) add(e entry) error {
	b := &c.buckets[maphash.Comparable(c.seed, e.Location.Unrouted())%uint64(len(c.buckets))]
	for _, text := range []string{e.Location.Index, e.Location.Key, e.Location.Routing} {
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
	if err := c.spill(b); err != nil {
		return fmt.Errorf("verify needs room for a temporary file; TMPDIR says where: %w", err)
	}
	return nil
}

func (c *census) spill(b *bucket) (err error) {
	if c.file == nil {
		if c.file, err = os.CreateTemp("", "driftless-verify-"); err != nil {
			return err
		}
		// Where an open file can be removed, not even a kill leaves it behind.
		_ = os.Remove(c.file.Name())
	}
	if _, err := c.file.Write(b.tail); err != nil {
		return err
	}
	b.spilled = append(b.spilled, extent{offset: c.size, length: len(b.tail)})
	c.size, b.tail = c.size+int64(len(b.tail)), b.tail[:0]
	return nil
}

// each calls visit with the entries of each index and key, in the order in which they were added. It reuses the slice.
func (c *census) each(visit func([]entry) error) error {
	var entries, group []entry
	// The entries of one location are chained, which takes no allocation for each.
	var next []int
	last := map[mapping.Location]int{}
	for _, b := range c.buckets {
		entries = entries[:0]
		for _, chunk := range b.spilled {
			data := make([]byte, chunk.length)
			if _, err := c.file.ReadAt(data, chunk.offset); err != nil {
				return fmt.Errorf("reading verify's temporary file: %w", err)
			}
			entries = decode(entries, data)
		}
		entries = decode(entries, b.tail)

		var firsts []int
		next = append(next[:0], make([]int, len(entries))...)
		clear(last)
		for i := range entries {
			location := entries[i].Location.Unrouted()
			if previous, met := last[location]; met {
				next[previous] = i
			} else {
				firsts = append(firsts, i)
			}
			last[location] = i
		}
		for _, i := range firsts {
			for group = append(group[:0], entries[i]); next[i] != 0; i = next[i] {
				group = append(group, entries[next[i]])
			}
			if err := visit(group); err != nil {
				return err
			}
		}
	}
	return nil
}

func decode(entries []entry, data []byte) []entry {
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
		entries = append(entries, entry{
			Location: mapping.Location{Index: string(text()), Key: string(text()), Routing: string(text())},
			Suspect:  number() == 1, Source: int(number()), Version: sinks.Version(number()),
			ID: bson.RawValue{Type: bson.Type(number()), Value: text()},
		})
	}
	return entries
}

func (c *census) close() {
	if c.file != nil {
		_ = c.file.Close()
		_ = os.Remove(c.file.Name())
	}
}
