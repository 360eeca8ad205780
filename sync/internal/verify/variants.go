package verify

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// variantsAtOnce keeps the reads for one point in time well within the history that MongoDB holds.
const variantsAtOnce = 200

// compare fills in how the sink differs. A body that differs may only have its joined documents in another order, so it
// is compared again with its variants.
func (r *run) compare(ctx context.Context, expected []expectation) error {
	pending := make([]*expectation, len(expected))
	for i := range expected {
		pending[i] = &expected[i]
	}
	err := r.compareWith(ctx, pending, nil)
	if _, audits := r.Sink.(sinks.Auditor); err != nil || !audits || r.Mapping.Shuffled(0, false) == nil {
		return err
	}
	// One order and its reverse show every open order of distinct items. Where items repeat, it can take more.
	for _, orders := range []int{1, 8} {
		pending = slices.DeleteFunc(pending, func(e *expectation) bool { return !e.found.Stale })
		for some := range slices.Chunk(pending, variantsAtOnce) {
			variants, err := r.readVariants(ctx, some, orders)
			if err == nil {
				err = r.compareWith(ctx, some, variants)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) compareWith(ctx context.Context, expected []*expectation, variants [][][]byte) (err error) {
	if len(expected) == 0 {
		return nil
	}
	writes := make([]sinks.Write, len(expected))
	for i, e := range expected {
		writes[i] = e.Write
	}
	var differences []sinks.Difference
	var unseen sinks.Unseen
	if auditor, ok := r.Sink.(sinks.Auditor); ok {
		differences, unseen, err = auditor.Audit(ctx, r.Generation, writes, variants)
	} else {
		differences, err = r.Sink.Compare(ctx, r.Generation, writes)
	}
	for i := range differences {
		expected[i].found = differences[i]
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for omission := range unseen {
		// Field names can come from the data, so there may be any number.
		if len(r.result.Unseen) >= maxUnseen && !r.result.Unseen[omission] {
			omission.Field = "..."
		}
		r.result.Unseen[omission] = true
	}
	return err
}

// readVariants reads each document in so many random orders and their reverses. All reads are at one time, or a change
// between two of them would pass for an effect of the order.
func (r *run) readVariants(ctx context.Context, expected []*expectation, orders int) ([][][]byte, error) {
	documents, positions := make([]state.Document, len(expected)), map[placed]int{}
	for i, e := range expected {
		documents[i], positions[e.placed()] = e.document, i
	}
	variants := make([][][]byte, len(expected))
	collect := func(read []expectation) error {
		for _, e := range read {
			if i, wanted := positions[e.placed()]; wanted {
				variants[i] = append(variants[i], e.Body)
			}
		}
		return nil
	}
	at, err := r.Source.Now(ctx)
	if err != nil {
		return nil, err
	}
	for range orders {
		seed := rand.Int64()
		for _, reverse := range []bool{false, true} {
			q := snapshot.Query{Mapping: r.Mapping.Shuffled(seed, reverse), NotBefore: at, Exactly: true}
			if err := r.read(ctx, q, documents, collect); err != nil {
				return nil, err
			}
		}
	}
	return variants, nil
}

// Compare says how the sink differs from the upsert of one document, and what could not be compared.
func (j Job) Compare(
	ctx context.Context, d state.Document, wanted sinks.Write,
) (sinks.Difference, sinks.Unseen, error) {
	r, expected := &run{Job: j, result: Result{Unseen: sinks.Unseen{}}}, []expectation{{Write: wanted, document: d}}
	err := r.compare(ctx, expected)
	return expected[0].found, r.result.Unseen, err
}
