package state_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

func newStore(t *testing.T) (*state.Store, *mongo.Database) {
	t.Helper()
	t.Parallel()
	client, err := mongo.Connect(options.Client().ApplyURI(testenv.Mongo(t)))
	must(t, err)
	db := client.Database(testenv.Name(t))
	t.Cleanup(func() {
		must(t, db.Drop(context.Background()))
		must(t, client.Disconnect(context.Background()))
	})
	return state.NewStore(db, "shop"), db
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func acquire(t *testing.T, store *state.Store, partition, partitions int) *state.Lease {
	t.Helper()
	lease, err := store.Acquire(t.Context(), state.Bid{Name: "$process"}, partition, partitions, time.Hour)
	if err != nil || lease == nil {
		t.Fatalf("no lease: %v", err)
	}
	return lease
}

func TestOneOfManyBiddersGetsTheLease(t *testing.T) {
	store, _ := newStore(t)
	leases := make([]*state.Lease, 8)
	var bidders sync.WaitGroup
	for i := range leases {
		bidders.Go(func() {
			var err error
			if leases[i], err = store.Acquire(t.Context(), state.Bid{Name: "bidder"}, 0, 1, time.Hour); err != nil {
				t.Error(err)
			}
		})
	}
	bidders.Wait()
	granted := 0
	for _, lease := range leases {
		if lease != nil {
			granted++
		}
	}
	if granted != 1 {
		t.Errorf("%d leases were granted", granted)
	}
}

func TestCommandThatRunsSomeSinksGivesWayToAService(t *testing.T) {
	store, _ := newStore(t)
	for _, c := range []struct{ partial, granted bool }{{true, true}, {true, false}, {false, true}, {false, false}, {true, false}} {
		lease, err := store.Acquire(t.Context(), state.Bid{Name: "process", Partial: c.partial}, 0, 1, time.Hour)
		if err != nil || (lease != nil) != c.granted {
			t.Fatalf("%+v: got %v, %v", c, lease, err)
		}
	}
}

func TestDeposedLeaderChangesNoState(t *testing.T) {
	store, _ := newStore(t)
	ctx, old := t.Context(), acquire(t, store, 0, 1)
	oldLane, err := old.BeginTerm(ctx, "redis", 41)
	must(t, err)
	must(t, old.Release(ctx))

	successor := acquire(t, store, 0, 1)
	lane, err := successor.BeginTerm(ctx, "redis", 0)
	must(t, err)
	_, err = successor.UpdateCatalog(ctx, "redis", nil, func(*state.Catalog) {})
	must(t, err)
	if oldLane.Term != 42 || lane.Term != 43 {
		t.Errorf("the terms are %d and %d", oldLane.Term, lane.Term)
	}

	_, beginning := old.BeginTerm(ctx, "redis", 0)
	_, updating := old.UpdateCatalog(ctx, "redis", nil, func(c *state.Catalog) { c.LastGeneration++ })
	for name, err := range map[string]error{
		"renew": old.Renew(ctx), "release": old.Release(ctx), "begin a term": beginning, "update the catalog": updating,
		"save a checkpoint": old.SaveCheckpoint(ctx, oldLane, state.Checkpoint{}, state.Checkpoint{}),
		"save a problem":    old.SaveProblems(ctx, "redis", state.Problems{}),
		"record a letter":   old.LettersOf("redis", "items", 1).Record(ctx, []state.Letter{letter(1, 10)}),
	} {
		if !errors.Is(err, state.ErrDeposed) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestNumberOfPartitionsChangesOnlyWhileNoLeaseIsHeld(t *testing.T) {
	store, _ := newStore(t)
	ctx, ofThree := t.Context(), acquire(t, store, 2, 3)
	if lease, err := store.Acquire(ctx, state.Bid{Name: "other"}, 0, 2, time.Hour); lease != nil || !errors.Is(err, state.ErrOtherLayout) {
		t.Fatalf("got %v, %v", lease, err)
	}
	must(t, ofThree.Release(ctx))
	ofTwo := acquire(t, store, 0, 2)
	_, err := ofTwo.UpdateCatalog(ctx, "redis", nil, func(*state.Catalog) {})
	must(t, err)
	if _, err := ofThree.UpdateCatalog(ctx, "redis", nil, func(*state.Catalog) {}); !errors.Is(err, state.ErrDeposed) {
		t.Errorf("a leader of the old layout got %v", err)
	}
}

func TestConcurrentCatalogChangesAllHold(t *testing.T) {
	store, _ := newStore(t)
	var partitions sync.WaitGroup
	for partition := range 4 {
		lease := acquire(t, store, partition, 4)
		partitions.Go(func() {
			var known *state.Catalog
			var err error
			for range 3 {
				if known, err = lease.UpdateCatalog(t.Context(), "redis", known, func(c *state.Catalog) { c.LastGeneration++ }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	partitions.Wait()
	if catalog, err := store.Catalog(t.Context(), "redis", 0); err != nil || catalog.LastGeneration != 12 {
		t.Errorf("12 changes gave %d (%v)", catalog.LastGeneration, err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	store, db := newStore(t)
	ctx := t.Context()
	for collection, id := range map[string]string{"leases": "shop", "catalogs": "shop/redis", "lanes": "shop/redis/0"} {
		_, err := db.Collection("driftless_"+collection).InsertOne(ctx, bson.M{
			"_id": id, "deployment": "shop", "format": state.NewestFormat + 1, "holders": 1, "targets": 1, "next": 1,
		})
		must(t, err)
	}
	_, leasing := store.Acquire(ctx, state.Bid{Name: "process"}, 0, 1, time.Hour)
	_, catalogs := store.CatalogRevisions(ctx)
	_, lanes := store.Lanes(ctx)
	for _, err := range []error{leasing, catalogs, lanes} {
		if !errors.Is(err, state.ErrNewerFormat) {
			t.Errorf("got %v", err)
		}
	}
}

func TestCatalogHasTheNewestFormatOnlyWhileItNeedsItAndReadsBackAsItWasChanged(t *testing.T) {
	store, _ := newStore(t)
	lease := acquire(t, store, 0, 1)
	var known *state.Catalog
	for i, step := range []struct {
		targets []state.Target
		format  int
	}{
		{[]state.Target{{}}, 1},
		{[]state.Target{{}, {Definition: mapping.Definition{Except: []string{"shop.tmp"}}}}, 2},
		{[]state.Target{{Paused: true}, {}, {Owner: "c"}}, 2},
		{[]state.Target{{Forgotten: []string{"may"}}}, 2},
		{[]state.Target{{Generations: []state.Generation{{Refills: []state.DeletedIndex{{Index: "may"}}}}}}, 2},
		{nil, 1},
		{[]state.Target{{Owner: "a"}}, 1},
	} {
		var err error
		known, err = lease.UpdateCatalog(t.Context(), "redis", known, func(c *state.Catalog) { c.Targets = step.targets })
		must(t, err)
		stored, err := store.Catalog(t.Context(), "redis", 0)
		if must(t, err); stored.Format != step.format || !cmp.Equal(known, stored, cmpopts.EquateEmpty()) {
			t.Errorf("step %d: the format is %d: %s", i, stored.Format, cmp.Diff(known, stored, cmpopts.EquateEmpty()))
		}
	}
}

func TestLaneHasTheNewestFormatOnlyWhileItHasJobsAndReadsBackAsItWasSaved(t *testing.T) {
	store, db := newStore(t)
	ctx, lease := t.Context(), acquire(t, store, 0, 1)
	lane, err := lease.BeginTerm(ctx, "redis", 0)
	must(t, err)
	job, token := state.Job{Kind: state.CatchUp}, state.Position{Token: bson.Raw{5, 0, 0, 0, 0}}
	for i, step := range []struct {
		next   state.Checkpoint
		format int32
	}{
		{state.Checkpoint{Position: token}, 1},
		{state.Checkpoint{Copies: []state.Copy{{Generation: 1}}}, 1},
		{state.Checkpoint{Copies: []state.Copy{{Generation: 1, Done: true}, {Generation: 2}}, Jobs: []state.Job{job}}, 2},
		{state.Checkpoint{Copies: []state.Copy{{Generation: 2}}, Position: token}, 2},
		{state.Checkpoint{}, 1},
	} {
		step.next.Echo = fmt.Sprint("echo", i)
		must(t, lease.SaveCheckpoint(ctx, lane, lane.Next, step.next))
		lane.Previous, lane.Next = lane.Next, step.next
		stored, err := store.Lanes(ctx)
		must(t, err)
		raw, err := db.Collection("driftless_lanes").FindOne(ctx, bson.M{}).Raw()
		must(t, err)
		if diff := cmp.Diff(lane, stored[0], cmpopts.EquateEmpty()); diff != "" || raw.Lookup("format").Int32() != step.format {
			t.Errorf("step %d: the format is %v: %s", i, raw.Lookup("format"), diff)
		}
	}
}

func letter(id any, version sinks.Version) state.Letter {
	kind, data, _ := bson.MarshalValue(id)
	return state.Letter{Document: state.Document{ID: bson.RawValue{Type: kind, Value: data}}, Version: version, Reason: "bad \xff"}
}

func TestOnlyALaterOutcomeReplacesOrClearsALetter(t *testing.T) {
	store, _ := newStore(t)
	ctx, letters := t.Context(), acquire(t, store, 0, 1).LettersOf("redis", "items", 1)
	document := letter(1, 0).Document
	expect := func(want sinks.Version) {
		t.Helper()
		if versions, err := letters.Versions(ctx, []state.Document{document}); err != nil || versions[0] != want {
			t.Fatalf("the letter has version %v, not %d (%v)", versions, want, err)
		}
	}
	must(t, letters.Record(ctx, []state.Letter{letter(1, 20)}))
	must(t, letters.Record(ctx, []state.Letter{letter(1, 10)}))
	must(t, letters.Clear(ctx, []state.Outcome{{Document: document, Version: 19}}))
	expect(20)
	must(t, letters.Record(ctx, []state.Letter{letter(1.0, 30)}))
	expect(30)
	must(t, letters.Clear(ctx, []state.Outcome{{Document: document, Version: 31}}))
	expect(0)
}
