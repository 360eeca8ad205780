package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// A script is confined to one hash slot, so in a cluster an entry has a position in each slot that it has written to,
// and the first slot lists those. Calls follow each other, so the latest of the positions counts. Each also has the
// number of calls in its own slot and in all, which shows whether another slot has lost any.

var _ sinks.EventSink = (*Sink)(nil)

// recordsPerCall bounds how long one script keeps the server busy.
const recordsPerCall = 1000

type eventWriter struct {
	sink  *Sink
	entry events.Definition
	term  int64
	// calls holds, by slot, the number that were applied there. latest is the slot of the last of all.
	calls    map[int]int64
	allCalls int64
	latest   int
}

func (s *Sink) positionKey(entry string, slot int) string {
	if s.cluster == nil {
		return sinkfacts.PositionKey(s.deployment, entry)
	}
	return sinkfacts.PositionKey(s.deployment, entry) + ":{" + slotTags()[slot] + "}"
}

func slotsIn(position map[string]string) (slots []int) {
	for field := range position {
		if slot, err := strconv.Atoi(strings.TrimPrefix(field, "slot:")); err == nil && slot > 0 {
			slots = append(slots, slot)
		}
	}
	return slots
}

// OpenEvents implements [sinks.EventSink].
func (s *Sink) OpenEvents(ctx context.Context, entry events.Definition, term int64) (sinks.EventWriter, []byte, error) {
	w := &eventWriter{sink: s, entry: entry, term: term, calls: map[int]int64{}}
	latest, err := w.open(ctx, 0, 0)
	if err != nil {
		return nil, nil, err
	}
	for _, slot := range slotsIn(latest) {
		found, err := w.open(ctx, slot, slot)
		if err != nil {
			return nil, nil, err
		}
		if numberIn(found["all_calls"]) > numberIn(latest["all_calls"]) {
			latest, w.latest = found, slot
		}
	}
	for _, calls := range w.calls {
		w.allCalls += calls
	}
	if w.allCalls != numberIn(latest["all_calls"]) {
		return nil, nil, sinks.ErrPositionLost
	} else if w.allCalls == 0 {
		return w, nil, nil
	}
	return w, []byte(latest["position"]), nil
}

// open fences one slot, lists another there, and returns the fields of its position.
func (w *eventWriter) open(ctx context.Context, slot, listed int) (map[string]string, error) {
	reply, err := w.run(ctx, openEventsScript, []any{w.sink.positionKey(w.entry.Name, slot)}, "open", w.term, listed)
	fields := map[string]string{}
	for ; len(reply) >= 2; reply = reply[2:] {
		fields[text(reply[0])] = text(reply[1])
	}
	if _, known := w.calls[slot]; !known {
		w.calls[slot] = numberIn(fields["calls"])
	}
	return fields, err
}

func (w *eventWriter) run(ctx context.Context, s *script, keys []any, arguments ...any) ([]any, error) {
	calls := []*call{{script: s, words: slices.Concat([]any{"evalsha", s.digest, len(keys)}, keys, arguments)}}
	w.sink.send(ctx, calls)
	return calls[0].reply, firstError(calls)
}

func (w *eventWriter) Together(records []events.Record) int {
	records = records[:min(len(records), recordsPerCall)]
	slot := w.sink.ledgerOf(records[0].Topic)
	elsewhere := func(r events.Record) bool { return w.sink.ledgerOf(r.Topic) != slot }
	if other := slices.IndexFunc(records, elsewhere); other > 0 {
		return other
	}
	return len(records)
}

func (w *eventWriter) Publish(ctx context.Context, records []events.Record, position []byte) (map[int]string, error) {
	refuse := func(reason string, refused func(key string) bool) map[int]string {
		refusals := map[int]string{}
		for i, r := range records {
			if refused(r.Topic) {
				refusals[i] = reason
			}
		}
		return refusals
	}
	if refusals := refuse("keys that start with "+reserved+" are reserved", isReserved); len(refusals) > 0 {
		return refusals, nil
	}
	slot, err := w.slotFor(ctx, records)
	if err != nil {
		return nil, err
	}
	keys, places := []any{w.sink.positionKey(w.entry.Name, slot)}, map[string]int{}
	words := []any{"publish", w.term, w.calls[slot], w.allCalls, position, w.entry.MaxLen}
	for _, r := range records {
		if places[r.Topic] == 0 {
			keys = append(keys, r.Topic)
			places[r.Topic] = len(keys)
		}
		words = append(words, places[r.Topic], 4+2*len(r.Headers), "key", r.Key, "value", r.Value)
		for _, h := range r.Headers {
			words = append(words, h.Name, h.Value)
		}
	}
	script := publishScript
	if len(records) == 0 {
		script = openEventsScript // a full server must not let the position fall off the oplog
	}
	taken, err := w.run(ctx, script, keys, words...)
	if err != nil || len(taken) > 0 {
		isTaken := func(key string) bool { return slices.Contains(taken, any(key)) }
		return refuse("the key holds something else than a stream: delete it", isTaken), err
	}
	w.calls[slot], w.allCalls, w.latest = w.calls[slot]+1, w.allCalls+1, slot
	return nil, nil
}

// slotFor fences a slot before its first use. A call without records looks whether any slot has lost some.
func (w *eventWriter) slotFor(ctx context.Context, records []events.Record) (slot int, err error) {
	changed := fmt.Errorf("%w: redis: a slot has other records than were sent to it", sinks.ErrFenced)
	if len(records) == 0 {
		pipeline, replies := w.sink.client.Pipeline(), map[int]*redis.SliceCmd{}
		for slot := range w.calls {
			replies[slot] = pipeline.HMGet(ctx, w.sink.positionKey(w.entry.Name, slot), "calls", "term")
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return 0, classify(err)
		}
		for slot, reply := range replies {
			if numberIn(text(reply.Val()[0])) != w.calls[slot] || reply.Val()[1] == nil {
				return 0, changed
			}
		}
		return w.latest, nil
	}
	slot = w.sink.ledgerOf(records[0].Topic)
	if _, known := w.calls[slot]; known {
		return slot, nil
	}
	if _, err = w.open(ctx, 0, slot); err == nil {
		_, err = w.open(ctx, slot, slot)
	}
	if err == nil && w.calls[slot] > 0 { // the list had lost it
		err = changed
	}
	return slot, err
}

func (*eventWriter) Close() {}

// ForgetEvents implements [sinks.EventSink]. The list of slots may be lost, so it goes through all.
func (s *Sink) ForgetEvents(ctx context.Context, name string) error {
	for slots := range slices.Chunk(s.allLedgers(), ledgersAtOnce) {
		pipeline := s.client.Pipeline()
		for _, slot := range slots {
			pipeline.Unlink(ctx, s.positionKey(name, slot))
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return classify(err)
		}
	}
	return nil
}
