package lane

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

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
func (s *scene) serve(definitions ...mapping.Definition) {
	s.t.Helper()
	s.p = s.start(whole, definitions...)
	for s.count("store serving") < len(definitions) {
		s.idle(time.Millisecond)
	}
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

// problem returns that of the lane, or else of a generation.
func (s *scene) problem() state.Problem {
	all := s.p.Monitor().Problems()
	if all.Problem.IsZero() && len(all.Stuck) > 0 {
		return all.Stuck[0].Problem
	}
	return all.Problem
}

// count returns how many calls so far have such a name.
func (s *scene) count(call string) (n int) {
	s.do(func() {
		n = len(slices.DeleteFunc(slices.Clone(s.trace), func(name string) bool { return !named(call)(name) }))
	})
	return n
}
