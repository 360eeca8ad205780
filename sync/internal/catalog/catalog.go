// Package catalog is the only writer of a sink's catalog, which lists its targets and generations. Any goroutine may
// call its operations, and each returns once its change is stored. It touches nothing else in the state.
package catalog

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// Store is where the catalog outlives the process.
type Store interface {
	Layout() int64
	Catalog(ctx context.Context, sink string, above int64) (*state.Catalog, error)
	UpdateCatalog(
		ctx context.Context, sink string, known *state.Catalog, change func(*state.Catalog),
	) (*state.Catalog, error)
}

// Catalog is one term's view of the catalog.
type Catalog struct {
	// Term ends with the term. A write can hold the changes of several callers, so none of them may cancel it.
	Term      context.Context
	Store     Store
	Sink      string
	Partition snapshot.Partition
	// Changed is told of each later revision, one at a time.
	Changed func(*state.Catalog)
	// Listable says that the sink can list what it holds, so that the documents of one collection can be found.
	Listable bool
	// Staged says that it keeps generations apart.
	Staged bool

	current atomic.Pointer[state.Catalog]
	mu      sync.Mutex
	// compiled is by the name of the mapping, and records by generation.
	compiled map[string][]*mapping.Mapping
	records  map[int64]*atomic.Pointer[state.Tracked]
	// queued is the write that changes can still join, and latest the last one that was begun or queued.
	queued, latest *write
}

// write stores the changes that came while the one before it was under way.
type write struct {
	changes []func(*state.Catalog)
	done    chan struct{}
	err     error
}

// Current returns the latest revision seen. It is never changed in place.
func (c *Catalog) Current() *state.Catalog { return c.current.Load() }

// Refresh picks up what other partitions have recorded.
func (c *Catalog) Refresh(ctx context.Context) error {
	if c.Partition.Count <= 1 {
		return nil
	}
	latest, err := c.Store.Catalog(ctx, c.Sink, c.Current().Revision)
	if err != nil {
		return err
	}
	// Once there are fewer partitions, no later leader fences the sink against this one.
	if latest.Layout > c.Store.Layout() {
		return state.ErrDeposed
	}
	c.take(latest)
	return nil
}

// update may run change several times, so that must touch nothing but the catalog.
func (c *Catalog) update(change func(*state.Catalog)) error {
	c.mu.Lock()
	before, w, first := c.latest, c.queued, c.queued == nil
	if first {
		w = &write{done: make(chan struct{})}
		c.queued, c.latest = w, w
	}
	w.changes = append(w.changes, change)
	c.mu.Unlock()
	if !first {
		<-w.done
		return w.err
	}
	defer close(w.done)
	if before != nil {
		<-before.done
	}
	c.mu.Lock()
	c.queued = nil
	c.mu.Unlock()
	latest, err := c.Store.UpdateCatalog(c.Term, c.Sink, c.Current(), func(latest *state.Catalog) {
		for _, change := range w.changes {
			change(latest)
		}
	})
	if w.err = err; err == nil {
		c.take(latest)
	}
	return err
}

// updateGeneration changes a generation, unless it has left the catalog.
func (c *Catalog) updateGeneration(number int64, change func(*state.Generation)) error {
	return c.update(func(latest *state.Catalog) {
		if _, g := latest.Generation(number); g != nil {
			change(g)
		}
	})
}

func (c *Catalog) take(latest *state.Catalog) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.Current(); known == nil {
		c.compiled, c.records = map[string][]*mapping.Mapping{}, map[int64]*atomic.Pointer[state.Tracked]{}
	} else if latest.Revision <= known.Revision {
		return
	}
	left := c.records
	c.records = make(map[int64]*atomic.Pointer[state.Tracked], len(left))
	for target, g := range latest.Generations() {
		record := cmp.Or(left[g.Number], new(atomic.Pointer[state.Tracked]))
		record.Store(&state.Tracked{Generation: g, Target: target})
		c.records[g.Number] = record
		delete(left, g.Number)
	}
	for _, record := range left {
		record.Store(frozen(*record.Load()))
	}
	c.current.Store(latest)
	c.Changed(latest)
}

func frozen(t state.Tracked) *state.Tracked {
	g := *t.Generation
	g.Frozen, t.Generation = true, &g
	return &t
}

// Track returns a record that follows the generation through later revisions. Once it has left it is frozen, so
// that nothing more is written to it.
func (c *Catalog) Track(target *state.Target, g *state.Generation) *atomic.Pointer[state.Tracked] {
	c.mu.Lock()
	defer c.mu.Unlock()
	record := c.records[g.Number]
	if record == nil {
		record = new(atomic.Pointer[state.Tracked])
		record.Store(frozen(state.Tracked{Generation: g, Target: target}))
	}
	return record
}

// Compile returns the same mapping for equal definitions.
func (c *Catalog) Compile(definition mapping.Definition) (*mapping.Mapping, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.compiled[definition.Name] {
		if m.Definition().Equal(definition) {
			return m, nil
		}
	}
	m, err := mapping.Compile(definition)
	if err != nil {
		return nil, source.UnfitError("the stored definition of mapping " + definition.Name + " is not valid: " + err.Error())
	}
	c.compiled[definition.Name] = append(c.compiled[definition.Name], m)
	return m, nil
}

// HasShare reports whether this partition syncs any of a mapping. One whose documents can take each other's locations
// runs wholly in partition 0, so that no two partitions write one location.
func (c *Catalog) HasShare(m *mapping.Mapping) bool { return c.Partition.Index == 0 || m.Exclusive() }
