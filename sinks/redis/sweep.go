package redis

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/driftless-sync/driftless/sinks"
)

// Sweep raises the owner's floor in every ledger, which stops further writes below it, and then removes what is there.
func (w *writer) Sweep(ctx context.Context, owner string, below int64) error {
	id := ownerID(owner)
	step := "raise"
	if below == math.MaxInt64 {
		// The floor goes only just above the owner's newest generation, so that the owner can come back.
		step = "retire"
	}
	below = max(below, 1)
	calls := w.callEach(sweepScript, id, step, encodeNumber(below), encodeNumber(below-1))
	if err := w.changeAll(ctx, calls); err != nil {
		return err
	}
	// floors holds the floor of each ledger that may have records below it.
	floors := map[int]int64{}
	var finishes []*call
	for _, c := range calls {
		if len(c.reply) > 0 {
			floors[c.ledger] = decodeNumber(text(c.reply[0]))
			finishes = append(finishes, w.newCall(sweepScript, c.ledger, nil, 0, id, "finish", c.reply[0]))
		}
	}

	// A scan can miss entries if the ledger changes servers under it, so only a pass that finds nothing ends the work.
	for pending := slices.Sorted(maps.Keys(floors)); len(pending) > 0; {
		var err error
		if pending, err = w.sweepOnce(ctx, id, pending, floors); err != nil {
			return err
		}
	}
	return w.changeAll(ctx, finishes)
}

// sweepOnce makes one pass over the ledgers, and returns those in which it found something.
func (w *writer) sweepOnce(ctx context.Context, id string, ledgers []int, floors map[int]int64) ([]int, error) {
	found := map[int]bool{}
	swept := func(ledger int, r record) bool { return r.owner == id && r.generation < floors[ledger] }
	err := w.sink.scanLedgers(ctx, ledgers, swept, func(fields []string, _ []sinks.Version) error {
		var calls []*call
		for _, g := range w.sink.groupFields(fields) {
			found[g.ledger] = true
			c := w.newCall(sweepScript, g.ledger, g.keys(fields), len(g.positions), id, "remove")
			c.words, calls = g.appendFields(c.words, fields), append(calls, c)
		}
		return w.changeAll(ctx, calls)
	})
	return slices.Sorted(maps.Keys(found)), err
}
