package lane

import (
	"strings"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// /readyz shows a problem as soon as the monitor has it, and must do so within 15 seconds of the first refusal.
func TestRefusingSinkIsAProblemWithinTenSecondsAndUntilItEnds(t *testing.T) {
	for name, refuse := range map[string]func(s *scene){
		"by a write": func(s *scene) {
			s.sink.overloaded = true
			s.source.commit(remove(0))
		},
		"while idle": func(s *scene) { s.sink.broken = errInjected },
	} {
		play(t, func(s *scene) {
			s.serve(byID)
			s.do(func() { refuse(s) })
			s.idle(10 * time.Second)
			first := s.problem()
			if s.idle(time.Minute); first.Text == "" || s.problem() != first {
				t.Errorf("%s: the problem is %v, and a minute later %v", name, first, s.problem())
			}
			s.do(func() { s.sink.overloaded, s.sink.broken = false, nil })
			if s.idle(10 * time.Second); s.problem().Text != "" {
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
		s.expectExact(definition, 1)
	})
}

func (s *scene) expectExact(definition mapping.Definition, generation int64) {
	s.t.Helper()
	var diff string
	if s.do(func() { diff = simulation{s.world, definition}.compare(generation) }); diff != "" {
		s.t.Errorf("%s\n%s", diff, s.lastCalls())
	}
}

// failOnce lets the first such call go unanswered. It may still arrive.
func (s *scene) failOnce(call string) {
	s.sink.unansweredPercent = 100
	s.failing = func(name string) (hit bool) {
		if hit = named(call)(name); hit {
			s.failing = never
		}
		return hit
	}
}

func TestUnansweredWriteIsRepeatedAndShutOutBeforeItsDocumentIsDeleted(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() {
			s.failOnce("write 1 +0")
			s.source.commit(put(document{ID: 0, N: 1}))
		})
		s.catchUp(t)
		s.do(func() { s.source.commit(remove(1)) })
		s.expect("write 1 +0", "write 1 -1")
		s.expectNo("term ends")
		s.do(func() { s.source.commit(remove(0)) })
		s.expect("term ends: writing mapping items: "+failure.ErrFenceNeeded.Error(), "fence")
		s.expectNo("write 1 -0")
		s.catchUp(t)
		s.pause()
		s.do(s.sink.deliverLost)
		s.expectExact(byID, 1)
	})
}

func TestUnansweredPageIsShutOutIfTheTailHasDeletedOneOfItsDocuments(t *testing.T) {
	play(t, func(s *scene) {
		s.held = named("reply to read range 0")
		s.p = s.start(whole, byID)
		s.awaitHeld()
		s.do(func() { s.source.commit(remove(0)) })
		s.await("write 1 -0")
		s.do(func() {
			s.failOnce("write 1 +0")
			s.held = never
		})
		s.await("store serving")
		s.pause()
		s.do(s.sink.deliverLost)
		s.expectExact(byID, 1)
	})
}

func TestStepThatTheSinkPutsOffIsRepeatedWhileTheTailGoesOn(t *testing.T) {
	for _, step := range []string{"create 2", "publish 2", "sweep below 2"} {
		play(t, func(s *scene) {
			s.serve(byID)
			s.do(func() { s.sink.busy = named(step) })
			s.resnapshot(byID)
			s.await("put off " + step)
			s.do(func() { s.source.commit(remove(0)) })
			s.idle(time.Minute)
			s.do(func() {
				target := s.store.catalog.Target("items")
				if diff := (simulation{s.world, byID}).compare(target.Published().Number); diff != "" || target.Newest().Waiting.IsZero() {
					t.Errorf("%s: the target is %+v\n%s", step, target, diff)
				}
				s.sink.busy = never
			})
			s.expectNo("store serving of 2")
			s.await("store serving of 2")
			s.expectNo("term ends")
			s.expectExact(byID, 2)
		})
	}
}

func TestResnapshotRunsThoughTheSinkTakesNothingForTheServingGeneration(t *testing.T) {
	for _, blockedFirst := range []bool{true, false} {
		play(t, func(s *scene) {
			s.serve(byID)
			if !blockedFirst {
				s.do(func() { s.held = named("read range") })
				s.resnapshot(byID)
				s.awaitHeld()
			}
			s.do(func() {
				s.sink.blocked = only(1)
				s.source.commit(remove(0))
			})
			if s.idle(time.Minute); blockedFirst {
				s.expectNo("store gap") // it only waits, as long as nobody asks
				s.resnapshot(byID)
			}
			s.do(func() { s.held = never })
			s.await("store serving of 2")
			s.expectExact(byID, 2)
		})
	}
}

