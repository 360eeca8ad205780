package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
)

// configure adds keys to one mapping of the config.
func (w *world) configure(mapping, keys string) {
	name := "  - name: " + mapping + "\n"
	w.Config(fmt.Sprintf("%spartitions: %d\nsnapshot: {rate: 600}\nstate:\n  lease: %s",
		strings.Replace(shop.Config, name, name+keys, 1)+partsConfig+modelsConfig+w.embedders, w.partitions, *lease))
}

func (w *world) reload(random *rand.Rand) (string, bool) {
	partition := random.IntN(w.partitions)
	return "leader", strings.Contains(w.processes[partition][w.leader(partition)].Reload(), "config reloaded")
}

// changeAndRevert takes back a change that would make the oracle fail, at some stage, and kills leaders on the way.
func (w *world) changeAndRevert(random *rand.Rand) (string, bool) {
	mapping, until := oneOf(random, shop.Mappings...), oneOf(random, "planned", "waiting", "published", "published")
	adopt := func(keys string) {
		w.configure(mapping, keys)
		w.reload(random)
		if w.writer.AwaitWrites(random.IntN(10)); random.IntN(2) == 0 {
			w.kill(random) // its successor starts with the same file
		}
	}
	await := func(what string, holds func(generation) bool) {
		w.Eventually(func() error {
			if g := w.newest(inSearch, mapping); !holds(g) {
				return fmt.Errorf("%s is not %s: %+v", mapping, what, g)
			}
			return nil
		})
	}
	// A standby that takes over before the reloaded leader has stored its config would keep the old one.
	settle := func(changed bool) {
		for _, sink := range []string{inSearch, inRedis} {
			w.Eventually(func() error {
				if w.target(sink, mapping).Definition.ManualPublish == changed {
					return nil
				}
				w.reload(random)
				return fmt.Errorf("%s has not adopted the config", sink)
			})
		}
	}
	w.awaitServing()
	old := w.newest(inSearch, mapping).Number
	adopt("    exclude: [n]\n    publish: manual\n    keep_previous: 1h\n")
	settle(true)
	await("being rebuilt", func(g generation) bool { return g.Number != old })
	if until != "planned" {
		await("waiting", func(g generation) bool { return g.Awaits != nil })
	}
	if until == "published" {
		command := w.Start("publish", mapping)
		await("approved", func(g generation) bool { return g.Stage >= publishing })
		command.Kill()
	}
	adopt("")
	settle(false)
	w.awaitServing()
	return until, w.newest(inSearch, mapping).Number == old
}
