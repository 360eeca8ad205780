package lane

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// The world models MongoDB, the state and a sink, under a scheduler. A call on any of them waits until the scheduler
// lets it take effect, and most wait again before their reply arrives. Time is that of a synctest bubble.

var errInjected = errors.New("injected fault")

type world struct {
	mu     sync.Mutex
	random *rand.Rand
	// faultPercent is how often a call fails, before or after its effect. failing chooses calls that always do.
	faultPercent int
	failing      func(name string) bool
	// held chooses calls that are kept waiting, and uncancellable those that wait even after their context has ended.
	held, uncancellable func(name string) bool

	step    int
	waiting []*waitingCall
	// trace names every call as it takes effect.
	trace []string

	source modelSource
	store  modelStore
	sink   modelSink
}

type waitingCall struct {
	name    string
	release chan struct{}
	// due is the step from which it may go on, or 0 before the scheduler has seen it.
	due int
}

func never(string) bool { return false }

func only(generation int64) func(int64) bool { return func(n int64) bool { return n == generation } }

func named(prefix string) func(string) bool {
	return func(name string) bool { return strings.HasPrefix(name, prefix) }
}

func newWorld(seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), failing: never, held: never, uncancellable: never}
	w.source = modelSource{world: w, history: []collections{{}}, uuids: []map[mapping.Namespace]snapshot.UUID{uuids}, written: make(chan struct{})}
	w.store = modelStore{world: w, letters: map[int64]map[documentKey]state.Letter{}}
	w.sink = modelSink{world: w, entries: map[int64]map[mapping.Location]entry{}, busy: never, blocked: only(0), deleted: map[modelIndex]string{}, owners: map[int64]string{}}
	return w
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

// locked is for what takes effect at once.
func (w *world) locked(name string, effect func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if name != "" {
		w.trace = append(w.trace, name)
	}
	effect()
}

// wait hands over to the scheduler. Deadlines do not count, so that a call can take as long as a paused process does.
func (w *world) wait(ctx context.Context, name string) error {
	call := &waitingCall{name: name, release: make(chan struct{})}
	var cancelled <-chan struct{}
	w.locked("", func() {
		if w.waiting = append(w.waiting, call); !w.uncancellable(name) {
			cancelled = ctx.Done()
		}
	})
	select {
	case <-call.release:
		return nil
	case <-cancelled:
	}
	w.locked("", func() { w.waiting = slices.DeleteFunc(w.waiting, func(c *waitingCall) bool { return c == call }) })
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && ctx.Value(leaseKey{}).(context.Context).Err() == nil {
		return w.wait(ctx.Value(leaseKey{}).(context.Context), name)
	}
	return ctx.Err()
}

// leaseKey holds the context that ends when the process is killed.
type leaseKey struct{}

// call is a request and its reply. If the request is lost, lost is run in the place of effect.
func (w *world) call(ctx context.Context, name string, effect func() error, lost func()) error {
	err := w.wait(ctx, name)
	w.locked("", func() {
		percent := w.faultPercent
		if strings.HasPrefix(name, "write") && w.sink.unansweredPercent > 0 {
			percent *= 10 // most do not end the term
		}
		if err == nil && (w.failing(name) || w.chance(percent)) {
			err = errInjected
		}
		if err == nil {
			w.trace = append(w.trace, name)
			err = effect()
		} else if lost != nil {
			lost()
		}
	})
	if err != nil {
		return err
	}
	err = w.wait(ctx, "reply to "+name)
	w.locked("", func() {
		if err == nil && w.chance(w.faultPercent/2) {
			err = errInjected
		}
	})
	return err
}

// advance lets one waiting call go on. If none is due, a little time passes.
func (w *world) advance() {
	synctest.Wait()
	var chosen *waitingCall
	var idle bool
	w.locked("", func() {
		w.step++
		slices.SortStableFunc(w.waiting, func(a, b *waitingCall) int { return strings.Compare(a.name, b.name) })
		var due []*waitingCall
		idle = true
		for _, call := range w.waiting {
			// Some calls crawl while the others race.
			if call.due == 0 {
				if call.due = w.step; w.faultPercent > 0 && w.chance(15) {
					call.due += w.random.IntN(60)
				}
			}
			if w.held(call.name) {
				continue
			}
			if idle = false; call.due <= w.step {
				due = append(due, call)
			}
		}
		if len(due) > 0 {
			chosen = due[w.random.IntN(len(due))]
			w.waiting = slices.DeleteFunc(w.waiting, func(c *waitingCall) bool { return c == chosen })
		}
	})
	if chosen != nil {
		close(chosen.release)
	} else if idle {
		time.Sleep(250 * time.Millisecond)
	}
	synctest.Wait()
}

// runUntil advances until a condition, which is checked under the lock, holds.
func (w *world) runUntil(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for range 20_000 {
		synctest.Wait()
		var holds bool
		if w.locked("", func() { holds = condition() }); holds {
			return
		}
		w.advance()
	}
	t.Fatalf("waited in vain until %s; the last calls:\n%s", what, w.lastCalls())
}

func (w *world) lastCalls() (text string) {
	w.locked("", func() { text = strings.Join(w.trace[max(0, len(w.trace)-300):], "\n") })
	return text
}

// process runs a lane term after term, as a leader does.
type process struct {
	*Lane
	kill, stop context.CancelFunc
	ended      chan struct{}
}

func (w *world) start(partition snapshot.Partition, definitions ...mapping.Definition) *process {
	lease, kill := context.WithCancel(context.Background())
	lease = context.WithValue(lease, leaseKey{}, lease)
	stopped, stop := context.WithCancel(context.Background())
	p := &process{kill: kill, stop: stop, ended: make(chan struct{}), Lane: New(Options{
		Sink: &w.sink, SinkName: "sink", Partition: partition, Source: &w.source, Open: w.source.open, Parallelism: 4,
		Config: plan.Config{Mappings: definitions, All: true}, Log: slog.New(slog.DiscardHandler),
	})}
	go func() {
		defer close(p.ended)
		for lease.Err() == nil && stopped.Err() == nil {
			_, err := p.runTerm(lease, stopped, &w.store)
			w.locked("term ends: "+err.Error(), func() {})
		}
	}()
	return p
}

func (p *process) end() {
	p.kill()
	<-p.ended
	p.stop()
}

func toBSON(value any) bson.Raw {
	raw, err := bson.Marshal(value)
	if err != nil {
		panic(err)
	}
	return raw
}
