package lane

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
)

// modelStore is the state of one lane.
type modelStore struct {
	*world
	lane     state.Lane
	catalog  state.Catalog
	requests []state.Request
	// letters is by generation and item.
	letters map[int64]map[documentKey]state.Letter
}

func (s *modelStore) Layout() int64 { return 0 }

func (s *modelStore) BeginTerm(_ context.Context, _ string, above int64) (lane state.Lane, _ error) {
	s.locked("number the term", func() {
		s.lane.Term = max(s.lane.Term, above) + 1
		lane = s.lane
	})
	return lane, nil
}

func (s *modelStore) SaveCheckpoint(ctx context.Context, _ state.Lane, previous, next state.Checkpoint) error {
	return s.call(ctx, "save checkpoint", func() error {
		s.lane.Previous, s.lane.Next = previous, next
		return nil
	}, nil)
}

func (s *modelStore) SaveProblems(context.Context, string, state.Problems) error { return nil }

func (s *modelStore) Catalog(context.Context, string, int64) (latest *state.Catalog, _ error) {
	s.locked("read catalog", func() { latest = s.catalog.Clone() })
	return latest, nil
}

func (s *modelStore) UpdateCatalog(ctx context.Context, _ string, _ *state.Catalog, change func(*state.Catalog)) (latest *state.Catalog, err error) {
	err = s.call(ctx, "update catalog", func() error {
		latest = s.catalog.Clone()
		change(latest)
		if latest.Revision == 0 || !reflect.DeepEqual(*latest, s.catalog) {
			latest.Revision++
			s.traceChanges(latest)
			s.catalog = *latest.Clone()
		}
		return nil
	}, nil)
	return latest, err
}

func (s *modelStore) traceChanges(latest *state.Catalog) {
	for _, g := range latest.Generations() {
		_, was := s.catalog.Generation(g.Number)
		note := func(changed bool, text string) {
			if changed {
				s.trace = append(s.trace, fmt.Sprint("store ", text, " of ", g.Number))
			}
		}
		if note(was == nil, "plan"); was != nil {
			note(len(g.Collections) > len(was.Collections), "collection")
			if note(g.Gap != nil && was.Gap == nil, "gap"); g.Gap != nil && was.Gap == nil {
				s.trace = append(s.trace, "because "+g.Gap.Text)
			}
			note(slices.ContainsFunc(g.Collections, func(c state.Collection) bool { return c.Dropped && !slices.Contains(was.Collections, c) }), "drop")
			note(len(g.Parts) > len(was.Parts), "part")
			note(g.Stage != was.Stage, []string{"planned", "copying", "publishing", "sweeping", "serving"}[g.Stage])
		}
	}
}

func (s *modelStore) submit(request state.Request) {
	request.ID = bson.NewObjectID()
	s.requests = append(s.requests, request)
}

func (s *modelStore) Requests(context.Context, string) (requests []state.Request, _ error) {
	s.locked("", func() {
		if requests = slices.Clone(s.requests); len(requests) > 0 {
			s.trace = append(s.trace, "read requests")
		}
	})
	return requests, nil
}

func (s *modelStore) Answer(_ context.Context, id bson.ObjectID, answer state.Answer) error {
	s.locked("answer "+answer.Error, func() {
		s.requests = slices.DeleteFunc(s.requests, func(r state.Request) bool { return r.ID == id })
	})
	return nil
}

func (s *modelStore) CountLetters(_ context.Context, _ string, generation int64) (count int64, _ []state.Letter, _ error) {
	s.locked("", func() { count = int64(len(s.letters[generation])) })
	return count, make([]state.Letter, count), nil
}

func (s *modelStore) DropLetters(context.Context, string, string, int64, []int64) error { return nil }

type modelLetters struct {
	*world
	stored map[documentKey]state.Letter
}

func (s *modelStore) DeadLetters(_, _ string, generation int64) (letters apply.DeadLetters) {
	s.locked("", func() {
		if s.letters[generation] == nil {
			s.letters[generation] = map[documentKey]state.Letter{}
		}
		letters = modelLetters{s.world, s.letters[generation]}
	})
	return letters
}

func (l modelLetters) Record(ctx context.Context, letters []state.Letter) error {
	return l.call(ctx, "record letters", func() error {
		for _, letter := range letters {
			if id := keyOf(letter.Document); l.stored[id].Version <= letter.Version {
				l.stored[id] = letter
			}
		}
		return nil
	}, nil)
}

func (l modelLetters) Clear(ctx context.Context, outcomes []state.Outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	return l.call(ctx, "clear letters", func() error {
		for _, outcome := range outcomes {
			if id := keyOf(outcome.Document); l.stored[id].Version <= outcome.Version {
				delete(l.stored, id)
			}
		}
		return nil
	}, nil)
}

func (l modelLetters) Versions(ctx context.Context, documents []state.Document) ([]sinks.Version, error) {
	versions := make([]sinks.Version, len(documents))
	return versions, l.call(ctx, "read letters", func() error {
		for i, document := range documents {
			versions[i] = l.stored[keyOf(document)].Version
		}
		return nil
	}, nil)
}

func (l modelLetters) Page(context.Context, state.LetterID, int) (some []state.Letter, _ error) {
	l.locked("", func() {
		for _, id := range slices.SortedFunc(maps.Keys(l.stored), compareKeys) {
			some = append(some, l.stored[id])
		}
	})
	return some, nil
}

func keyOf(d state.Document) documentKey { return documentKey{d.Namespace, d.ID.Int32()} }

func compareKeys(a, b documentKey) int {
	return cmp.Or(snapshot.Compare(a.ns, b.ns), cmp.Compare(a.id, b.id))
}
