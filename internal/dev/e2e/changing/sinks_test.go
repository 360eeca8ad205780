package changing

import (
	"fmt"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// withSinks is a config whose mapping goes to some of two sinks of one type.
func withSinks(kind, old, next, target, to string) string {
	return fmt.Sprintf(listening+"sinks:\n  %s: {url: %q}\n  next: {type: %[1]s, url: %[3]q}\n"+
		"mappings:\n  - {name: items, collection: %%name%%.items, %[1]s: {%[4]s, sink: %[5]s}}", kind, old, next, target, to)
}

const redisKey = `key: "%name%:items:{{_id}}"`

func TestSecondSinkOfATypeIsAddedAndTheFirstRetired(t *testing.T) {
	t.Parallel()
	next := testenv.PrivateRedis(t, testenv.RedisOptions{})
	w := drill.New(t, drill.Redis)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Once()
	config := func(to string) { w.Config(withSinks("redis", "%redis%", next.URL, redisKey, to)) }
	config("[redis, next]")
	drill.Mentions(t, w.MustRun("check").Stdout, `next: the server is Redis`, `items in next would start a snapshot`)
	drill.Snapshots(t, w.Once().Stderr, "first_snapshot")
	w.Fails(2, "retire items --sink redis", "still in the config")

	config("next")
	w.MustRun("retire", "items", "--sink", "redis")
	drill.Equal(t, "keys in the first", w.Keys("%name%:items:"), nil)
	drill.Equal(t, "keys in the second", len(next.Client.Keys(t.Context(), w.Expand("%name%:items:*")).Val()), 3)
	w.MustRun("verify")
}

func TestTwoNamesForOneServerAreRefused(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Once()
	w.Config(withSinks("redis", "%redis%", testenv.ProxyTCP(t, w.RedisURL).URL, redisKey, "[redis, next]"))
	w.Fails(1, "run", "two sinks lead to one server: next finds the checkpoint of redis")
	w.Config(drill.Redis)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InRedis)
}
