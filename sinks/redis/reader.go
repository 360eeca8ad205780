package redis

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/jsondiff"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// storedKey is a key and its entry at one moment, as one generation sees them.
type storedKey struct {
	// kind is the key's type, or "" if it does not exist or another owner holds it.
	kind string
	// version is that of the owner's live record, or 0.
	version sinks.Version
	// hasNewerGeneration says that a newer generation of the owner has written or deleted the key.
	hasNewerGeneration bool

	// millis is the time that lua/read.lua returns.
	millis  int64
	content any
}

// read looks at what the fields of a ledger stand for, and with withContent also at its expiry and content.
func (s *Sink) read(ctx context.Context, t target, fields []string, withContent bool) ([]storedKey, error) {
	groups := s.groupFields(fields)
	calls := make([]*call, len(groups))
	for i, g := range groups {
		calls[i] = s.newCall(readScript, g.ledger, len(g.positions), 2+len(g.positions))
		calls[i].words = g.appendFields(append(append(calls[i].words, g.keys(fields)...), withContent, t.expiresAt), fields)
	}
	s.send(ctx, calls)
	if err := firstError(calls); err != nil {
		return nil, err
	}
	stored := make([]storedKey, len(fields))
	for i, g := range groups {
		for j, position := range g.positions {
			stored[position] = t.parseKey(calls[i].reply[4*j:])
		}
	}
	return stored, nil
}

func (t target) parseKey(reply []any) storedKey {
	key := storedKey{kind: text(reply[1]), millis: integer(reply[2]), content: reply[3]}
	if key.kind == "none" {
		key.kind = ""
	}
	for _, r := range parseEntry(text(reply[0])) {
		switch {
		case r.owner != t.owner:
			if r.live {
				key.kind = ""
			}
		case r.generation > t.number:
			key.hasNewerGeneration = true
		case r.live && key.kind != "":
			key.version = r.version
		}
	}
	return key
}

const whyAbsent = "keys expire (ttl), so one that is absent is not counted as missing"

// Compare implements [sinks.Reader]. A key that the ledger does not cover is stale whatever it holds, since no delete
// would remove it. A key that a newer generation has written never differs.
func (s *Sink) Compare(
	ctx context.Context, generation sinks.Generation, wanted []sinks.Write,
) ([]sinks.Difference, error) {
	differences, _, err := s.Audit(ctx, generation, wanted, nil)
	return differences, err
}

// Audit implements [sinks.Auditor].
func (s *Sink) Audit(
	ctx context.Context, generation sinks.Generation, wanted []sinks.Write, variants [][][]byte,
) ([]sinks.Difference, sinks.Unseen, error) {
	t, err := newTarget(generation)
	if err != nil {
		return nil, nil, err
	}
	differences, unseen := make([]sinks.Difference, len(wanted)), sinks.Unseen{}
	if t.kind == kindInvalidate {
		return differences, nil, nil
	}
	if variants == nil {
		variants = make([][][]byte, len(wanted))
	}
	unconfirmed := s.compareWithoutScript(ctx, t, wanted, differences)
	fields := make([]string, len(unconfirmed))
	for i, position := range unconfirmed {
		fields[i] = t.fieldOf(wanted[position].Location)
	}
	stored, err := s.read(ctx, t, fields, true)
	if err != nil {
		return nil, nil, err
	}
	for i, key := range stored {
		switch at := unconfirmed[i]; {
		case key.hasNewerGeneration:
			unseen.Add("a newer copy, which is not complete, has replaced some keys", "")
		case key.kind == "" && t.ttlMillis > 0:
			unseen.Add(whyAbsent, "")
		case key.kind == "" && wanted[at].ExpiresAt > 0 && wanted[at].ExpiresAt <= key.millis:
		default:
			differences[at] = t.compare(key, wanted[at], variants[at], unseen)
		}
	}
	return differences, unseen, nil
}

