package lane

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

// Each test here fails if two steps of one of the orderings in docs/design.md swap.

func TestTermFencesThenStoresGapsThenEchoesThenOpensTheStream(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.p.end()
		s.do(func() { s.store.lane.Next.Position.Time.T, s.trace = 1000, nil }) // ahead of the source, which is a gap
		s.p = s.start(whole, byID)
		s.expect("survey", "number the term", "fence", "store gap", "echo", "open stream")
	})
}

func TestStreamCoversANewGenerationBeforeItsSinceIsTakenCommittedAndWrittenTo(t *testing.T) {
	play(t, func(s *scene) {
		s.p = s.start(snapshot.Partition{Index: 1, Count: 2})
		s.idle(time.Second)
		s.do(func() { // as partition 0 does
			s.store.catalog.Targets = []state.Target{{Definition: byID, Generations: []state.Generation{{Number: 1, Definition: byID, Stage: state.Copying}}}}
			s.store.catalog.Revision, s.trace = 100, nil
		})
		s.expect("open stream", "now", "save checkpoint", "echo", "write 1")
	})
}

func TestBatchStoresCollectionsWritesStoresGapsAndDropsAndOnlyThenMovesOn(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(itemMapping(mapping.Definition{Collections: []string{"shop.item*"}, Key: "{{$collection}}:{{sku}}:{{_id}}"}))
		var at bson.Timestamp
		s.do(func() {
			s.source.commit(remove(1))
			at, s.held = timeOf(s.source.now()), named("update catalog")
			s.source.oplog[len(s.source.oplog)-1].Before = nil // a missing image
			s.source.oplog = append(s.source.oplog,
				changestream.Event{
					Kind: changestream.Inserted, Time: at, Namespace: mapping.Namespace{DB: "shop", Collection: "items2"}, UUID: snapshot.UUID{3},
					Key: toBSON(bson.M{"_id": int32(4)}), After: toBSON(document{ID: 4, SKU: "c"}),
				},
				changestream.Event{Kind: changestream.Dropped, Time: at, Namespace: items, UUID: uuids[items]})
		})
		s.awaitHeld()
		if pin := s.progress().Pin(9); pin.NotBefore.Before(at) {
			t.Errorf("a read may be as old as %v while the batch of %v is being applied", pin.NotBefore, at)
		}
		s.do(func() { s.held = never })
		s.expect("store collection", "write 1 +items2:c:4", "store gap", "store drop")
		if s.progress().Passed(at) {
			t.Error("the position moved before the drop was acknowledged")
		}
	})
}

func TestOtherOwnersOfALocationAreLookedUpBeforeItIsDeleted(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(itemMapping(mapping.Definition{Key: "{{sku}}"}))
		s.do(func() { s.source.commit(put(document{ID: 2, SKU: "a"})) })
		s.catchUp(t)
		s.do(func() {
			s.trace = nil
			s.source.commit(remove(2))
		})
		s.expect("search", "write 1 +a")
		s.expectNo("write 1 -a")
	})
}

func TestUpsertIsAcknowledgedBeforeTheDeleteOfItsOldRouting(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(itemMapping(mapping.Definition{Format: mapping.FormatSearch, Index: "items", Key: "{{_id}}", Routing: "{{sku}}"}))
		s.do(func() { s.source.commit(put(document{ID: 0, SKU: "moved"})) })
		s.expect("write 1 +0", "write 1 -0")
	})
}

func TestDeadLetterIsStoredBeforeItsDeleteAndLettersAreClearedLast(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() { s.source.commit(put(document{ID: 0, Bad: true})) })
		s.expect("write 1 +0", "record letters", "write 1 -0")
		s.catchUp(t)
		s.do(func() {
			s.trace = nil
			s.source.commit(remove(0))
		})
		s.expect("write 1 -0", "clear letters")
	})
}

func TestCheckpointGoesToTheStateFirstAndNoneFollowsAFailedOne(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() { s.source.commit(remove(0)) })
		s.expect("save checkpoint", "echo")
		s.do(func() {
			s.trace, s.failing, s.held = nil, named("echo"), named("fence")
			s.source.commit(remove(1))
		})
		s.await("term ends")
		if saved := strings.Count(s.lastCalls(), "save checkpoint"); saved != 1 {
			t.Errorf("%d checkpoints were saved:\n%s", saved, s.lastCalls())
		}
	})
}

