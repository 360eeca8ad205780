package redis

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/sinks"
)

// Plain commands read several times faster than a script, but not at one moment, and not while a slot is half moved.
// So they only ever find that all is well, and leave everything else to the script.

// compareWithoutScript fills in the differences of the string keys that hold what is wanted, and returns the positions
// of all others.
func (s *Sink) compareWithoutScript(
	ctx context.Context, t target, wanted []sinks.Write, differences []sinks.Difference,
) (unconfirmed []int) {
	keys := make([]string, len(wanted))
	for i, write := range wanted {
		keys[i] = write.Location.Key
	}
	var groups []group
	if t.kind == kindString {
		groups = s.groupKeys(keys)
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
			same := text(values[i].Val()[j]) == string(wanted[position].Body)
			if same && t.allowsTTL(integer(ttls[position].Val())) {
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
	for _, g := range s.groupKeys(keys) {
		counts = append(counts, pipeline.Do(ctx, append([]any{"exists"}, g.keys(keys)...)...))
	}
	_, err := pipeline.Exec(ctx)
	missing := int64(len(keys))
	for _, count := range counts {
		missing -= integer(count.Val())
	}
	return err == nil && missing == 0
}
