package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

func (w *World) compareKeys(ctx context.Context, target Target, rows []row, diff *Diff) error {
	prefix, rest := w.Expand(target.KeyPrefix), target.Key
	if rest == nil {
		rest = idText
	}
	expiry := func(r row) int64 {
		if millis, ok := r.body.Lookup(target.ExpireAt).DateTimeOK(); ok {
			return max(millis, 1)
		}
		return -1
	}
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		return expiry(r) > 0 && expiry(r) <= time.Now().UnixMilli()
	})
	unseen, err := locate(rows, func(d Doc) string { return prefix + rest(d) })
	if err != nil {
		return err
	}
	diff.Checked += len(unseen)
	keys, err := w.scan(ctx, prefixPattern(prefix))
	if err != nil {
		return err
	}
	if target.Foreign != nil {
		keys = slices.DeleteFunc(keys, target.Foreign)
	}
	for some := range slices.Chunk(keys, 1000) {
		pipe := w.Redis.Pipeline()
		for _, key := range some {
			if target.Hash {
				pipe.HGetAll(ctx, key)
			} else {
				pipe.Get(ctx, key)
			}
		}
		for i := 0; i < len(some) && target.ExpireAt != ""; i++ {
			pipe.Do(ctx, "pexpiretime", some[i])
		}
		replies, _ := pipe.Exec(ctx) // each reply carries its own error
		for i, key := range some {
			err := replies[i].Err()
			want, wanted := unseen[key]
			switch {
			case errors.Is(err, redis.Nil): // deleted since the scan
				continue
			case err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE"):
				return err
			case !wanted:
				diff.Extra = append(diff.Extra, key)
			case err != nil:
				diff.judge(key, err)
			case target.ExpireAt != "" && replies[len(some)+i].(*redis.Cmd).Val() != any(expiry(want)):
				diff.judge(key, fmt.Errorf("%v, want %d", replies[len(some)+i], expiry(want)))
			case target.Value != nil:
				if got, text := replies[i].(*redis.StringCmd).Val(), target.Value(want.source); got != text {
					diff.judge(key, fmt.Errorf("got %q, want %q", got, text))
				}
			case target.Hash:
				diff.judge(key, matchHash(expectFields(want.body), replies[i].(*redis.MapStringStringCmd).Val()))
			default:
				diff.judge(key, matchJSON(expectFields(want.body), replies[i].(*redis.StringCmd).Val()))
			}
			delete(unseen, key)
		}
	}
	diff.Missing = slices.AppendSeq(diff.Missing, maps.Keys(unseen))
	return nil
}
