package sync

import (
	"context"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

const lettersPerPage = 2000

// DeadLetter names a document that is absent from a target, and says why.
type DeadLetter struct {
	Mapping string `json:"mapping"`
	Sink    string `json:"sink"`
	// Key is the document's id or key in the sink, or its _id if it has no location.
	Key        string    `json:"key"`
	Index      string    `json:"index,omitempty"`
	Collection string    `json:"collection"`
	Generation int64     `json:"generation"`
	Reason     string    `json:"reason"`
	At         time.Time `json:"at"`
}

func deadLetter(name string, letter state.Letter) DeadLetter {
	return DeadLetter{
		Mapping: name, Sink: letter.Sink, Key: letter.Key, Index: letter.Index, Generation: letter.Generation,
		Collection: letter.Document.Namespace.String(), Reason: letter.Reason, At: letter.At.UTC(),
	}
}

// reported returns the generations whose letters a person should see: the one being served, and one being built if it
// is the first or needs a person. Otherwise a rebuild would show each letter twice.
func reported(target *state.Target) (generations []*state.Generation) {
	if target == nil {
		return nil
	}
	published, newest := target.Published(), target.Newest()
	if published != nil {
		generations = append(generations, published)
	}
	if newest != published && (published == nil || newest.Hold != "" || newest.Awaits != nil) {
		generations = append(generations, newest)
	}
	return generations
}

// countLetters also returns the latest letters of the last generation that is reported.
func (s *Service) countLetters(
	ctx context.Context, sink string, target *state.Target,
) (total int64, latest []DeadLetter, _ error) {
	for _, generation := range reported(target) {
		count, letters, err := s.store.CountLetters(ctx, sink, generation.Number)
		if err != nil {
			return 0, nil, err
		}
		total, latest = total+count, nil
		for _, letter := range letters {
			latest = append(latest, deadLetter(target.Definition.Name, letter))
		}
	}
	return total, latest, nil
}

// DeadLetters calls visit with each dead letter of the selected targets, in flat memory.
func (s *Service) DeadLetters(ctx context.Context, selection Selection, visit func(DeadLetter) error) error {
	_, err := s.forBoth(selection, func(entries []Entry) (_ Summary, err error) {
		for i := 0; i < len(entries) && err == nil; i++ {
			e := entries[i]
			err = s.eachLetter(ctx, e.lane(), 0, func(letter state.Letter) error {
				letter.Sink = e.SinkName
				return visit(deadLetter(e.Definition.Name, letter))
			})
		}
		return Summary{}, err
	}, func(rest Selection) (Summary, error) { return Summary{}, s.lettersOfMappings(ctx, rest, visit) })
	return err
}

func (s *Service) eachLetter(ctx context.Context, sink string, generation int64, visit func(state.Letter) error) error {
	return eachPage(ctx, s.store.Letters(sink, generation), func(letters []state.Letter) (err error) {
		for i := 0; i < len(letters) && err == nil; i++ {
			err = visit(letters[i])
		}
		return err
	})
}

func (s *Service) lettersOfMappings(ctx context.Context, selection Selection, visit func(DeadLetter) error) error {
	targets, _, err := s.choose(selection)
	if err != nil {
		return err
	}
	all, err := s.readCatalogs(ctx)
	if err != nil {
		return failure.WithAdvice(err)
	}
	s.warnOfLeaderless(ctx)
	for _, want := range targets {
		for _, generation := range reported(all.target(want)) {
			err := s.eachLetter(ctx, want.lane.Name, generation.Number, func(letter state.Letter) error {
				return visit(deadLetter(want.definition.Name, letter))
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func eachPage(ctx context.Context, letters state.Letters, visit func([]state.Letter) error) error {
	for after := (state.LetterID{}); ; {
		page, err := letters.Page(ctx, after, lettersPerPage)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
		after = page[len(page)-1].ID
	}
}

// Retried is the outcome of RetryDeadLetters.
type Retried struct {
	Retried   int64 `json:"retried"`
	Remaining int64 `json:"remaining"`
}

// RetryDeadLetters reads the documents of the selected targets' dead letters again, and writes them as they are now.
// An entry publishes the changes that the oplog still has, after those that came later.
func (s *Service) RetryDeadLetters(ctx context.Context, selection Selection) (result Retried, err error) {
	summary, err := s.forBoth(selection, func(entries []Entry) (Summary, error) {
		for _, e := range entries {
			count, _, err := s.store.CountLetters(ctx, e.lane(), 0)
			if result.Retried += count; err != nil {
				return Summary{}, failure.WithAdvice(err)
			}
		}
		return s.askEntries(ctx, entries, state.Asked{Retry: time.Now().UnixMilli()})
	}, func(rest Selection) (Summary, error) {
		some, err := s.retryMappings(ctx, rest)
		result.Retried += some.Retried
		return Summary{DeadLetters: some.Remaining}, err
	})
	result.Remaining = summary.DeadLetters
	return result, err
}

func (s *Service) retryMappings(ctx context.Context, selection Selection) (result Retried, err error) {
	targets, lanes, err := s.choose(selection)
	if err != nil {
		return Retried{}, err
	}
	err = s.runCommand(ctx, lanes, namesOf(targets), func(ctx context.Context, c *command) error {
		all, err := c.prepare(ctx, targets, true)
		if err != nil {
			return err
		}
		for _, want := range targets {
			target := all.target(want)
			for _, generation := range reported(target) {
				if generation.Frozen || target.Paused || generation.Layout != all[want.lane.Name].Layout {
					continue
				}
				err := eachPage(ctx, s.store.Letters(want.lane.Name, generation.Number), func(letters []state.Letter) error {
					result.Retried += int64(len(letters))
					return c.ask(ctx, c.retries(letters))
				})
				if err != nil {
					return err
				}
			}
			remaining, _, err := s.countLetters(ctx, want.lane.Name, target)
			if err != nil {
				return err
			}
			result.Remaining += remaining
		}
		return nil
	})
	return result, err
}

// retries asks each letter's own partition to write its document again.
func (c *command) retries(letters []state.Letter) (requests []state.Request) {
	documents := map[int][]state.Document{}
	for _, letter := range letters {
		documents[letter.Partition] = append(documents[letter.Partition], letter.Document)
	}
	for partition, some := range documents {
		requests = append(requests, state.Request{
			Kind: state.Rewrite, Sink: letters[0].Sink, Generation: letters[0].Generation, Partition: partition, Documents: some,
		})
	}
	return requests
}
