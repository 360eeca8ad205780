package sync

import (
	"context"
	"slices"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// attach makes the tail write to exactly the generations in the catalog that this partition has a share in.
func (t *term) attach(ctx context.Context) error {
	catalog := t.catalog.Load()
	if catalog == t.attached {
		return nil
	}
	// The stream must cover a generation before its Since is taken.
	if err := t.follow(ctx, catalog); err != nil {
		return err
	}
	var replicas []*replica
	joined := false
	for i := range catalog.Targets {
		target := &catalog.Targets[i]
		for j := range target.Generations {
			generation := &target.Generations[j]
			m, err := t.compile(generation.Definition)
			if err != nil {
				return err
			}
			if target.Left || generation.Stage < state.Copying || !t.hasShare(m) {
				continue
			}
			r := t.replica(generation.Number)
			if r == nil {
				if _, known := t.progress.copyOf(generation.Number); !known {
					if joined, err = true, t.join(ctx, generation); err != nil {
						return err
					}
				}
				if r, err = t.newReplica(ctx, target, generation); err != nil {
					return err
				}
			}
			replicas = append(replicas, r)
		}
	}

	live := func(number int64) bool {
		return slices.ContainsFunc(replicas, func(r *replica) bool { return r.generation.Number == number })
	}
	t.jobs.abandonCopies(func(number int64) bool { return !live(number) })
	t.progress.keepCopies(live)
	if joined {
		if err := t.commit(); err != nil {
			return err
		}
	}
	t.catalogMu.Lock()
	defer t.catalogMu.Unlock()
	t.replicas.Store(&replicas)
	t.shareRecords()
	t.attached = catalog
	return nil
}

// follow opens the stream, or opens it again if the generations or the tempo call for another.
func (t *term) follow(ctx context.Context, catalog *state.Catalog) error {
	var mappings []*mapping.Mapping
	for _, target := range catalog.Targets {
		if target.Left {
			continue
		}
		definitions := []mapping.Definition{target.Definition}
		for _, generation := range target.Generations {
			definitions = append(definitions, generation.Definition)
		}
		for _, definition := range definitions {
			m, err := t.compile(definition)
			if err != nil {
				return err
			}
			if t.hasShare(m) {
				mappings = append(mappings, m)
			}
		}
	}
	wanted := newScope(mappings, t.share(), t.tempo.behind)
	wanted.hurried = t.tempo.hurried
	if t.feed != nil {
		if t.feed.scope.equal(wanted) {
			return nil
		}
		t.feed.stop()
		t.feed = nil
	}
	if wanted.empty() {
		t.progress.advance(state.Position{}, false)
		return nil
	}
	s, err := openStream(ctx, t.service.opts.Source, t.candidate.sharded, wanted, t.progress.position())
	if err != nil {
		return err
	}
	t.progress.advance(s.position, false)
	t.feed = startFeed(ctx, s)
	return nil
}

func (t *term) share() snapshot.Partition {
	return snapshot.Partition{Index: t.partition, Count: t.service.opts.Partitions}
}

// hasShare reports whether this partition syncs any of a mapping. One whose documents can take each other's locations
// runs wholly in partition 0, so that no two partitions write one location.
func (t *term) hasShare(m *mapping.Mapping) bool { return t.partition == 0 || m.Exclusive() }

// join gives the lane its part in a generation. If it should have had one already, its checkpoint is gone.
func (t *term) join(ctx context.Context, generation *state.Generation) error {
	now, err := t.service.primary.Now(ctx)
	if err != nil {
		return err
	}
	part := state.Copy{Generation: generation.Number, Since: later(now, t.progress.position().Through)}
	if generation.Stage > state.Copying || generation.HasPart(t.partition) {
		part.Done = true
		err = t.updateGeneration(ctx, generation.Number, func(g *state.Generation) {
			g.MarkGap(state.Reason{Cause: causeHistoryLost, Text: "the lane has no checkpoint for this generation"})
		})
	}
	if err == nil {
		t.progress.setCopy(part)
	}
	return err
}

func (t *term) newReplica(ctx context.Context, target *state.Target, generation *state.Generation) (*replica, error) {
	m, err := t.compile(generation.Definition)
	if err != nil {
		return nil, err
	}
	letters := t.service.store.Letters(t.lane.Name, generation.Number)
	some, err := letters.Page(ctx, state.LetterID{}, 1)
	if err != nil {
		return nil, err
	}
	part, _ := t.progress.copyOf(generation.Number)
	r := &replica{
		generation: target.InSink(generation), mapping: m, since: part.Since,
		source: t.service.primary, writer: t.writer, monitor: t.lane.monitor,
		letters: leasedLetters{Letters: letters, lease: t.lease, owner: target.Owner},
	}
	if m.Exclusive() {
		r.partition = t.share()
	}
	r.record.Store(generation)
	r.lettered.Store(len(some) > 0)
	t.reviewOf(target.Owner).due = true
	t.wake()
	return r, nil
}

func (t *term) replica(number int64) *replica {
	for _, r := range *t.replicas.Load() {
		if r.generation.Number == number {
			return r
		}
	}
	return nil
}
