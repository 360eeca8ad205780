package sync

import (
	"context"
	"fmt"
	"reflect"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

// updateCatalog changes the catalog, and has the tail look at the result.
func (t *term) updateCatalog(ctx context.Context, change func(*state.Catalog)) error {
	catalog, err := t.lease.UpdateCatalog(ctx, t.lane.Name, change)
	if err == nil {
		t.takeCatalog(catalog)
	}
	return err
}

// updateGeneration changes a generation, unless it has left the catalog.
func (t *term) updateGeneration(ctx context.Context, number int64, change func(*state.Generation)) error {
	return t.updateCatalog(ctx, func(catalog *state.Catalog) {
		if _, generation := catalog.Generation(number); generation != nil {
			change(generation)
		}
	})
}

func (t *term) takeCatalog(catalog *state.Catalog) {
	t.catalogMu.Lock()
	defer t.catalogMu.Unlock()
	known := t.catalog.Load()
	if known != nil && catalog.Revision <= known.Revision {
		return
	}
	t.catalog.Store(catalog)
	t.shareRecords()
	if t.partition == 0 {
		t.lane.reportChanges(catalog)
	}
	t.wake()
}

// shareRecords gives each replica its record from the latest catalog. The caller holds catalogMu.
func (t *term) shareRecords() {
	for _, r := range *t.replicas.Load() {
		if _, generation := t.catalog.Load().Generation(r.generation.Number); generation != nil {
			r.record.Store(generation)
		}
	}
}

// compile remembers its results for the term. Only the tail's goroutine calls it.
func (t *term) compile(definition mapping.Definition) (*mapping.Mapping, error) {
	for _, m := range t.compiled[definition.Name] {
		if reflect.DeepEqual(m.Definition(), definition) {
			return m, nil
		}
	}
	m, err := mapping.Compile(definition)
	if err != nil {
		return nil, unfitError(fmt.Sprintf("the stored definition of mapping %s is not valid: %v", definition.Name, err))
	}
	t.compiled[definition.Name] = append(t.compiled[definition.Name], m)
	return m, nil
}

// liftHolds forgets why generations were held, so that what holds them is tried, and reported, afresh.
func liftHolds(catalog *state.Catalog) {
	for i := range catalog.Targets {
		target := &catalog.Targets[i]
		target.Hold = ""
		for j := range target.Generations {
			target.Generations[j].Hold = ""
		}
	}
}
