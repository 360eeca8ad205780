package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var (
	faultCount = flag.Int("chaos.faults", 0, "how many faults to inject; each kind comes at least once")
	seed       = flag.Uint64("chaos.seed", 1, "chooses the faults and the writes")
	lease      = flag.Duration("chaos.lease", 3*time.Second, "state.lease; a very busy machine needs more")
	topology   = flag.String("chaos.topology", "single", "single, or production for clusters behind a proxy")
)

// longRun is the number of faults from which more worlds, and a search server to restart, are worth their start.
const longRun = 50

func TestChaosLeavesNothingMissingStaleOrLeftOver(t *testing.T) {
	layouts := []layout{{partitions: 1}, {partitions: 3}}
	var shared *production
	switch {
	case *topology == "production": // more worlds would spend the run on the rebuilds that follow each other's rollovers
		shared = startProduction(t)
	case *topology != "single":
		t.Fatalf("the topology is single or production, not %q", *topology)
	case *faultCount >= longRun:
		layouts = append(layouts, layout{partitions: 1, searchRestarts: 2}, layout{partitions: 3})
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	counts := &tally{faults: map[string]map[string]int{}}
	t.Cleanup(func() { counts.report(t) })
	for i, rounds := range plan(random, len(layouts)) {
		worldSeed := random.Uint64()
		t.Run(fmt.Sprintf("world=%d,partitions=%d", i, layouts[i].partitions), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, layouts[i], shared, worldSeed, counts)
			for _, round := range rounds {
				w.play(round)
			}
			w.finish()
		})
	}
}

// quota is how often a kind comes in this run.
func (k *kind) quota() int {
	share := k.single
	if *topology == "production" {
		share = k.production
	}
	return (max(1, *faultCount)*share + 999) / 1000
}

// plan deals every kind's quota out to the worlds, and returns the rounds of each.
func plan(random *rand.Rand, worlds int) [][][]*kind {
	calm, rebuilding, shared := make([][]*kind, worlds), make([][]*kind, worlds), make([][]*kind, worlds)
	next := random.IntN(worlds)
	for _, k := range kinds {
		hands := calm
		if k.rebuilds {
			hands = rebuilding
		} else if k.shared {
			hands = shared
		}
		for range k.quota() {
			hands[next] = append(hands[next], k)
			next = (next + 1) % worlds
		}
	}
	plans := make([][][]*kind, worlds)
	for i := range plans {
		shuffle(random, calm[i])
		shuffle(random, rebuilding[i])
		// A few calm faults go among the rebuilding ones, to meet a generation that is half built.
		for some := range slices.Chunk(rebuilding[i], 3) {
			plans[i], calm[i] = append(plans[i], append(some, calm[i][0])), calm[i][1:]
		}
		plans[i] = slices.AppendSeq(plans[i], slices.Chunk(calm[i], 6))
		if *topology == "single" { // in production one world's rollover lets all rebuild, so the calm rounds come last
			shuffle(random, plans[i])
		}
		for _, k := range shared[i] {
			round := &plans[i][random.IntN(len(plans[i]))]
			*round = slices.Insert(*round, random.IntN(len(*round)+1), k)
		}
	}
	return plans
}

func shuffle[T any](random *rand.Rand, list []T) {
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}
