package redis

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/sinks"
)

// Options says how a mapping's documents are stored. The zero value stores JSON text that never expires.
type Options struct {
	// Hash stores a hash with one field for each top-level field of the document.
	Hash bool
	// TTL is how long a key lives after its last write, rounded up to a millisecond. Zero means for ever.
	TTL time.Duration
}

// storedOptions is part of the stored format: a different spelling would rebuild every mapping.
type storedOptions struct {
	Hash      bool  `json:"hash,omitempty"`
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
	stored := storedOptions{Hash: o.Hash, TTLMillis: o.TTL.Milliseconds()}
	if o.TTL%time.Millisecond != 0 {
		stored.TTLMillis++
	}
	return json.Marshal(stored)
}

func decodeOptions(raw json.RawMessage) (storedOptions, error) {
	var options storedOptions
	if len(raw) == 0 {
		return options, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&options); err != nil {
		return options, fmt.Errorf("%w: its Redis options cannot be read: %w", sinks.ErrInvalid, err)
	}
	return options, nil
}
