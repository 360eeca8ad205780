package redis

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/sinks"
)

// Plain commands read several times faster than a script, but not at one moment, and not while a slot is half moved.
// So they only ever find that all is well, and leave everything else to the script.

// glance fills in the differences of the string keys that are plainly right, and returns the positions of the others.
func (s *Sink) glance(
	ctx context.Context, t target, wanted []sinks.Write, differences []sinks.Difference,
) ([]int, error) {
	keys := make([]string, len(wanted))
	for i, write := range wanted {
		keys[i] = write.Location.Key
	}
	right := make([]bool, len(wanted))
	if t.kind == kindString {
		groups, pipeline := s.groupKeys(keys), s.client.Pipeline()
		values, entries := make([]*redis.SliceCmd, len(groups)), make([]*redis.SliceCmd, len(groups))
		ttls := make([]*redis.IntCmd, len(wanted))
		for i, g := range groups {
			words := g.keys(keys)
			values[i] = redis.NewSliceCmd(ctx, append([]any{"mget"}, words...)...)
			entries[i] = redis.NewSliceCmd(ctx, append([]any{"hmget", s.ledgers[g.ledger]}, words...)...)
			commands := []redis.Cmder{values[i], entries[i]}
			for j, position := range g.positions {
				ttls[position] = redis.NewIntCmd(ctx, "pttl", words[j])
				commands = append(commands, ttls[position])
			}
			if err := pipeline.BatchProcess(ctx, commands...); err != nil {
				return nil, err
			}
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			groups = nil
		}
		for i, g := range groups {
			for j, position := range g.positions {
				key := t.parseKey([]any{entries[i].Val()[j], kindString, nil, nil})
				same := text(values[i].Val()[j]) == string(wanted[position].Body)
				if same && key.version != 0 && t.allowsTTL(ttls[position].Val()) {
					right[position], differences[position].Version = true, key.version
				}
			}
		}
	}
	var doubtful []int
	for position := range wanted {
		if !right[position] {
			doubtful = append(doubtful, position)
		}
	}
	return doubtful, nil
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
