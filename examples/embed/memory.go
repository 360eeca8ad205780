package main

import (
	"context"
	"maps"
	"sync"

	"github.com/driftless-sync/driftless/sinks"
)

// memory is a sinks.Sink that keeps each generation in a map. It starts empty, which the syncer learns from the missing
// echo, and so copies again.
type memory struct {
	mu          sync.Mutex
	terms       map[int]int64
	echoes      map[int]string
	generations map[int64]*generation
	highest     int64
}

type generation struct {
	owner, name string
	published   bool
	// entries keeps deletes too, so that a late write cannot undo one. A long-lived sink would prune those that are
	// older than sinks.DeleteMemory.
	entries map[string]entry
}

type entry struct {
	version sinks.Version
	body    string
}

func newMemory() *memory {
	return &memory{terms: map[int]int64{}, echoes: map[int]string{}, generations: map[int64]*generation{}}
}

// documents returns the bodies that a mapping has published, by key.
func (m *memory) documents(name string) map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var newest int64
	for number, g := range m.generations {
		if g.name == name && g.published {
			newest = max(newest, number)
		}
	}
	documents := map[string]string{}
	if g := m.generations[newest]; g != nil {
		for key, e := range g.entries {
			if !e.version.IsDelete() {
				documents[key] = e.body
			}
		}
	}
	return documents
}

func (m *memory) Survey(_ context.Context, partition int) (sinks.Survey, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sinks.Survey{Term: m.terms[partition], Generation: m.highest}, nil
}

func (m *memory) Lead(_ context.Context, partition int, term int64) (sinks.Writer, []string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if term < m.terms[partition] {
		return nil, nil, sinks.ErrFenced
	}
	m.terms[partition] = term
	return &writer{m, partition, term}, []string{m.echoes[partition]}, nil
}

// writer changes the sink for one term.
type writer struct {
	sink      *memory
	partition int
	term      int64
}

// fenced runs change unless a later term has begun. The test and the change are one step.
func (w *writer) fenced(change func(*memory)) error {
	w.sink.mu.Lock()
	defer w.sink.mu.Unlock()
	if w.sink.terms[w.partition] != w.term {
		return sinks.ErrFenced
	}
	change(w.sink)
	return nil
}

func (w *writer) Create(_ context.Context, g sinks.Generation, _ []int64) error {
	return w.fenced(func(m *memory) {
		if m.generations[g.Number] == nil {
			m.generations[g.Number] = &generation{owner: g.Owner, name: g.Definition.Name, entries: map[string]entry{}}
			m.highest = max(m.highest, g.Number)
		}
	})
}

func (w *writer) Write(_ context.Context, g sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	results := make([]sinks.Result, len(writes))
	err := w.fenced(func(m *memory) {
		held := m.generations[g.Number]
		for i, write := range writes {
			if held == nil || held.entries[write.Location.Key].version > write.Version {
				results[i].Outcome = sinks.Superseded
				continue
			}
			held.entries[write.Location.Key] = entry{write.Version, string(write.Body)}
			results[i].Outcome = sinks.Applied
		}
	})
	return results, err
}

func (w *writer) Publish(_ context.Context, g sinks.Generation) error {
	return w.fenced(func(m *memory) {
		if held := m.generations[g.Number]; held != nil {
			held.published = true
		}
	})
}

func (w *writer) Sweep(_ context.Context, owner string, below int64) error {
	return w.fenced(func(m *memory) {
		maps.DeleteFunc(m.generations, func(number int64, g *generation) bool { return g.owner == owner && number < below })
	})
}

func (w *writer) Echo(_ context.Context, echo string) error {
	return w.fenced(func(m *memory) { m.echoes[w.partition] = echo })
}

func (w *writer) Check(_ context.Context, generations []sinks.Generation) (wiped []int64, err error) {
	err = w.fenced(func(m *memory) {
		for _, g := range generations {
			if m.generations[g.Number] == nil {
				wiped = append(wiped, g.Number)
			}
		}
	})
	return wiped, err
}
