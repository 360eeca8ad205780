package harness

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// compareSets names a location "member in key".
func (w *World) compareSets(ctx context.Context, target Target, rows []row, diff *Diff) error {
	prefix, member, unseen := w.Expand(target.KeyPrefix), target.Member, map[string]float64{}
	if member == nil {
		member = idText
	}
	for _, r := range rows {
		var score float64
		if target.Score != nil {
			var err error
			if score, err = strconv.ParseFloat(target.Score(r.source), 64); err != nil {
				return err
			}
		}
		for _, set := range target.Sets(r.source) {
			unseen[member(r.source)+" in "+prefix+set] = score
		}
	}
	diff.Checked += len(unseen)
	keys, err := w.scan(ctx, prefixPattern(prefix))
	for i := 0; i < len(keys) && err == nil; i++ {
		var members []redis.Z
		if target.Score != nil {
			members, err = w.Redis.ZRangeWithScores(ctx, keys[i], 0, -1).Result()
		} else {
			var names []string
			names, err = w.Redis.SMembers(ctx, keys[i]).Result()
			for _, name := range names {
				members = append(members, redis.Z{Member: name})
			}
		}
		for _, m := range members {
			location := fmt.Sprint(m.Member, " in ", keys[i])
			if score, wanted := unseen[location]; !wanted {
				diff.Extra = append(diff.Extra, location)
			} else if score != m.Score {
				diff.judge(location, fmt.Errorf("got %v, want %v", m.Score, score))
			}
			delete(unseen, location)
		}
	}
	diff.Missing = slices.AppendSeq(diff.Missing, maps.Keys(unseen))
	return err
}
