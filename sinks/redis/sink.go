// Package redis is the sink for Redis 7 and later and for Valkey: standalone, behind Sentinel, or as a cluster.
//
// Keys hold nothing but their documents, and all generations of a mapping share them. Versions, terms and echoes are
// in a ledger, which a Lua script checks and changes together with the keys. A script is confined to one hash slot, so
// a cluster has a ledger in each. Keys that start with "driftless:" are reserved.
//
// Redis can lose acknowledged writes without any error, so each ledger counts the calls that changed it, and so does
// the writer. A ledger that has counted fewer refuses the writer, as it would one of an earlier term.
package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// Sink is one deployment's part of a Redis database.
type Sink struct {
	client     redis.UniversalClient
	deployment string
	// cluster is the client if it is that of a cluster, and else nil.
	cluster *redis.ClusterClient
	// ledgers holds the key of the only ledger, or in a cluster that of each slot's.
	ledgers []string
	// deleteMemory exceeds sinks.DeleteMemory, because the clock of a promoted replica may be ahead.
	deleteMemory time.Duration
	evictions    evictions
}

var (
	_ sinks.Sink    = (*Sink)(nil)
	_ sinks.Auditor = (*Sink)(nil)
	_ sinks.Counter = (*Sink)(nil)
	_ sinks.Echoer  = (*Sink)(nil)
	_ sinks.Expirer = (*Sink)(nil)
)

// New returns the sink of a deployment, whose name matches [a-z0-9][a-z0-9_-]{0,39}.
//
// The client is a *redis.Client, with or without Sentinel, or a *redis.ClusterClient. It must have MaxRetries -1 and
// ContextTimeoutEnabled, and must not read from replicas. The caller closes it.
func New(client redis.UniversalClient, deployment string) *Sink {
	ledger := sinkfacts.Ledger(deployment)
	s := &Sink{client: client, deployment: deployment, ledgers: []string{ledger}, deleteMemory: 2 * sinks.DeleteMemory}
	if cluster, ok := client.(*redis.ClusterClient); ok {
		s.cluster, s.ledgers = cluster, make([]string, slotCount)
		for slot, tag := range slotTags() {
			s.ledgers[slot] = ledger + ":{" + tag + "}"
		}
	}
	return s
}

// Survey implements [sinks.Sink]. Terms and generations reach the first ledger of each master before its others, so
// those are read only if a first one is lost.
func (s *Sink) Survey(ctx context.Context, partition int) (sinks.Survey, error) {
	t, err := s.readTopology(ctx)
	if err != nil {
		return sinks.Survey{}, err
	}
	survey, found, err := s.surveyLedgers(ctx, partition, t.masters)
	if err == nil && found < len(t.masters) && s.cluster != nil {
		survey, _, err = s.surveyLedgers(ctx, partition, s.allLedgers())
	}
	return survey, err
}

// surveyLedgers also counts the ledgers that exist.
func (s *Sink) surveyLedgers(ctx context.Context, partition int, all []int) (survey sinks.Survey, found int, _ error) {
	fields := []string{reserved + "format", reserved + "term:" + strconv.Itoa(partition), reserved + "generation"}
	for ledgers := range slices.Chunk(all, ledgersAtOnce) {
		pipeline := s.client.Pipeline()
		replies := make([]*redis.SliceCmd, len(ledgers))
		for i, ledger := range ledgers {
			replies[i] = pipeline.HMGet(ctx, s.ledgers[ledger], fields...)
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return sinks.Survey{}, 0, classify(err)
		}
		for _, reply := range replies {
			values := reply.Val()
			if stored := text(values[0]); stored == firstFormat || stored == newestFormat {
				found++
			} else if stored != "" {
				return sinks.Survey{}, 0, formatError(stored)
			}
			survey.Term = max(survey.Term, numberIn(text(values[1])))
			survey.Generation = max(survey.Generation, decodeNumber(text(values[2])))
		}
	}
	return survey, found, nil
}

// Lead implements [sinks.Sink].
func (s *Sink) Lead(ctx context.Context, partition int, term int64) (sinks.Writer, []string, error) {
	w := &writer{
		sink:      s,
		partition: strconv.Itoa(partition),
		term:      fmt.Sprintf("%020d", term),
		calls:     make([]atomic.Int64, len(s.ledgers)),
		unpruned:  make([]atomic.Int32, len(s.ledgers)),
		saved:     make([]int64, len(s.ledgers)),
	}
	echoes, madeLedger := make([]string, len(s.ledgers)), false
	for ledgers := range slices.Chunk(s.allLedgers(), ledgersAtOnce) {
		calls := make([]*call, len(ledgers))
		for i, ledger := range ledgers {
			calls[i] = s.newCall(leadScript, ledger, 0, 2)
			calls[i].words = append(calls[i].words, w.partition, w.term)
		}
		s.send(ctx, calls)
		if err := firstError(calls); err != nil {
			return nil, nil, err
		}
		for _, c := range calls {
			echoes[c.ledger], madeLedger = text(c.reply[0]), madeLedger || integer(c.reply[2]) == 1
			w.calls[c.ledger].Store(integer(c.reply[1]))
		}
	}
	if madeLedger {
		now, err := s.readMemory(ctx)
		if err != nil {
			return nil, nil, err
		}
		s.evictions.noteNewLedger(now)
	}
	if s.cluster != nil {
		if err := w.resolveEchoes(ctx, echoes); err != nil {
			return nil, nil, err
		}
	}
	slices.Sort(echoes)
	return w, slices.Compact(echoes), nil
}

// text returns a string in a reply, or "" for nil.
func text(value any) string {
	s, _ := value.(string)
	return s
}

func integer(value any) int64 {
	n, _ := value.(int64)
	return n
}

// numberIn is 0 for a field that is missing.
func numberIn(field string) int64 {
	n, _ := strconv.ParseInt(field, 10, 64)
	return n
}
