package redis

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// Options says how a mapping's documents are stored. The zero value stores JSON text that never expires.
type Options struct {
	// Hash stores a hash with one field for each top-level field of the document.
	Hash bool
	// JSON stores the document with JSON.SET, which needs the server's JSON module.
	JSON bool
	// TTL is how long a key lives after its last write, rounded up to a millisecond. Zero means for ever.
	TTL time.Duration
}

// storedOptions is part of the stored format: a different spelling would rebuild every mapping.
type storedOptions struct {
	Hash      bool  `json:"hash,omitempty"`
	JSON      bool  `json:"json,omitempty"`
	TTLMillis int64 `json:"ttl_ms,omitempty"`
}

// Encode returns the value for mapping.Definition.Options, which is empty for the zero Options.
func (o Options) Encode() (json.RawMessage, error) {
	if o.TTL < 0 {
		return nil, fmt.Errorf("the ttl %s is negative: give a positive one, or none for keys that never expire", o.TTL)
	}
	if o == (Options{}) {
		return nil, nil
	}
	stored := storedOptions{Hash: o.Hash, JSON: o.JSON, TTLMillis: o.TTL.Milliseconds()}
	if o.TTL%time.Millisecond != 0 {
		stored.TTLMillis++
	}
	return json.Marshal(stored)
}

// Expires implements [sinks.Expirer].
func (*Sink) Expires(generation sinks.Generation) bool {
	t, err := newTarget(generation)
	return err != nil || t.ttlMillis > 0
}

// target is a generation as the scripts see it.
type target struct {
	// owner is the id that stands for the owner in records, and name what a collision calls it.
	owner, name string
	number      int64
	// kind is that of its upserts.
	kind      string
	ttlMillis int64
	// expiresAt says that each write has a time of expiry.
	expiresAt bool
	takeOver  bool
	// spared is empty, or the id under which deletes wait, and the number of the generation whose keys they leave.
	spared string
}

func newTarget(generation sinks.Generation) (target, error) {
	definition := generation.Definition
	var options storedOptions
	if len(definition.Options) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(definition.Options))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&options); err != nil {
			return target{}, fmt.Errorf("%w: its Redis options cannot be read: %w", sinks.ErrInvalid, err)
		}
	}
	t := target{
		owner:     ownerID(generation.Owner),
		name:      cmp.Or(definition.Name, generation.Owner),
		number:    generation.Number,
		kind:      kindString,
		ttlMillis: options.TTLMillis,
		expiresAt: definition.ExpireAt != "",
		takeOver:  generation.TakeOver,
	}
	if generation.Replaces != 0 {
		t.spared = ownerID("\x00"+generation.Owner) + encodeNumber(generation.Replaces)
	}
	switch {
	case t.ttlMillis < 0 || t.ttlMillis > math.MaxInt64/int64(time.Millisecond)+1:
		return target{}, fmt.Errorf("%w: its ttl of %d ms is out of range", sinks.ErrInvalid, t.ttlMillis)
	case definition.Format == mapping.FormatNone:
		t.kind = kindInvalidate
	case t.ttlMillis > 0 && t.expiresAt, definition.Format == mapping.FormatMember && (t.ttlMillis > 0 || t.expiresAt):
		return target{}, fmt.Errorf("%w: a key takes ttl or expire_at, and a member of a set neither", sinks.ErrInvalid)
	case definition.Format == mapping.FormatMember && definition.Score == "":
		t.kind = kindSet
	case definition.Format == mapping.FormatMember:
		t.kind = kindSortedSet
	case definition.Format == mapping.FormatText:
	case definition.Format != mapping.FormatJSON:
		return target{}, fmt.Errorf("%w: Redis takes the formats json, text, member and none, not %q",
			sinks.ErrInvalid, definition.Format)
	case options.Hash:
		t.kind = kindHash
	case options.JSON:
		t.kind = kindJSON
	}
	return t, nil
}

func (t target) hasMembers() bool { return t.kind == kindSet || t.kind == kindSortedSet }
