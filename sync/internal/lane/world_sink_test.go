package lane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// modelSink keeps each generation apart, and forgets a delete as soon as it may.
type modelSink struct {
	*world
	sinks.Reader // of which a lane calls only Scan
	term         int64
	echo         string
	entries      map[int64]map[mapping.Location]entry
	owners       map[int64]string
	// lost holds the requests whose sender has given up, and which may still arrive.
	lost []func()
	// onlyFirst keeps every generation but the first from being published, so that several stay live.
	onlyFirst bool
	// unansweredPercent is how many of the writes that fail may be repeated.
	unansweredPercent int
	// blocked defers every write to a generation, and unready refuses every upsert for now.
	blocked func(generation int64) bool
	unready bool
	// blockedIndex defers every write to one index, and hiddenBlocks keeps blocks from showing in a check.
	blockedIndex string
	hiddenBlocks bool
	// deleted holds the ids of the indexes that are gone and not yet released.
	deleted map[modelIndex]string
	// overloaded defers every write, though Check passes.
	overloaded bool
	// busy chooses the steps that are put off, and broken is what Check says.
	busy   func(name string) bool
	broken error
}

type modelIndex struct {
	generation int64
	name       string
}

type entry struct {
	version   sinks.Version
	body      []byte
	writtenAt time.Time
}

func (s *modelSink) deliverLost() {
	for _, request := range s.lost {
		request()
	}
	s.lost = nil
}

func (s *modelSink) Survey(context.Context, int) (survey sinks.Survey, _ error) {
	s.locked("survey", func() { survey.Term = s.term })
	return survey, nil
}

func (s *modelSink) Lead(ctx context.Context, _ int, term int64) (_ sinks.Writer, echoes []string, err error) {
	err = s.call(ctx, "fence", func() error {
		// What the last term has in flight gets one more chance.
		if s.chance(50) {
			s.deliverLost()
		}
		s.term, echoes = term, []string{s.echo}
		return nil
	}, nil)
	return modelWriter{s, term}, echoes, err
}

type modelWriter struct {
	*modelSink
	ownTerm int64
}

// fenced runs an effect unless the term is over. If the request is lost, it may do so later.
func (w modelWriter) fenced(ctx context.Context, name string, effect func()) error {
	land := func() error {
		if w.ownTerm != w.term {
			return sinks.ErrFenced
		}
		if w.busy(name) {
			w.trace[len(w.trace)-1] = "put off " + name
			return sinks.ErrBusy
		}
		effect()
		return nil
	}
	return w.call(ctx, name, land, func() {
		w.lost = append(w.lost, func() {
			if land() == nil {
				w.trace = append(w.trace, "late "+name)
			}
		})
	})
}

func (w modelWriter) Create(ctx context.Context, g sinks.Generation, _ []int64) error {
	return w.fenced(ctx, fmt.Sprint("create ", g.Number), func() {
		if w.entries[g.Number] == nil {
			w.entries[g.Number], w.owners[g.Number] = map[mapping.Location]entry{}, g.Owner
		}
	})
}

func (w modelWriter) Write(ctx context.Context, g sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	name := fmt.Sprint("write ", g.Number)
	writes = slices.Clone(writes)
	for i, write := range writes {
		writes[i].Body = bytes.Clone(write.Body)
		name += map[bool]string{false: " +", true: " -"}[write.Version.IsDelete()] + write.Location.Key
	}
	results := make([]sinks.Result, len(writes))
	metDeleted := false
	err := w.fenced(ctx, name, func() {
		for i, write := range writes {
			held, found := w.entries[g.Number][write.Location]
			forgotten := held.version.IsDelete() && time.Since(held.writtenAt) > sinks.DeleteMemory
			switch {
			case w.entries[g.Number] == nil:
			case w.deleted[modelIndex{g.Number, write.Location.Index}] != "":
				metDeleted = true
			case w.blocked(g.Number), w.blockedIndex != "" && w.blockedIndex == write.Location.Index, w.overloaded, w.faultPercent > 0 && w.chance(10):
				results[i] = sinks.Result{Outcome: sinks.Deferred, Reason: "busy"}
			case bytes.Contains(write.Body, []byte(`"bad":true`)):
				results[i].Outcome = sinks.Refused
			case w.unready && !write.Version.IsDelete():
				results[i] = sinks.Result{Outcome: sinks.Refused, Retry: true}
			case found && !forgotten && held.version > write.Version:
				results[i].Outcome = sinks.Superseded
			default:
				w.entries[g.Number][write.Location] = entry{version: write.Version, body: write.Body, writtenAt: time.Now()}
			}
		}
	})
	var answered []sinks.Result
	w.locked("", func() {
		if answered = slices.Clone(results); errors.Is(err, errInjected) && w.chance(w.unansweredPercent) {
			err = sinks.ErrUnanswered
		} else if err == nil && metDeleted {
			err = sinks.ErrFenced
		}
	})
	return answered, err
}

