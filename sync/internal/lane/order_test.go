package lane

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

// Each test here fails if two steps of one of the orderings in docs/design.md swap.

var byID = itemMapping(mapping.Definition{Key: "{{_id}}"})

// scene is a world without faults, with two items and one process.
type scene struct {
	*world
	t *testing.T
	p *process
}

func play(t *testing.T, story func(s *scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &scene{world: newWorld(1), t: t}
		s.source.commit(put(document{ID: 0, SKU: "a"}), put(document{ID: 1, SKU: "b"}))
		defer func() {
			s.do(func() { s.held, s.uncancellable = never, never })
			s.p.end()
		}()
		story(s)
	})
}

func (s *scene) do(change func()) {
	synctest.Wait()
	s.locked("", change)
}

// serve starts a process, waits until it is idle, and forgets the calls so far.
func (s *scene) serve(definition mapping.Definition) {
	s.t.Helper()
	s.p = s.start(whole, definition)
	s.await("store serving")
	s.catchUp(s.t)
	s.idle(2 * time.Second)
	s.do(func() { s.trace = nil })
}

func (s *scene) await(call string) {
	s.t.Helper()
	s.runUntil(s.t, call, func() bool { return slices.ContainsFunc(s.trace, named(call)) })
}

// awaitHeld runs until a call that is being held back has been made.
func (s *scene) awaitHeld() {
	s.t.Helper()
	s.runUntil(s.t, "the held call is made", func() bool {
		return slices.ContainsFunc(s.waiting, func(c *waitingCall) bool { return s.held(c.name) })
	})
}

func (s *scene) idle(duration time.Duration) {
	s.t.Helper()
	until := time.Now().Add(duration)
	s.runUntil(s.t, "time has passed", func() bool { return time.Now().After(until) })
}

// expect checks that the first call of each of these names has been made, in this order.
func (s *scene) expect(calls ...string) {
	s.t.Helper()
	s.await(calls[len(calls)-1])
	var firsts []int
	s.do(func() {
		for _, call := range calls {
			firsts = append(firsts, slices.IndexFunc(s.trace, named(call)))
		}
	})
	if slices.Contains(firsts, -1) || !slices.IsSorted(firsts) {
		s.t.Fatalf("want %q in that order, got:\n%s", calls, s.lastCalls())
	}
}

func (s *scene) expectNo(call string) {
	s.t.Helper()
	var found bool
	if s.do(func() { found = slices.ContainsFunc(s.trace, named(call)) }); found {
		s.t.Fatalf("want no %q, got:\n%s", call, s.lastCalls())
	}
}

func (s *scene) progress() *checkpoint.Progress { return s.p.latest.Load().Checkpoints.Progress }

func (s *scene) resnapshot(definition mapping.Definition) {
	s.do(simulation{s.world, definition}.resnapshot)
}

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
		if s.progress().Reached(at) {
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
		s.do(func() {
			if diff := (simulation{s.world, byID}).compare(1); diff != "" {
				t.Error(diff)
			}
		})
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
		if _, parts, _ := s.p.Latest(); len(parts) != 1 || parts[0].Generation != 2 {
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

// /readyz shows a lane's problem as soon as the monitor has it, and must do so within 15 seconds of the first refusal.
func TestRefusingSinkIsAProblemWithinTenSecondsAndUntilItEnds(t *testing.T) {
	for name, refuse := range map[string]func(s *scene){
		"by a write": func(s *scene) {
			s.sink.blocked = true
			s.source.commit(remove(0))
		},
		"while idle": func(s *scene) { s.sink.broken = errInjected },
	} {
		play(t, func(s *scene) {
			s.serve(byID)
			s.do(func() { refuse(s) })
			s.idle(10 * time.Second)
			first := s.p.Monitor().Problem()
			if s.idle(time.Minute); first.Text == "" || s.p.Monitor().Problem() != first {
				t.Errorf("%s: the problem is %v, and a minute later %v", name, first, s.p.Monitor().Problem())
			}
			s.do(func() { s.sink.blocked, s.sink.broken = false, nil })
			if s.idle(10 * time.Second); s.p.Monitor().Problem().Text != "" {
				t.Errorf("%s: the problem has outlived its cause", name)
			}
		})
	}
}

func TestLeaderOfAPartitionThatNoLongerExistsStopsAtItsNextPoll(t *testing.T) {
	play(t, func(s *scene) {
		s.p = s.start(snapshot.Partition{Index: 1, Count: 2}, byID)
		s.idle(5 * time.Second)
		s.expectNo("term ends")
		s.do(func() { s.store.catalog.Layout, s.held = 1, named("fence") })
		s.idle(pollInterval)
		s.await("term ends: " + state.ErrDeposed.Error())
	})
}

func TestLetterOfACopyIsClearedIfTheTailHasDealtWithItsDocumentMeanwhile(t *testing.T) {
	play(t, func(s *scene) {
		definition := itemMapping(mapping.Definition{Key: "{{sku}}:{{_id}}"})
		s.source.commit(put(document{ID: 0})) // has no location
		s.held = named("reply to read range 0")
		s.p = s.start(whole, definition)
		s.awaitHeld()
		s.do(func() { s.source.commit(remove(0)) })
		s.idle(time.Second)
		s.do(func() { s.held = never })
		s.expect("record letters", "store serving")
		s.do(func() {
			if diff := (simulation{s.world, definition}).compare(1); diff != "" {
				t.Error(diff)
			}
		})
	})
}
