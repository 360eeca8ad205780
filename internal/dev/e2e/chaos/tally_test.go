package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
)

// tally counts, over all worlds, the faults that took effect.
type tally struct {
	mu     sync.Mutex
	faults map[string]map[string]int // by kind and target

	partitioned, rounds, calmRounds, writes int
}

func (c *tally) addFault(kind, target string, partitions int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.faults[kind] == nil {
		c.faults[kind] = map[string]int{}
	}
	c.faults[kind][target]++
	if partitions > 1 {
		c.partitioned++
	}
}

func (c *tally) addRound(calm bool, writes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rounds++
	c.writes += writes
	if calm {
		c.calmRounds++
	}
}

func (c *tally) report(t *testing.T) {
	var table strings.Builder
	total := 0
	for _, k := range kinds {
		count, targets := 0, []string{}
		for _, target := range slices.Sorted(maps.Keys(c.faults[k.name])) {
			count += c.faults[k.name][target]
			targets = append(targets, fmt.Sprint(target, " ", c.faults[k.name][target]))
		}
		total += count
		fmt.Fprintf(&table, "\n%-18s %4d  %s", k.name, count, strings.Join(targets, ", "))
	}
	t.Logf("seed %d: %d faults, %d of them with three partitions, during %d writes; "+
		"%d rounds ended exact, %d of them without a rebuild%s",
		*seed, total, c.partitioned, c.writes, c.rounds, c.calmRounds, &table)
}
