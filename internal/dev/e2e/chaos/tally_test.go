package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// tally counts, over all worlds, the faults that took effect.
type tally struct {
	mu     sync.Mutex
	faults map[string]map[string]int // by kind and target

	total, partitioned, rounds, calmRounds, writes int
	searches, completeSearches                     int
}

func (c *tally) addFault(kind, target string, partitions int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.faults[kind] == nil {
		c.faults[kind] = map[string]int{}
	}
	c.faults[kind][target]++
	if c.total++; c.total%max(1, *faultCount/80) == 0 {
		fmt.Printf("%s: fault %d was %s (%s)\n", time.Now().Format(time.TimeOnly), c.total, kind, target)
	}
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

func (c *tally) addSearch(complete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.searches++
	if complete {
		c.completeSearches++
	}
}

func (c *tally) report(t *testing.T) {
	var table strings.Builder
	for _, k := range kinds {
		if k.quota() == 0 {
			continue
		}
		count, targets := 0, []string{}
		for _, target := range slices.Sorted(maps.Keys(c.faults[k.name])) {
			count += c.faults[k.name][target]
			targets = append(targets, fmt.Sprint(target, " ", c.faults[k.name][target]))
		}
		fmt.Fprintf(&table, "\n%-18s %4d  %s", k.name, count, strings.Join(targets, ", "))
	}
	t.Logf("seed %d: %d faults, %d of them with three partitions, during %d writes; "+
		"%d rounds ended exact, %d of them without a rebuild; %d of %d searches got a complete answer%s",
		*seed, c.total, c.partitioned, c.writes, c.rounds, c.calmRounds, c.completeSearches, c.searches, &table)
}
