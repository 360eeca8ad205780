package redis

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/sinks"
)

// The kinds of call to lua/beginwrite.lua. All but the last two are also the types of the keys.
const (
	kindString     = "string"
	kindHash       = "hash"
	kindJSON       = "ReJSON-RL"
	kindSet        = "set"
	kindSortedSet  = "zset"
	kindInvalidate = "invalidate"
	kindDelete     = "delete"
)

// batch is one call of Write.
type batch struct {
	target
	writes  []sinks.Write
	results []sinks.Result
	// hashes holds, by position, the fields of each upsert to a hash.
	hashes []map[string][]byte
}

func (w *writer) Write(ctx context.Context, generation sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	t, err := newTarget(generation)
	if err != nil {
		return nil, err
	}
	b := &batch{target: t, writes: writes, results: make([]sinks.Result, len(writes))}
	upserts, deletes := b.split()
	if reason := w.sink.evictions.pause(); reason != "" && t.kind != kindInvalidate {
		b.deferAll(upserts, reason)
		upserts = nil
	}
	if len(upserts)+len(deletes) == 0 {
		return b.results, w.checkFence(ctx)
	}

	// Deletes go first, since they may make room.
	describe := func(i int) (string, int) {
		return writes[i].Location.Key, len(writes[i].Location.Member) + len(writes[i].Body)
	}
	groups := w.sink.groupByLedger(deletes, describe)
	deleteGroups := len(groups)
	groups = append(groups, w.sink.groupByLedger(upserts, describe)...)
	calls := make([]*call, len(groups))
	for i, g := range groups {
		kind := t.kind
		if i < deleteGroups && kind != kindInvalidate {
			kind = kindDelete
		}
		calls[i] = w.writeCall(b, g, kind)
	}
	if err := w.change(ctx, calls); err != nil {
		return nil, err
	}
	for i, c := range calls {
		if err := b.readResults(groups[i].positions, c); err != nil {
			return nil, err
		}
	}
	return b.results, nil
}

// split fills in the results of the writes that need no server, and returns the positions of the others.
func (b *batch) split() (upserts, deletes []int) {
	upserts = make([]int, 0, len(b.writes))
	if b.kind == kindHash {
		b.hashes = make([]map[string][]byte, len(b.writes))
	}
	for i, write := range b.writes {
		var err error
		switch {
		case isReserved(write.Location.Key) && write.Version.IsDelete():
			// No document was ever stored there.
			continue
		case isReserved(write.Location.Key):
			err = fmt.Errorf("keys that start with %q are reserved: give the key template another prefix", reserved)
		case write.Version.IsDelete():
			deletes = append(deletes, i)
			continue
		case b.kind == kindHash:
			b.hashes[i], err = hashFields(write.Body)
		}
		if err != nil {
			b.results[i] = sinks.Result{Outcome: sinks.Refused, Reason: err.Error()}
			continue
		}
		upserts = append(upserts, i)
	}
	return upserts, deletes
}

func (w *writer) writeCall(b *batch, g group, kind string) *call {
	keys := make([]any, len(g.positions))
	versions := make([]byte, 0, 8*len(g.positions))
	for i, position := range g.positions {
		keys[i] = &b.writes[position].Location.Key // A pointer is boxed without allocating.
		versions = appendNumber(versions, int64(b.writes[position].Version))
	}
	script, ttl, pruning, prefix := deleteScript, int64(0), 0, ""
	if kind != kindDelete && kind != kindInvalidate {
		if script, ttl = upsertScript, b.ttlMillis; b.expiresAt {
			prefix = "expiry"
		}
	}
	if b.hasMembers() {
		prefix = "member"
	}
	if kind == kindDelete || ttl > 0 || prefix == "expiry" {
		pruning = w.pruningDue(g.ledger, len(keys))
	}
	// The version of a short-lived key must be remembered as long as that of a delete.
	keepSeconds := max(ttl/1000, int64(w.sink.deleteMemory/time.Second)) + 1

	c := w.newCall(script, g.ledger, keys, 2*len(keys),
		b.owner, encodeNumber(b.number), b.name, kind, ttl, keepSeconds, b.takeOver, pruning, versions, b.spared, prefix)
	for _, position := range g.positions {
		switch prefix {
		case "member":
			c.words = append(c.words, &b.writes[position].Location.Member)
		case "expiry":
			c.words = append(c.words, b.writes[position].ExpiresAt)
		}
		switch kind {
		case kindString, kindJSON, kindSortedSet:
			c.words = append(c.words, b.writes[position].Body)
		case kindHash:
			c.words = append(c.words, 2*len(b.hashes[position]))
			for name, value := range b.hashes[position] {
				c.words = append(c.words, name, value)
			}
		}
	}
	return c
}

// pruningDue returns how many entries to look at after writing records with a deadline. At two for each, a pass over
// the ledger ends before half as many new ones were added, which bounds the ledger's size.
func (w *writer) pruningDue(ledger, written int) int {
	const leastWorthAScan = 16
	if w.unpruned[ledger].Add(int32(written)) < leastWorthAScan {
		return 0
	}
	return 2 * int(w.unpruned[ledger].Swap(0))
}

// readResults turns the answer to a call into the results of its writes.
func (b *batch) readResults(positions []int, c *call) error {
	switch {
	case hasCode(c.err, "OOM"):
		b.deferAll(positions, fullReason)
	case hasCode(c.err, "TRYAGAIN"), hasCode(c.err, "ASK"):
		b.deferAll(positions, "the key's hash slot is moving to another Redis server")
	case c.err != nil:
		return classify(c.err)
	}
	for skipped := c.reply; len(skipped) >= 2; skipped = skipped[2:] {
		result := sinks.Result{Outcome: sinks.Superseded}
		switch why := skipped[1].(type) {
		case []any:
			// A key of another type may go. What the JSON module refuses stays as it is.
			result = sinks.Result{Outcome: sinks.Refused, Reason: text(why[0]), Retry: !strings.HasPrefix(text(why[0]), "JSON")}
		case string:
			// It passes when the other mapping gives the key up.
			result = sinks.Result{Outcome: sinks.Refused, Retry: true, Reason: fmt.Sprintf(
				"the key belongs to the mapping %q: change either key template so that they cannot collide", why)}
		}
		b.results[positions[integer(skipped[0])-1]] = result
	}
	return nil
}

func (b *batch) deferAll(positions []int, reason string) {
	for _, position := range positions {
		b.results[position] = sinks.Result{Outcome: sinks.Deferred, Reason: reason}
	}
}
