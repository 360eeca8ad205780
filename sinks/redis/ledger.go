package redis

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// A ledger is one hash, so it is lost whole or not at all. A field is a key, or memberPrefix with a set's key, a zero
// byte and a member. Other fields that start with reserved hold metadata. The value for a key or a member is an entry:
// one record for each owner that has lately written there, of which at most one is live. A record is
//
//	owner id (6 bytes), generation (8), version (8), 'k' if live or 't' for a tombstone (1), prune after (4)
//
// in big-endian order. docs/storage-redis.md lists the metadata.
const (
	reserved     = sinkfacts.ReservedKeys
	memberPrefix = reserved + "m:"
	// A ledger gets format 2 with its first member, so that an upgrade alone can be undone.
	firstFormat, newestFormat = "1", "2"
	ownerIDSize               = 6
	recordSize                = ownerIDSize + 8 + 8 + 1 + 4

	slotCount = 16384
	// ledgersAtOnce and pageSize bound the size of a pipeline, and how long one script keeps the server busy.
	ledgersAtOnce = 512
	pageSize      = 256
)

type record struct {
	owner      string
	generation int64
	version    sinks.Version
	live       bool
}

func parseEntry(entry string) []record {
	var records []record
	for ; len(entry) >= recordSize; entry = entry[recordSize:] {
		records = append(records, record{
			owner:      entry[:ownerIDSize],
			generation: decodeNumber(entry[ownerIDSize:]),
			version:    sinks.Version(decodeNumber(entry[ownerIDSize+8:])),
			live:       entry[ownerIDSize+16] == 'k',
		})
	}
	return records
}

func ownerID(owner string) string {
	digest := sha256.Sum256([]byte(owner))
	return string(digest[:ownerIDSize])
}

func appendNumber(to []byte, n int64) []byte { return binary.BigEndian.AppendUint64(to, uint64(n)) }

func encodeNumber(n int64) string { return string(appendNumber(nil, n)) }

func decodeNumber(text string) int64 {
	if len(text) < 8 {
		return 0
	}
	return int64(binary.BigEndian.Uint64([]byte(text[:8])))
}

func isReserved(key string) bool { return strings.HasPrefix(key, reserved) }

// fieldOf returns the field of the ledger for a location. That of a reserved key stands for no key.
func (t target) fieldOf(l mapping.Location) string {
	switch {
	case isReserved(l.Key):
		return reserved
	case t.hasMembers():
		return memberPrefix + l.Key + "\x00" + l.Member
	}
	return l.Key
}

// locationOf has a reserved key for a field of metadata.
func locationOf(field string) mapping.Location {
	if rest, isMember := strings.CutPrefix(field, memberPrefix); isMember {
		key, member, _ := strings.Cut(rest, "\x00")
		return mapping.Location{Key: key, Member: member}
	}
	return mapping.Location{Key: field}
}

// ledgerOf returns the position in s.ledgers of the ledger that covers the key.
func (s *Sink) ledgerOf(key string) int {
	if s.cluster == nil {
		return 0
	}
	return slotOf(key)
}

// slotOf is the hash slot of the cluster specification: CRC-16/XMODEM of the hash tag, or else of the whole key.
func slotOf(key string) int {
	if _, rest, opened := strings.Cut(key, "{"); opened {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % slotCount)
}

// slotTags holds, for each slot, the lowest decimal number that hashes to it.
var slotTags = sync.OnceValue(func() []string {
	tags := make([]string, slotCount)
	for n, found := 0, 0; found < slotCount; n++ {
		tag := strconv.Itoa(n)
		if slot := slotOf(tag); tags[slot] == "" {
			tags[slot] = tag
			found++
		}
	}
	return tags
})

func (s *Sink) allLedgers() []int {
	all := make([]int, len(s.ledgers))
	for i := range all {
		all[i] = i
	}
	return all
}

// scanLedgers goes through the ledgers side by side, and calls visit with pages of the fields that have a wanted
// record, and that record's version. The fields of one ledger are adjacent in a page.
func (s *Sink) scanLedgers(
	ctx context.Context, ledgers []int, wanted func(ledger int, r record) bool,
	visit func(keys []string, versions []sinks.Version) error,
) error {
	const sideBySide = 32
	type position struct {
		ledger int
		cursor uint64
	}
	var open []position
	for len(open)+len(ledgers) > 0 {
		for ; len(open) < sideBySide && len(ledgers) > 0; ledgers = ledgers[1:] {
			open = append(open, position{ledger: ledgers[0]})
		}
		pipeline := s.client.Pipeline()
		pages := make([]*redis.ScanCmd, len(open))
		for i, p := range open {
			pages[i] = pipeline.HScan(ctx, s.ledgers[p.ledger], p.cursor, "", pageSize)
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return classify(err)
		}

		var keys []string
		var versions []sinks.Version
		var unfinished []position
		for i, p := range open {
			words, cursor := pages[i].Val()
			for ; len(words) >= 2; words = words[2:] {
				if isReserved(locationOf(words[0]).Key) {
					continue
				}
				records := parseEntry(words[1])
				if at := slices.IndexFunc(records, func(r record) bool { return wanted(p.ledger, r) }); at >= 0 {
					keys, versions = append(keys, words[0]), append(versions, records[at].version)
				}
			}
			if cursor != 0 {
				unfinished = append(unfinished, position{p.ledger, cursor})
			}
		}
		open = unfinished
		if len(keys) > 0 {
			if err := visit(keys, versions); err != nil {
				return err
			}
		}
	}
	return nil
}

// group is some of a list of keys, by position, that one script call can take.
type group struct {
	ledger    int
	positions []int
}

// groupByLedger splits the positions of keys into groups that share a ledger, each of at most pageSize keys and, unless
// it has only one, of at most groupBytes.
func (s *Sink) groupByLedger(positions []int, describe func(position int) (key string, size int)) []group {
	const groupBytes = 1 << 20
	if s.cluster != nil {
		slots := make(map[int]int, len(positions))
		for _, position := range positions {
			key, _ := describe(position)
			slots[position] = slotOf(key)
		}
		slices.SortFunc(positions, func(a, b int) int { return slots[a] - slots[b] })
	}
	var groups []group
	start, bytes := 0, 0
	for i, position := range positions {
		key, size := describe(position)
		ledger := s.ledgerOf(key)
		bytes += size
		if i == 0 || ledger != groups[len(groups)-1].ledger || i-start == pageSize || bytes > groupBytes {
			groups = append(groups, group{ledger: ledger})
			start, bytes = i, size
		}
		groups[len(groups)-1].positions = positions[start : i+1]
	}
	return groups
}

// groupFields groups the fields of ledgers that stand for a key.
func (s *Sink) groupFields(fields []string) []group {
	positions := make([]int, 0, len(fields))
	for i, field := range fields {
		if !isReserved(locationOf(field).Key) {
			positions = append(positions, i)
		}
	}
	return s.groupByLedger(positions, func(i int) (string, int) { return locationOf(fields[i]).Key, len(fields[i]) })
}

// keys picks the keys of the group's fields, as words of a command.
func (g group) keys(fields []string) []any {
	words := make([]any, len(g.positions))
	for i, position := range g.positions {
		words[i] = locationOf(fields[position]).Key
	}
	return words
}

// appendFields appends the group's fields to the words of a command.
func (g group) appendFields(words []any, fields []string) []any {
	for _, position := range g.positions {
		words = append(words, &fields[position])
	}
	return words
}
