package sync

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

func TestLeaderOfAPartitionThatNoLongerExistsStopsAtItsNextPoll(t *testing.T) {
	t.Parallel()
	client := connect(t)
	db := client.Database(testenv.Name(t))
	t.Cleanup(func() { _ = db.Drop(context.Background()) })
	lanes := []Lane{{Name: "sink", Sink: struct{ sinks.Sink }{}}}
	s, err := New(Options{Source: client, State: db, Partitions: 2, Lanes: lanes})
	testenv.Must(t, err)
	lead := func(partition, partitions int, lease time.Duration) (*state.Lease, *state.Catalog) {
		t.Helper()
		held, err := s.store.Acquire(t.Context(), state.Bid{Name: "test"}, partition, partitions, lease)
		testenv.Must(t, err)
		catalog, err := held.UpdateCatalog(t.Context(), "sink", func(*state.Catalog) {})
		testenv.Must(t, err)
		return held, catalog
	}

	expired, catalog := lead(1, 2, 0)
	paused := s.newCandidate(1, role{lanes: lanes}).lanes[0].newTerm(t.Context(), expired)
	paused.takeCatalog(catalog)
	paused.progress = newProgress(state.Checkpoint{})
	testenv.Must(t, paused.poll(t.Context()))
	lead(0, 1, time.Hour)
	if err := paused.poll(t.Context()); !errors.Is(err, state.ErrDeposed) {
		t.Errorf("the poll ended with %v", err)
	}
}
