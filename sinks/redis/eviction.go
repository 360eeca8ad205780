package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// Under an allkeys-* policy a full Redis takes every write, and drops other keys without a word. It may drop the
// ledger too, and the copy that this starts would fill it again, for ever.

const (
	// youngLedger is the age under which the eviction of a ledger shows that a new copy would fare no better. Upserts
	// then wait for as long.
	youngLedger = time.Hour
	// lossesWithoutInfo is how many young ledgers must be lost before eviction is blamed without seeing the counters.
	lossesWithoutInfo = 3
)

// memory is what INFO says of eviction, over all masters. It is zero if the user may not ask.
type memory struct {
	// limits changes with any master's maxmemory or policy.
	limits string
	// policy is one that evicts any key, or "", and evicted counts the keys that the masters with one have evicted.
	policy  string
	evicted int64
}

func (s *Sink) readMemory(ctx context.Context) (memory, error) {
	m, err := s.askMasters(ctx)
	if serverMessage(err) != "" {
		return memory{}, nil
	}
	return m, err
}

func (s *Sink) askMasters(ctx context.Context) (m memory, err error) {
	t, err := s.readTopology(ctx)
	if err != nil {
		return m, err
	}
	for _, ledger := range t.masters {
		node := redis.Cmdable(s.client)
		if s.cluster != nil {
			if node, err = s.cluster.MasterForKey(ctx, s.ledgers[ledger]); err != nil {
				return m, classify(err)
			}
		}
		reply, err := node.Info(ctx).Result()
		if err != nil {
			return m, classify(err)
		}
		info := sinkfacts.ParseInfo(reply)
		m.limits += info["maxmemory"] + " " + info["maxmemory_policy"] + " "
		if strings.HasPrefix(info["maxmemory_policy"], "allkeys-") && info["maxmemory"] != "0" {
			m.policy, m.evicted = info["maxmemory_policy"], m.evicted+numberIn(info["evicted_keys"])
		}
	}
	return m, nil
}

// evictions is what this process knows of the keys and ledgers that Redis has evicted.
type evictions struct {
	mu sync.Mutex
	// atLedger is from when a ledger was last made anew, at ledgerMadeAt. youngLosses counts those lost young in a row.
	atLedger     memory
	ledgerMadeAt time.Time
	youngLosses  int

	// cause is from when eviction was last blamed, for the pause or for the damaged generations.
	cause       memory
	pausedUntil time.Time
	damaged     map[int64]bool
}

// noteNewLedger pauses upserts if the ledger replaces a young one that was evicted.
func (e *evictions) noteNewLedger(now memory) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.youngLosses++; time.Since(e.ledgerMadeAt) > youngLedger {
		e.youngLosses = 0
	}
	if e.youngLosses > 0 && now.evicted > e.atLedger.evicted || now.limits == "" && e.youngLosses >= lossesWithoutInfo {
		e.cause, e.pausedUntil = now, time.Now().Add(youngLedger)
	}
	e.atLedger, e.ledgerMadeAt = now, time.Now()
}

// pause returns why upserts must wait, or "".
func (e *evictions) pause() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case time.Now().After(e.pausedUntil):
		return ""
	case e.cause.limits == "":
		return "Redis keeps losing the ledger, probably by eviction at its maxmemory, so upserts wait: raise maxmemory " +
			"or set maxmemory-policy to noeviction, grant the Redis user +info, and restart Driftless"
	}
	return fmt.Sprintf("Redis evicted the ledger at its maxmemory, and would again (the eviction policy is %s), so "+
		"upserts wait: raise maxmemory, or set maxmemory-policy to noeviction", e.cause.policy)
}

// checkEviction fails while eviction has left a mapping incomplete. Lacking holds the generations that miss a key. Once
// the memory settings have changed, it returns the incomplete ones as wiped, so that they are copied again.
func (s *Sink) checkEviction(
	ctx context.Context, generations []sinks.Generation, lacking map[int64]bool,
) (wiped []int64, err error) {
	// A newer generation writes the keys of an older one again.
	newest := map[string]int64{}
	for _, g := range generations {
		newest[g.Owner] = max(newest[g.Owner], g.Number)
	}
	e := &s.evictions
	e.mu.Lock()
	suspects := slices.DeleteFunc(slices.Sorted(maps.Values(newest)), func(n int64) bool {
		return !lacking[n] && !e.damaged[n]
	})
	e.mu.Unlock()
	pause := e.pause()
	if len(suspects) == 0 && pause == "" {
		return nil, nil
	}
	now, err := s.readMemory(ctx)
	if err != nil {
		return nil, err
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	known := slices.DeleteFunc(slices.Clone(suspects), func(n int64) bool { return !e.damaged[n] })
	switch {
	case now.limits != e.cause.limits && (pause != "" || len(known) > 0):
		e.pausedUntil, e.atLedger = time.Time{}, now
		return known, nil
	case pause != "":
		return nil, errors.New(pause)
	case now.evicted == 0 && len(known) == 0:
		return nil, nil // Somebody deleted the keys, which is for verify to find.
	}
	e.cause, e.damaged = now, map[int64]bool{}
	for _, n := range suspects {
		e.damaged[n] = true
	}
	return nil, fmt.Errorf("keys are missing, since Redis has evicted some at its maxmemory (the eviction policy is %s): "+
		"raise maxmemory or set maxmemory-policy to noeviction, which starts a new copy; or give the mappings a ttl if "+
		"missing keys are fine", now.policy)
}