// Unreachable implements [sinks.Auditor]. Readers use the very keys that are compared.
func (*Sink) Unreachable(context.Context, sinks.Generation) ([]sinks.Unreachable, error) {
	return nil, nil
}

func (t target) compare(key storedKey, wanted sinks.Write, variants [][]byte, unseen sinks.Unseen) sinks.Difference {
	var fields map[string][]byte
	body := wanted.Body
	if t.kind == kindHash {
		fields, _ = hashFields(body) // Write refuses such a body, so it is missing or stale below.
	}
	if key.kind == "" {
		emptyHash := fields != nil && len(fields) == 0 // Redis has no such thing.
		return sinks.Difference{Missing: !emptyHash}
	}

	difference := sinks.Difference{
		Version: key.version,
		Stale:   key.version == 0 || key.kind != t.kind || !t.allowsExpiry(key.millis, wanted),
	}
	words, _ := key.content.([]any)
	held := make(map[string][]byte, len(words)/2)
	for ; len(words) >= 2; words = words[2:] {
		held[text(words[0])] = []byte(text(words[1]))
	}
	var stored any
	switch {
	case key.kind != t.kind:
		return difference
	case t.kind == kindSortedSet:
		isStored := func(score []byte) bool { return sameScore(text(key.content), string(score)) }
		difference.Stale = difference.Stale || !isStored(body) && !slices.ContainsFunc(variants, isStored)
		return difference
	case t.kind == kindHash && !maps.EqualFunc(fields, held, bytes.Equal):
		stored = decodeHash(held)
	case t.kind != kindHash && text(key.content) != string(body):
		stored = decodeValue([]byte(text(key.content)))
	default:
		return difference
	}

	if len(variants) == 0 {
		// With only one right body, the text itself must match, unless the JSON module has spelled it anew.
		difference.Stale, variants = difference.Stale || t.kind != kindJSON, [][]byte{body}
	}
	right := make([]any, len(variants))
	for i, variant := range variants {
		if right[i] = decodeValue(variant); t.kind == kindHash {
			hash, _ := hashFields(variant)
			right[i] = decodeHash(hash)
		}
	}
	found := jsondiff.Compare(right, stored, nil)
	unseen.Add(jsondiff.WhyUndecided, found.Undecided...)
	difference.Stale = difference.Stale || len(found.Differing) > 0
	if !slices.Equal(found.Differing, []string{""}) {
		difference.Fields = found.Differing
	}
	return difference
}

// allowsExpiry takes what PTTL answers, or with expiresAt PEXPIRETIME. Both are negative for a key that never expires.
func (t target) allowsExpiry(millis int64, wanted sinks.Write) bool {
	if t.expiresAt {
		return max(millis, 0) == wanted.ExpiresAt
	}
	return (millis >= 0) == (t.ttlMillis > 0) && millis <= t.ttlMillis
}

func sameScore(a, b string) bool {
	x, errX := strconv.ParseFloat(a, 64)
	y, errY := strconv.ParseFloat(b, 64)
	return x == y && errX == nil && errY == nil
}

// Scan implements [sinks.Reader]. It visits the existing keys that this or an earlier generation of the owner wrote.
func (s *Sink) Scan(ctx context.Context, generation sinks.Generation, visit func([]sinks.Entry) error) error {
	t, err := newTarget(generation)
	if err != nil {
		return err
	}
	held := func(_ int, r record) bool { return r.live && r.owner == t.owner && r.generation <= t.number }
	return s.scanLedgers(ctx, s.allLedgers(), held, func(fields []string, versions []sinks.Version) error {
		if slices.ContainsFunc(fields, isReserved) || !s.allExist(ctx, fields) {
			if versions, err = s.versions(ctx, t, fields); err != nil {
				return err
			}
		}
		entries := make([]sinks.Entry, 0, len(fields))
		for i, version := range versions {
			if version != 0 {
				entries = append(entries, sinks.Entry{Location: locationOf(fields[i]), Version: version})
			}
		}
		if len(entries) == 0 {
			return nil
		}
		return visit(entries)
	})
}

