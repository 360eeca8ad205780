package elasticsearch

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

func TestOnlyOwnChangesOfOtherSubjectsKeepAPremise(t *testing.T) {
	on := func(seen int, subjects ...string) premise[int] { return premise[int]{seen, subjects} }
	var own ownRevisions[int]
	const overtaken = -1
	for i, step := range []struct {
		premises []premise[int]
		from     int
	}{
		{[]premise[int]{on(0, "a")}, 0},
		{[]premise[int]{on(0, "b"), on(1, "a")}, 1},
		{[]premise[int]{on(1, "b")}, overtaken},
		{[]premise[int]{on(2, "a", "name"), on(2, "b", "name")}, overtaken},
		{[]premise[int]{on(2, "a"), on(50, "b")}, overtaken},
		{[]premise[int]{on(0, "c")}, 2},
		{[]premise[int]{on(50, "a")}, 50}, // another writer's, which ends the run
		{[]premise[int]{on(3, "d"), on(51, "b")}, overtaken},
		{[]premise[int]{on(50, "b")}, 51},
		{[]premise[int]{on(3, "d")}, 3},
	} {
		got := overtaken
		err := own.compareAndSet(step.premises, func(from int) (int, error) {
			got = from
			return from + 1, nil
		})
		if got != step.from || errors.Is(err, retry.ErrOvertaken) != (got == overtaken) {
			t.Fatalf("step %d was built on %d (%v), want %d", i, got, err, step.from)
		}
	}
}

// owned creates a generation with an owner of its own and one document.
func (f *fixture) owned(number int64, index string) sinks.Generation {
	f.t.Helper()
	g := f.generation(number, index, Options{})
	g.Owner = fmt.Sprint("owner", number)
	testenv.Must(f.t, f.writer.Create(f.t.Context(), g, nil))
	f.write(f.writer, g, "A", f.put(index, fmt.Sprint(number), 1, `{}`))
	return g
}

// publishTogether has the generations' changes wait for one turn, which it holds until all are there.
func publishTogether[T any](f *fixture, requests *sharedRequests[T], generations ...sinks.Generation) []error {
	requests.turn.Lock()
	errs := make([]error, len(generations))
	var calls sync.WaitGroup
	for i, g := range generations {
		calls.Go(func() { errs[i] = f.writer.Publish(f.t.Context(), g) })
	}
	deadline := time.Now().Add(time.Minute)
	for waiting := 0; waiting < len(generations) && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if requests.mu.Lock(); requests.next != nil {
			waiting = len(requests.next.changes)
		}
		requests.mu.Unlock()
	}
	requests.turn.Unlock()
	calls.Wait()
	return errs
}

func TestMappingsThatArePublishedAtOnceShareARequest(t *testing.T) {
	f := newFixture(t)
	all := []sinks.Generation{f.owned(1, "@-a"), f.owned(2, "@-b"), f.owned(3, "@-c")}
	var swaps atomic.Int64
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if sends("POST", "_aliases", "Serving.")(r) {
			swaps.Add(1)
		}
		return testenv.Fault{}
	})
	equal(t, publishTogether(f, &f.writer.(*writer).aliasRequests, all...), make([]error, len(all)))
	equal(t, swaps.Load(), 1)
	f.sees("@-*", "1", "2", "3")
	f.writer = f.lead(0, 2)
	equal(t, f.wiped(all...), nil)
	for _, g := range all {
		equal(t, f.describe(f.physical(g.Definition.Index, g)).setting("refresh_interval"), nil)
	}
}

func TestOfTwoMappingsThatTakeOneNameAtOnceOnlyOneGetsIt(t *testing.T) {
	f := newFixture(t)
	errs := publishTogether(f, &f.writer.(*writer).aliasRequests, f.owned(1, "@"), f.owned(2, "@"))
	winner := 0
	if errs[0] != nil {
		winner = 1
	}
	testenv.Must(t, errs[winner])
	fails(t, errs[1-winner], sinks.ErrNotOurs)
	f.sees("@", fmt.Sprint(winner+1))
}

func TestFailureInASharedRequestIsOnlyItsOwnMappings(t *testing.T) {
	f := newFixture(t)
	good, bad := f.owned(1, "@-a"), f.owned(2, "@-b")
	bad.Definition = f.generation(2, "@-b", Options{Settings: []byte(`{"refresh_interval": "soon"}`)}).Definition
	errs := publishTogether(f, &f.writer.(*writer).settingsRequests, good, bad)
	testenv.Must(t, errs[0])
	fails(t, errs[1], sinks.ErrInvalid, "refresh_interval")
	f.sees("@-*", "1")
}