func TestLetterWhoseRefusalMayPassIsRetriedWithBackoffAlsoAfterARestart(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() {
			s.sink.unready = true
			s.source.commit(put(document{ID: 0, N: 1}), put(document{ID: 1, Bad: true}))
		})
		s.idle(5 * time.Minute)
		calls := s.lastCalls()
		if tries := strings.Count(calls, "write 1 +0"); tries < 5 || tries > 12 || strings.Count(calls, "+1") != 1 {
			t.Errorf("%d tries in five minutes:\n%s", tries, calls)
		}
		s.p.end()
		s.do(func() { s.sink.unready = false })
		s.p = s.start(whole, byID)
		s.idle(10 * time.Second)
		s.expectExact(byID, 1)
	})
}

func TestRepairWhosePipelineIsRejectedIsAnsweredAndLeavesAGap(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() {
			s.source.rejection = snapshot.ErrRejected
			s.store.submit(state.Request{Kind: state.Rewrite, Generation: 1, Documents: []state.Document{{Namespace: items, ID: rawID(1)}}})
		})
		s.expect("store gap of 1", "answer "+snapshot.ErrRejected.Error())
		s.expectNo("term ends")
	})
}

func TestCopyWhoseCheckpointIsLostOrRestoredStartsAgain(t *testing.T) {
	for _, restored := range []bool{false, true} {
		play(t, func(s *scene) {
			s.serve(byID)
			var earlier state.Lane
			s.do(func() {
				if s.held = named("read range 4"); restored {
					earlier = s.store.lane
				}
			})
			s.resnapshot(byID)
			s.await("write 2 +0")
			s.p.end()
			s.do(func() {
				s.store.lane, s.held = earlier, never
				s.source.commit(remove(0))
			})
			s.p = s.start(whole, byID)
			s.expect("store gap of 2", "store serving of 3")
			s.expectExact(byID, 3)
		})
	}
}

func TestCopyCountsOnlyTheDocumentsThatArrived(t *testing.T) {
	play(t, func(s *scene) {
		s.source.commit(put(document{ID: 2, Bad: true}))
		s.serve(byID)
		_, current := s.p.Latest()
		if documents, copied := current.Targets[0].Newest().Documents(), s.p.Monitor().Copied.Load(); documents != 2 || copied != 2 {
			t.Errorf("the catalog counts %d documents, and the monitor %d", documents, copied)
		}
	})
}

func TestOverloadDuringAResnapshotFreezesNothingAndABlockOfTheOldCopyIsNoProblem(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() { s.held = named("read range") })
		s.resnapshot(byID)
		s.awaitHeld()
		s.do(func() {
			s.sink.overloaded = true
			s.source.commit(remove(0))
		})
		s.idle(time.Minute)
		s.do(func() { s.sink.overloaded = false })
		s.catchUp(t)
		s.expectNo("store gap")
		s.expectExact(byID, 1)

		s.do(func() { s.sink.blocked, s.held = only(1), named("publish 2") })
		if s.idle(time.Minute); !s.p.Monitor().Problem().IsZero() {
			t.Errorf("the problem is %v", s.p.Monitor().Problem())
		}
		if stuck := s.p.Monitor().Problems().Stuck; len(stuck) != 1 || !stuck[0].Replaced {
			t.Errorf("a command would give up over %+v", stuck)
		}
	})
}

func TestTailStopsWaitingForABlockedGenerationOnceThatIsReplaced(t *testing.T) {
	play(t, func(s *scene) {
		s.serve(byID)
		s.do(func() { s.held = named("publish 2") })
		s.resnapshot(byID)
		s.awaitHeld()
		s.do(func() {
			s.sink.blocked = only(1)
			s.source.commit(remove(0))
		})
		s.await("write 1 -0")
		s.do(func() { s.held = never })
		s.await("store serving of 2")
		s.expectExact(byID, 2)
	})
}

func TestRetryOfALetterIsAnsweredOnlyOnceTheSinkTakesItAndKeepsTheLetter(t *testing.T) {
	play(t, func(s *scene) {
		s.source.commit(put(document{ID: 2, Bad: true}))
		s.serve(byID)
		s.do(func() {
			s.sink.blocked = only(1)
			s.store.submit(state.Request{Kind: state.Rewrite, Generation: 1, Documents: []state.Document{{Namespace: items, ID: rawID(2)}}})
		})
		s.idle(time.Minute)
		s.expectNo("answer")
		s.expectExact(byID, 1)
		s.do(func() { s.sink.blocked = only(0) })
		s.expect("record letters", "answer")
		s.expectExact(byID, 1)
	})
}
