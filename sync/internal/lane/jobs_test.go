package lane

import (
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// serveTwo serves generation 1 of the given mapping, and generation 2 of another.
func (s *scene) serveTwo(first mapping.Definition) (second mapping.Definition) {
	s.t.Helper()
	second = byID
	second.Name, second.Key = "other", "o{{_id}}"
	s.serve(first)
	s.p.end()
	s.do(func() { s.trace = []string{"store serving of 1"} })
	s.serve(first, second)
	return second
}

func TestBlockedMappingCostsTheOthersUnderASecondOnceAndItsJobsDoNotGrow(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		play(t, func(s *scene) {
			other := s.serveTwo(byID)
			s.do(func() { s.sink.blocked, s.sink.hiddenBlocks = only(1), hidden })
			for n := range 100 {
				s.do(func() { s.source.commit(put(document{ID: int32(n % 3), N: n})) })
				s.idle(600 * time.Millisecond)
				s.expectExact(other, 2)
				if n == 50 {
					s.p.end()
					s.p = s.start(whole, byID, other)
					s.idle(time.Second)
				}
			}
			if jobs := s.progress().Jobs(); len(jobs) == 0 || len(jobs) > 2 {
				t.Errorf("the jobs are %+v", jobs)
			}
			if tries := s.count("write 1"); !hidden && tries > 12 {
				t.Errorf("%d writes went to an index that is known to be blocked", tries)
			}
			s.do(func() { s.sink.blocked = only(0) })
			s.catchUp(t)
			s.expectExact(byID, 1)
			s.expectNo("store gap")
		})
	}
}

func TestIndexThatTakesNothingKeepsNoOtherFromCatchingUp(t *testing.T) {
	play(t, func(s *scene) {
		bySKU := itemMapping(mapping.Definition{Index: "{{sku}}", Key: "{{_id}}", Format: mapping.FormatSearch})
		s.serve(bySKU)
		s.do(func() { simulation{s.world, bySKU}.setPaused(true) })
		s.await("answer")
		s.do(func() {
			s.sink.blockedIndex, s.sink.hiddenBlocks, s.source.smallBatches = "a", true, true
			for n := range 100 {
				s.source.commit(put(document{ID: 0, SKU: "a", N: n}))
			}
			s.source.commit(remove(1))
		})
		s.idle(time.Minute)
		s.do(func() { simulation{s.world, bySKU}.setPaused(false) })
		s.await("write 1 -1")
		s.do(func() { s.sink.blockedIndex = "" })
		s.catchUp(t)
		s.expectExact(bySKU, 1)
	})
}

func TestOnlyTheMappingWhoseChangesHaveLeftTheOplogIsRebuilt(t *testing.T) {
	play(t, func(s *scene) {
		s.serveTwo(byID)
		s.do(func() { simulation{s.world, byID}.setPaused(true) })
		s.await("answer")
		s.do(func() {
			s.source.commit(remove(0))
			s.source.commit(remove(1))
		})
		s.catchUp(t)
		s.expectNo("write 1")
		s.do(func() {
			s.source.oplogStart = timeOf(s.source.now())
			simulation{s.world, byID}.setPaused(false)
		})
		s.expect("store gap of 1", "store serving of 3")
		s.expectNo("store gap of 2")
		s.expectNo("term ends")
		s.expectExact(byID, 3)
	})
}

func TestReplayReadsEachDocumentSinceItsImageMayBeOlderThanAForgottenDelete(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() {
			s.sink.overloaded = true
			s.source.commit(put(document{ID: 2}))
		})
		s.runUntil(t, "there is a job", func() bool { return len(s.progress().Jobs()) > 0 })
		s.do(func() { s.held = named("open stream") })
		s.awaitHeld()
		s.do(func() {
			s.sink.overloaded = false
			s.source.commit(remove(2))
		})
		s.await("write 1 -2")
		s.idle(2 * sinks.DeleteMemory)
		s.do(func() { s.held = never })
		s.catchUp(t)
		s.expectExact(byID, 1)
	})
}

