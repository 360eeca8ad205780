package sync

import (
	"context"
	"sync"
)

// rounds lets callers share work that must begin after their call. For each key, one round runs at a time.
type rounds struct {
	mu     sync.Mutex
	latest map[string]*round
}

type round struct {
	callers int
	// cancel is set once it has begun.
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// join returns the outcome of the next round. That is cancelled once all its callers have left.
func (all *rounds) join(ctx context.Context, key string, work func(context.Context) error) error {
	all.mu.Lock()
	r := all.latest[key]
	if before := r; before == nil || before.cancel != nil {
		if r = (&round{done: make(chan struct{})}); all.latest == nil {
			all.latest = map[string]*round{}
		}
		all.latest[key] = r
		go all.run(key, before, r, work)
	}
	r.callers++
	all.mu.Unlock()
	defer func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if r.callers--; r.callers == 0 && r.cancel != nil {
			r.cancel()
		}
	}()
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (all *rounds) run(key string, before, r *round, work func(context.Context) error) {
	defer close(r.done)
	if before != nil {
		<-before.done
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	all.mu.Lock()
	r.cancel = cancel
	wanted := r.callers > 0
	all.mu.Unlock()
	if wanted {
		r.err = work(ctx)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.latest[key] == r {
		delete(all.latest, key)
	}
}
