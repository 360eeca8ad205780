package apply

import (
	"context"
	"log/slog"
	"sync"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/health"
)

// DeleteAhead applies only the deletes and invalidations of events that the tail has not come to. It may run beside
// Apply, since it stores nothing else and the tail repeats all of it in order.
func (g *Generation) DeleteAhead(ctx context.Context, events []changestream.Event) error {
	ahead := &Generation{
		InSink: g.InSink, Mapping: g.Mapping, Partition: g.Partition, Since: g.Since, Record: g.Record, Source: g.Source,
		Writer:  &deletesOnly{Writer: g.Writer, skipped: map[mapping.Location]sinks.Version{}},
		Letters: noLetters{}, Monitor: health.NewMonitor(slog.New(slog.DiscardHandler)),
		maybeWrongCluster: g.maybeWrongCluster,
	}
	ahead.collations.Store(g.collations.Load())
	changes, _ := ahead.Collect(events)
	if changes.Empty() {
		return nil
	}
	return ahead.Apply(ctx, changes)
}

// deletesOnly sends the writes that have no body, once, and calls all writes superseded.
type deletesOnly struct {
	sinks.Writer
	mu sync.Mutex
	// skipped holds the writes that were not sent. A delete that would have lost to one of them is not sent either.
	skipped map[mapping.Location]sinks.Version
}

func (w *deletesOnly) Write(ctx context.Context, g sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	results := make([]sinks.Result, len(writes))
	var deletes []sinks.Write
	w.mu.Lock()
	for i, write := range writes {
		results[i].Outcome = sinks.Superseded
		if write.Body != nil {
			w.skipped[write.Location] = max(w.skipped[write.Location], write.Version)
		} else if write.Version > w.skipped[write.Location] {
			deletes = append(deletes, write)
		}
	}
	w.mu.Unlock()
	if len(deletes) == 0 {
		return results, nil
	}
	_, err := w.Writer.Write(ctx, g, deletes)
	return results, err
}

// noLetters drops what Apply would record. Apply never reads letters.
type noLetters struct{ DeadLetters }

func (noLetters) Record(context.Context, []state.Letter) error { return nil }
func (noLetters) Clear(context.Context, []state.Outcome) error { return nil }