func TestJobIsInTheCheckpointThatPassesItsEventAndItsPagesTakeTurnsWithTheTail(t *testing.T) {
	play(t, func(s *scene) {
		joined := itemMapping(mapping.Definition{Key: "{{_id}}", Pipeline: withBrand})
		other := s.serveTwo(joined)
		s.do(func() {
			s.source.manyParents, s.held = true, named("read keys 250")
			s.source.commit(write{documentKey{brands, 0}, &document{N: 1}})
		})
		s.awaitHeld()
		s.expect("search", "save checkpoint")
		s.do(func() {
			if jobs := s.store.lane.Next.Jobs; len(jobs) != 1 || jobs[0].Kind != state.Join {
				t.Errorf("the checkpoint has the jobs %+v", jobs)
			}
			s.source.commit(remove(1))
		})
		s.idle(5 * time.Second)
		s.expectNo("write 1")
		s.do(func() { s.held = func(name string) bool { return name == "read keys 2" } })
		s.expect("write 1 +0", "write 1 -1")
		s.expectExact(other, 2)
		s.do(func() { s.held = never })
		s.catchUp(t)
		s.expectExact(joined, 1)
	})
}

func TestReplayLeavesToTheTailACollectionThatTheRestOfATransactionMakes(t *testing.T) {
	play(t, func(s *scene) {
		wild := itemMapping(mapping.Definition{Key: "{{$collection}}:{{_id}}", Collections: wildcard})
		inScratch := write{documentKey{scratch[0], 0}, &document{}}
		s.source.commit(inScratch)
		s.serve(wild)
		s.do(func() { s.source.rename(scratch[0], mapping.Namespace{}) })
		s.catchUp(t)
		s.do(func() {
			s.sink.overloaded, s.source.smallBatches, s.held = true, true, named("update catalog")
			s.source.commit(put(document{ID: 0}), put(document{ID: 1}), put(document{ID: 2}), put(document{ID: 3}), inScratch)
		})
		s.idle(10 * time.Second)
		s.do(func() { s.sink.overloaded, s.held = false, never })
		s.catchUp(t)
		s.expectNo("store gap")
		s.expectExact(wild, 1)
	})
}

func TestPurgeWaitsForTheCopyAndShutsOutUnansweredWritesBeforeItListsTheSink(t *testing.T) {
	play(t, func(s *scene) {
		wild := itemMapping(mapping.Definition{Key: "{{$collection}}:{{_id}}", Collections: wildcard})
		s.source.commit(write{documentKey{scratch[0], 0}, &document{}})
		s.held = named("write 1 +items_a:0")
		s.p = s.start(whole, wild)
		s.awaitHeld()
		s.do(func() { s.source.rename(scratch[0], mapping.Namespace{}) })
		s.idle(5 * time.Second)
		s.expectNo("scan")
		s.do(func() {
			s.failOnce("write 1 +items_a:0")
			s.held = never
		})
		s.expect("term ends", "scan", "store serving of 1")
		s.pause()
		s.do(s.sink.deliverLost)
		s.expectExact(wild, 1)
	})
}

func TestUpdateOfAnUnusedFieldIsNeitherReadNorWrittenUnlessItsDocumentHasADeadLetter(t *testing.T) {
	play(t, func(s *scene) {
		joined := itemMapping(mapping.Definition{Key: "{{_id}}", Pipeline: withBrand, Exclude: noViews})
		brand := documentKey{brands, 0}
		s.source.commit(put(document{ID: 2, Bad: true}), write{brand, &document{}})
		s.serve(joined)
		s.do(func() { s.source.commit(put(document{ID: 0, SKU: "a", Views: 1}), write{brand, &document{Views: 1}}) })
		s.catchUp(t)
		s.expectNo("read keys")
		s.expectNo("search")
		if skipped := s.p.Monitor().Skipped.Load(); skipped != 2 {
			t.Errorf("%d updates were counted as skipped", skipped)
		}
		s.do(func() { s.source.commit(put(document{ID: 2, Bad: true, Views: 1})) })
		s.await("write 1 +2")
	})
}
