package lane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

const sinkCheckTimeout = 30 * time.Second

// CheckSink fails if the sink has lost our writes. It records what else is lost, and notes the blocked indexes.
func (t *term) CheckSink(ctx context.Context) error {
	var generations []sinks.Generation
	for target, g := range t.Catalog.Current().Generations() {
		if !target.Left && g.Stage >= state.Copying && !g.Wiped {
			generations = append(generations, target.InSink(g))
		}
	}
	found, refusal := t.check(ctx, generations)
	if refusal != nil &&
		(errors.Is(refusal, sinks.ErrFenced) || failure.Classify(refusal) != failure.Transient || ctx.Err() != nil) {
		return fmt.Errorf("checking the sink: %w", refusal)
	}
	// A sink that is full or blocked can still take the deletes, or the new generation, that would cure it.
	if t.lane.sinkCheck.Set(refusal); refusal == nil || len(found.Blocked) > 0 {
		t.blocked.Store(&found.Blocked)
		t.passOnBlocks()
	}
	if len(found.Wiped)+len(found.Deleted) == 0 {
		return nil
	}
	// The catalog comes first: once the sink has let go of an index, nothing shows that it was deleted.
	if err := t.Catalog.RecordLosses(found); err != nil {
		return err
	}
	for _, deleted := range found.Deleted {
		if target, g := t.Catalog.Current().Generation(deleted.Generation); g != nil && !g.Wiped {
			err := t.Checkpoints.Writer.(sinks.IndexWriter).
				ReleaseIndex(ctx, target.InSink(g), deleted.Name, deleted.ID, target.Forgets(deleted.Name))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *term) check(ctx context.Context, generations []sinks.Generation) (found sinks.Findings, err error) {
	ctx, cancel := context.WithTimeout(ctx, sinkCheckTimeout)
	defer cancel()
	// Two lanes that begin on an empty server at once only find each other later.
	if check := t.lane.opts.CheckStore; check != nil {
		if err := check(ctx); errors.Is(err, failure.ErrSharedStore) {
			return found, err
		}
	}
	if indexes, ok := t.Checkpoints.Writer.(sinks.IndexWriter); ok {
		return indexes.CheckIndexes(ctx, generations)
	}
	found.Wiped, err = t.Checkpoints.Writer.Check(ctx, generations)
	return found, err
}

// passOnBlocks tells each generation what the last check has found.
func (t *term) passOnBlocks() {
	reasons := map[int64]map[string]string{}
	if blocked := t.blocked.Load(); blocked != nil {
		for _, b := range *blocked {
			if reasons[b.Generation] == nil {
				reasons[b.Generation] = map[string]string{}
			}
			reasons[b.Generation][b.Name] = b.Reason
		}
	}
	for _, record := range t.Catalog.Current().Generations() {
		if g := t.Generation(record.Number); g != nil {
			g.SetBlocked(reasons[record.Number])
		}
	}
}

// stuck lists the generations that should be written to, and whose writes the sink does not take.
func (t *term) stuck() (all []state.Stuck) {
	for target, record := range t.Catalog.Current().Generations() {
		g := t.Generation(record.Number)
		if g == nil || !g.Record.Load().Writable() {
			continue
		}
		if text := g.Problem(); text != "" {
			all = append(all, state.Stuck{
				Mapping: target.Definition.Name, Generation: record.Number, Problem: state.Problem{Text: text},
				Replaced: record != target.Newest() && target.Held() == "" && target.Awaits() == nil || target.Requested != nil,
			})
		}
	}
	return all
}
