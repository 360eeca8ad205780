package redis

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// writer is one term of one partition.
type writer struct {
	sink *Sink
	// partition and term are spelt as in a ledger, and boxed once for all commands.
	partition, term any

	// calls holds, for each ledger, the number of this partition's changes that it has or may have applied. Every call
	// carries that number, and a ledger that has counted fewer refuses it. So once a loss is known to have happened
	// before a call was made, no later call can make up the difference.
	calls []atomic.Int64
	// inFlight is read-locked from reading calls until adding to it. Echo waits for it, since a call in flight carries
	// an older number: it would pass the fence after a loss, and bring the count back to what the writer expects.
	inFlight sync.RWMutex

	// unpruned holds, for each ledger, how many records with a deadline were written since a write last pruned it.
	unpruned []atomic.Int32
	// masters holds one ledger of each master, as last read.
	masters atomic.Pointer[[]int]

	echoMu sync.Mutex
	// saved holds each ledger's count of calls at the last echo, whose name is echo. Only a cluster needs them.
	saved []int64
	echo  string
	// confirmedSlots is the topology in which every ledger's count was last confirmed.
	confirmedSlots string
}

// newCall makes a call that is subject to the fence, with room for further arguments.
func (w *writer) newCall(script *script, ledger int, keys []any, room int, arguments ...any) *call {
	c := w.sink.newCall(script, ledger, len(keys), 3+len(arguments)+room)
	c.words = append(append(c.words, keys...), w.partition, w.term, nil)
	c.minCallsAt = len(c.words) - 1
	c.words = append(c.words, arguments...)
	return c
}

// send sends calls that no ledger counts.
func (w *writer) send(ctx context.Context, calls []*call) {
	for _, c := range calls {
		c.words[c.minCallsAt] = w.calls[c.ledger].Load()
	}
	w.sink.send(ctx, calls)
}

// change sends calls that the ledgers count. It fails only if it sent nothing.
func (w *writer) change(ctx context.Context, calls []*call) error {
	w.inFlight.RLock()
	defer w.inFlight.RUnlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	w.send(ctx, calls)
	for _, c := range calls {
		// A call with an unknown outcome counts: if it never lands the term ends, and if it does it hides no loss.
		if serverMessage(c.err) == "" {
			w.calls[c.ledger].Add(1)
		}
	}
	return nil
}

// changeAll sends calls that must all succeed.
func (w *writer) changeAll(ctx context.Context, calls []*call) error {
	for chunk := range slices.Chunk(calls, ledgersAtOnce) {
		if err := cmp.Or(w.change(ctx, chunk), firstError(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// callEach makes a call of the script for every ledger.
func (w *writer) callEach(script *script, arguments ...any) []*call {
	calls := make([]*call, len(w.sink.ledgers))
	for ledger := range calls {
		calls[ledger] = w.newCall(script, ledger, nil, 0, arguments...)
	}
	return calls
}

// Create only records the generation's number: there is nothing to make room for.
func (w *writer) Create(ctx context.Context, generation sinks.Generation, _ []int64) error {
	t, err := newTarget(generation)
	if err != nil {
		return err
	}
	return w.changeAll(ctx, w.callEach(createScript, t.owner, encodeNumber(generation.Number), t.name, t.kind))
}

// Publish only checks the fence: readers see each key as soon as it is written.
func (w *writer) Publish(ctx context.Context, generation sinks.Generation) error {
	if _, err := newTarget(generation); err != nil {
		return err
	}
	return w.checkFence(ctx)
}

func (w *writer) checkFence(ctx context.Context) error {
	calls := []*call{w.newCall(checkScript, 0, nil, 0, 0)}
	w.send(ctx, calls)
	return firstError(calls)
}

// Check asks one ledger of each master, and in a cluster one more to prune it. Generations share the ledgers, so the
// loss of one ends the term.
func (w *writer) Check(ctx context.Context, generations []sinks.Generation) ([]int64, error) {
	const prunedPerCheck = 512
	if w.masters.Load() == nil {
		now, err := w.sink.readTopology(ctx)
		if err != nil {
			return nil, err
		}
		w.masters.Store(&now.masters)
	}
	ledgers := slices.Clone(*w.masters.Load())
	if w.sink.cluster != nil {
		ledgers = append(ledgers, rand.IntN(slotCount))
	}
	lacking := map[int64]bool{}
	run := func(script *script) error {
		calls := make([]*call, len(ledgers))
		for i, ledger := range ledgers {
			calls[i] = w.newCall(script, ledger, nil, 0, prunedPerCheck)
		}
		w.send(ctx, calls)
		for _, c := range calls {
			for _, generation := range c.reply {
				lacking[decodeNumber(text(generation))] = true
			}
		}
		return firstError(calls)
	}
	err := run(roomScript)
	if hasCode(err, "OOM") {
		// A full server has refused the script before it looked at the fence.
		needsRoom := func(g sinks.Generation) bool { return g.Definition.Format != mapping.FormatNone }
		if !slices.ContainsFunc(generations, needsRoom) {
			err = nil
		}
		err = cmp.Or(run(checkScript), err)
	}
	if err != nil {
		return nil, err
	}
	return w.sink.checkEviction(ctx, generations, lacking)
}