func TestRangePinsTheCheckpointFromBeforeItsReadUntilItsLateWritesAreUndone(t *testing.T) {
	play(t, func(s *scene) {
		s.held = named("reply to read range 0")
		s.p = s.start(whole, byID)
		s.awaitHeld()
		var deletedAt bson.Timestamp
		s.do(func() {
			s.source.commit(remove(0))
			deletedAt = timeOf(s.source.now())
		})
		passed := func() bool { return !s.store.lane.Next.Position.Through.Before(deletedAt) }
		s.idle(sinks.DeleteMemory + time.Second)
		s.do(func() { s.trace, s.held = nil, named("write 1 -0") })
		s.awaitHeld()
		s.idle(MaxCheckpointAge)
		s.expect("write 1 +0 +1", "read keys", "save checkpoint")
		s.do(func() { s.failing, s.held = named("write 1 -0"), named("fence") })
		s.await("term ends")
		s.do(func() {
			if s.failing, s.held = never, never; passed() {
				t.Error("the checkpoint passed a delete that a late write has undone")
			}
		})
		s.runUntil(t, "the checkpoint has passed the delete", passed)
		s.await("store serving")
		s.expectExact(byID, 1)
	})
}

func TestPartIsRecordedOnlyAfterTheTailHasPassedItAndThatIsCommitted(t *testing.T) {
	play(t, func(s *scene) {
		s.held = named("read range")
		s.p = s.start(whole, byID)
		s.awaitHeld()
		s.do(func() {
			s.held = named("next batch")
			s.source.commit(remove(0))
		})
		s.idle(5 * time.Second)
		s.expectNo("store part")
		s.do(func() { s.trace, s.held = nil, never })
		s.expect("write 1 -0", "save checkpoint", "echo", "store part")
	})
}

func TestEachStageIsRecordedBeforeItsWorkAndAMappingTakesOneStepAtATime(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() { s.held = named("sweep") })
		s.resnapshot(byID)
		s.awaitHeld()
		if parts := s.progress().AllCopies(); len(parts) != 1 || parts[0].Generation != 2 {
			t.Errorf("the sweep began while the tail had %v", parts)
		}
		s.resnapshot(byID)
		s.idle(5 * time.Second)
		s.do(func() { s.held = never })
		s.expect("store plan of 2", "create 2", "store copying of 2", "write 2", "store publishing of 2", "publish 2",
			"store sweeping of 2", "store plan of 3", "sweep below 2", "store serving of 2", "create 3")
	})
}

func TestRequestsAreReadBeforeTheCatalogAndARepairWaitsForTheBatch(t *testing.T) {
	play(t, func(s *scene) {
		s.p = s.start(snapshot.Partition{Count: 2}, byID)
		s.await("store part")
		s.do(func() {
			s.held = named("write 1 -0")
			s.source.commit(remove(0))
		})
		s.awaitHeld()
		s.do(func() {
			s.trace = nil
			s.store.submit(state.Request{Kind: state.Rewrite, Generation: 1, Documents: []state.Document{{Namespace: items, ID: rawID(1)}}})
		})
		s.idle(5 * time.Second)
		s.do(func() { s.held = never })
		s.expect("write 1 -0", "read requests", "read catalog", "write 1 +1", "answer")
	})
}

func TestStoppingTermClosesTheStreamAndWaitsForItsJobsBeforeTheLastCheckpoint(t *testing.T) {
	play(t, func(s *scene) {
		s.held, s.uncancellable = named("read range 0"), named("read range 0")
		s.p = s.start(whole, byID)
		s.awaitHeld()
		s.idle(2 * time.Second)
		s.do(func() { s.trace = nil })
		s.p.stop()
		s.idle(5 * time.Second)
		s.do(func() { s.held = never })
		s.expect("close stream", "read range 0", "save checkpoint", "echo", "term ends")
	})
}
