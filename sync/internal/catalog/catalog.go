// Package catalog is the only writer of a sink's catalog, which lists its targets and generations. Any goroutine may
// call its operations, and each returns once its change is stored. It touches nothing else in the state.
package catalog

import (
	"cmp"
	"context"
	"reflect"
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
	UpdateCatalog(ctx context.Context, sink string, change func(*state.Catalog)) (*state.Catalog, error)
}

// Catalog is one term's view of the catalog.
type Catalog struct {
	Store     Store
	Sink      string
	Partition snapshot.Partition
	// Changed is told of each later revision, one at a time.
	Changed func(*state.Catalog)

	current atomic.Pointer[state.Catalog]
	mu      sync.Mutex
	// compiled is by the name of the mapping, and records by generation.
	compiled map[string][]*mapping.Mapping
	records  map[int64]*atomic.Pointer[state.Generation]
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
func (c *Catalog) update(ctx context.Context, change func(*state.Catalog)) error {
	latest, err := c.Store.UpdateCatalog(ctx, c.Sink, change)
	if err == nil {
		c.take(latest)
	}
	return err
}

// updateGeneration changes a generation, unless it has left the catalog.
func (c *Catalog) updateGeneration(ctx context.Context, number int64, change func(*state.Generation)) error {
	return c.update(ctx, func(latest *state.Catalog) {
		if _, g := latest.Generation(number); g != nil {
			change(g)
		}
	})
}

func (c *Catalog) take(latest *state.Catalog) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.Current(); known == nil {
		c.compiled, c.records = map[string][]*mapping.Mapping{}, map[int64]*atomic.Pointer[state.Generation]{}
	} else if latest.Revision <= known.Revision {
		return
	}
	for number, record := range c.records {
		if _, g := latest.Generation(number); g != nil {
			record.Store(g)
		} else {
			last := *record.Load()
			last.Frozen = true
			record.Store(&last)
			delete(c.records, number)
		}
	}
	c.current.Store(latest)
	c.Changed(latest)
}

// Track returns a record that follows the generation through later revisions. Once it has left it is frozen, so
// that no write waits for it.
func (c *Catalog) Track(g *state.Generation) *atomic.Pointer[state.Generation] {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, latest := c.Current().Generation(g.Number)
	record := new(atomic.Pointer[state.Generation])
	record.Store(cmp.Or(latest, g))
	c.records[g.Number] = record
	return record
}

// Compile returns the same mapping for equal definitions.
func (c *Catalog) Compile(definition mapping.Definition) (*mapping.Mapping, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.compiled[definition.Name] {
		if reflect.DeepEqual(m.Definition(), definition) {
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
