package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// A cluster has too many ledgers to write each echo to all. Its first ledger therefore holds, beside the echo, how
// many calls every ledger had counted at that checkpoint. An echo then costs only as much as has changed, and a new
// term compares the counts to find a ledger that has lost writes.

// lastEcho is what the first ledger of a cluster remembers of the step to its echo.
type lastEcho struct {
	// Echo differs from the ledger's echo if an earlier version has led since. The saved counts are then out of date.
	Echo     string `json:"echo"`
	Previous string `json:"previous"`
	// Calls holds, by ledger, the counts at Previous that have changed since.
	Calls map[int]int64 `json:"calls,omitempty"`
}

func (w *writer) field(name string) string { return reserved + name + ":" + w.partition.(string) }

func (w *writer) savedField(ledger int) string { return w.field("saved") + ":" + strconv.Itoa(ledger) }

// Echo implements [sinks.Echoer].
func (s *Sink) Echo(ctx context.Context, partition int) (string, error) {
	values, err := s.client.HMGet(ctx, s.ledgers[0], reserved+"echo:"+strconv.Itoa(partition)).Result()
	if err != nil {
		return "", classify(err)
	}
	return text(values[0]), nil
}

func (w *writer) Echo(ctx context.Context, echo string) error {
	w.echoMu.Lock()
	defer w.echoMu.Unlock()
	counts := make([]int64, len(w.calls))
	// A barrier: writes may go on once those in flight are counted.
	w.inFlight.Lock()
	for ledger := range counts {
		counts[ledger] = w.calls[ledger].Load()
	}
	w.inFlight.Unlock()

	fields := []any{w.field("echo"), echo}
	if w.sink.cluster != nil {
		if err := w.confirmCounts(ctx, counts, echo); err != nil {
			return err
		}
		last := lastEcho{Echo: echo, Previous: w.echo, Calls: map[int]int64{}}
		for ledger, count := range counts {
			if count != w.saved[ledger] {
				last.Calls[ledger], fields = w.saved[ledger], append(fields, w.savedField(ledger), count)
			}
		}
		encoded, _ := json.Marshal(last) // It holds only text and numbers.
		fields = append(fields, w.field("last"), encoded)
	}
	if err := w.changeAll(ctx, []*call{w.newCall(echoScript, 0, nil, 0, fields...)}); err != nil {
		return err
	}
	w.echo, w.saved = echo, counts
	return nil
}

// confirmCounts fails if a ledger of the cluster has counted fewer calls than the next echo is to vouch for.
//
// It first makes a counted call on each master. A master that later loses an earlier write loses that call too, which
// the next Check or Echo notices without asking any other ledger. That fails when slots have moved, so then all are.
func (w *writer) confirmCounts(ctx context.Context, counts []int64, echo string) error {
	now, err := w.sink.readTopology(ctx)
	if err != nil {
		return err
	}
	// The first ledger gets the echo last, together with the counts.
	calls := []*call{w.newCall(echoScript, 0, nil, 0)}
	for _, ledger := range now.masters[1:] {
		calls = append(calls, w.newCall(echoScript, ledger, nil, 0, w.field("echo"), echo))
	}
	if err := w.changeAll(ctx, calls); err != nil {
		return err
	}
	calls = nil
	for ledger, count := range counts {
		if (count != w.saved[ledger] || now.slots != w.confirmedSlots) && !slices.Contains(now.masters, ledger) {
			calls = append(calls, w.newCall(checkScript, ledger, nil, 0, 0))
		}
	}
	for chunk := range slices.Chunk(calls, ledgersAtOnce) {
		if w.send(ctx, chunk); firstError(chunk) != nil {
			return firstError(chunk)
		}
	}
	w.confirmedSlots = now.slots
	w.masters.Store(&now.masters)
	return nil
}

// resolveEchoes turns the echo that Lead found in each ledger of a cluster into the newest checkpoint whose writes that
// ledger has: the last one, the one before, or none.
func (w *writer) resolveEchoes(ctx context.Context, echoes []string) error {
	fields := []string{w.field("last")}
	for ledger := range echoes {
		fields = append(fields, w.savedField(ledger))
	}
	values, err := w.sink.client.HMGet(ctx, w.sink.ledgers[0], fields...).Result()
	if err != nil {
		return classify(err)
	}
	var last lastEcho
	current := json.Unmarshal([]byte(text(values[0])), &last) == nil && last.Echo == echoes[0]
	for ledger := range echoes {
		w.saved[ledger] = numberIn(text(values[1+ledger]))
		before, changed := last.Calls[ledger]
		switch count := w.calls[ledger].Load(); {
		case !current:
		case count >= w.saved[ledger]:
			echoes[ledger] = last.Echo
		case changed && count >= before:
			echoes[ledger] = last.Previous
		default:
			echoes[ledger] = ""
		}
	}
	// Only saved counts that all ledgers have reached may serve as the next echo's predecessor.
	if current && !slices.ContainsFunc(echoes, func(echo string) bool { return echo != last.Echo }) {
		w.echo = last.Echo
	}
	return nil
}

// topology is how the slots lie on the servers.
type topology struct {
	// masters holds one ledger of each master, starting with ledger 0, so that a cluster without slots fails a check.
	masters []int
	// slots changes whenever a slot moves or a master is replaced.
	slots string
}

func (s *Sink) readTopology(ctx context.Context) (topology, error) {
	t := topology{masters: []int{0}}
	if s.cluster == nil {
		return t, nil
	}
	ranges, err := s.cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // The client needs this right anyway.
	if err != nil {
		return t, classify(err)
	}
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return a.Start - b.Start })
	seen := map[string]bool{}
	var slots []byte
	for _, r := range ranges {
		if len(r.Nodes) == 0 {
			continue
		}
		if !seen[r.Nodes[0].ID] && r.Start != 0 {
			t.masters = append(t.masters, r.Start)
		}
		seen[r.Nodes[0].ID], slots = true, fmt.Appendln(slots, r.Start, r.End, r.Nodes[0].ID)
	}
	t.slots = string(slots)
	return t, nil
}