func (w modelWriter) Publish(ctx context.Context, g sinks.Generation) error {
	if w.onlyFirst && g.Number > 1 {
		return sinks.ErrNotOurs
	}
	return w.fenced(ctx, fmt.Sprint("publish ", g.Number), func() {})
}

func (w modelWriter) Sweep(ctx context.Context, owner string, below int64) error {
	return w.fenced(ctx, fmt.Sprint("sweep below ", below), func() {
		maps.DeleteFunc(w.entries, func(number int64, _ map[mapping.Location]entry) bool {
			return number < below && w.owners[number] == owner
		})
	})
}

func (w modelWriter) Echo(ctx context.Context, echo string) error {
	return w.fenced(ctx, "echo", func() { w.echo = echo })
}

func (w modelWriter) Check(context.Context, []sinks.Generation) ([]int64, error) {
	return nil, errors.New("a lane must prefer CheckIndexes")
}

func (w modelWriter) CheckIndexes(_ context.Context, generations []sinks.Generation) (found sinks.Findings, err error) {
	w.locked("", func() {
		err = w.broken
		for _, g := range generations {
			if !w.hiddenBlocks && w.blocked(g.Number) {
				found.Blocked = append(found.Blocked, sinks.IndexFinding{Generation: g.Number, Reason: "blocked"})
			}
			if !w.hiddenBlocks && w.blockedIndex != "" {
				found.Blocked = append(found.Blocked, sinks.IndexFinding{Generation: g.Number, Name: w.blockedIndex, Reason: "blocked"})
			}
			for x, id := range w.deleted {
				if x.generation == g.Number {
					found.Deleted = append(found.Deleted, sinks.IndexFinding{Generation: g.Number, Name: x.name, ID: id})
				}
			}
		}
	})
	return found, err
}

// deleteIndex is what a lifecycle policy does.
func (s *modelSink) deleteIndex(generation int64, name string) {
	s.removeIndexes(generation, func(other string) bool { return other == name })
	if x := (modelIndex{generation, name}); s.deleted[x] == "" {
		s.deleted[x] = fmt.Sprint(name, s.step, len(s.trace))
	}
}

func (s *modelSink) removeIndexes(generation int64, selected func(string) bool) {
	maps.DeleteFunc(s.entries[generation], func(l mapping.Location, _ entry) bool { return selected(l.Index) })
}

func (w modelWriter) ReleaseIndex(ctx context.Context, g sinks.Generation, name, id string, _ bool) error {
	return w.fenced(ctx, "release "+name, func() {
		if x := (modelIndex{g.Number, name}); w.deleted[x] == id {
			delete(w.deleted, x)
		}
	})
}

func (w modelWriter) RemoveIndexes(ctx context.Context, g sinks.Generation, selected func(string) bool) error {
	return w.fenced(ctx, "remove indexes", func() { w.removeIndexes(g.Number, selected) })
}

func (s *modelSink) Scan(ctx context.Context, g sinks.Generation, visit func([]sinks.Entry) error) error {
	var found []sinks.Entry
	err := s.call(ctx, "scan", func() error {
		for location, held := range s.entries[g.Number] {
			if !held.version.IsDelete() {
				found = append(found, sinks.Entry{Location: location, Version: held.version})
			}
		}
		return nil
	}, nil)
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b sinks.Entry) int { return strings.Compare(a.Location.String(), b.Location.String()) })
	return visit(found)
}