// Count implements [sinks.Counter]. It reads the whole ledger.
func (s *Sink) Count(ctx context.Context, generation sinks.Generation) (count int64, _ error) {
	owner := ownerID(generation.Owner)
	held := func(_ int, r record) bool { return r.live && r.owner == owner && r.generation == generation.Number }
	err := s.scanLedgers(ctx, s.allLedgers(), held, func(keys []string, _ []sinks.Version) error {
		count += int64(len(keys))
		return nil
	})
	return count, err
}

// Versions implements [sinks.Reader], for the keys that Scan would visit.
func (s *Sink) Versions(
	ctx context.Context, generation sinks.Generation, locations []mapping.Location,
) ([]sinks.Version, error) {
	t, err := newTarget(generation)
	if err != nil {
		return nil, err
	}
	fields := make([]string, len(locations))
	for i, location := range locations {
		fields[i] = t.fieldOf(location)
	}
	return s.versions(ctx, t, fields)
}

func (s *Sink) versions(ctx context.Context, t target, fields []string) ([]sinks.Version, error) {
	stored, err := s.read(ctx, t, fields, false)
	if err != nil {
		return nil, err
	}
	versions := make([]sinks.Version, len(stored))
	for i, key := range stored {
		versions[i] = key.version
	}
	return versions, nil
}

// Plain commands read several times faster than a script, but not at one moment, and not while a slot is half moved.
// So they only ever find that all is well, and leave everything else to the script.

// compareWithoutScript fills in the differences of the string keys that hold what is wanted, and returns the positions
// of all others.
func (s *Sink) compareWithoutScript(
	ctx context.Context, t target, wanted []sinks.Write, differences []sinks.Difference,
) (unconfirmed []int) {
	keys := make([]string, len(wanted))
	for i, write := range wanted {
		keys[i] = t.fieldOf(write.Location)
	}
	var groups []group
	if t.kind == kindString && !t.expiresAt {
		groups = s.groupFields(keys)
	}
	pipeline := s.client.Pipeline()
	values, entries := make([]*redis.SliceCmd, len(groups)), make([]*redis.SliceCmd, len(groups))
	ttls := make([]*redis.Cmd, len(wanted))
	for i, g := range groups {
		names := make([]string, len(g.positions))
		for j, position := range g.positions {
			names[j], ttls[position] = keys[position], pipeline.Do(ctx, "pttl", keys[position])
		}
		values[i], entries[i] = pipeline.MGet(ctx, names...), pipeline.HMGet(ctx, s.ledgers[g.ledger], names...)
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		groups = nil
	}
	for i, g := range groups {
		for j, position := range g.positions {
			value, exists := values[i].Val()[j].(string)
			same := exists && value == string(wanted[position].Body)
			if same && t.allowsExpiry(integer(ttls[position].Val()), wanted[position]) {
				differences[position].Version = t.parseKey([]any{entries[i].Val()[j], kindString, nil, nil}).version
			}
		}
	}
	for position := range wanted {
		if differences[position].Version == 0 {
			unconfirmed = append(unconfirmed, position)
		}
	}
	return unconfirmed
}

// allExist reports whether it saw every one of the keys.
func (s *Sink) allExist(ctx context.Context, keys []string) bool {
	pipeline := s.client.Pipeline()
	var counts []*redis.Cmd
	for _, g := range s.groupFields(keys) {
		counts = append(counts, pipeline.Do(ctx, append([]any{"exists"}, g.keys(keys)...)...))
	}
	_, err := pipeline.Exec(ctx)
	missing := int64(len(keys))
	for _, count := range counts {
		missing -= integer(count.Val())
	}
	return err == nil && missing == 0
}
