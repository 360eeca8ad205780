package embed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/mapping"
)

const (
	// A call is tried again for callPatience, if the model's rest ends within longestWait.
	callPatience, longestWait = 5 * time.Second, 2 * time.Second
	longestRest               = 10 * time.Second
	// probe is a text that every model takes.
	probe = "probe"
)

// model paces the calls to one server, and stores their results.
type model struct {
	*client
	cache Cache
	slots chan struct{}

	mu sync.Mutex
	// After a failure, which is the problem, no call is made until restEnds.
	problem  error
	restEnds time.Time
	rests    *retry.Backoff
	// length is that of all its stored vectors, once it is known.
	length atomic.Int64
}

// Refusal is a model's finding that it cannot embed one text.
type Refusal struct{ error }

// embed settles the requests, unless it fails. Once ctx ends it makes no further call, but one that is under way is
// paid for, so that still ends and is stored.
func (m *model) embed(ctx context.Context, requests []*request) error {
	inputs := make([]string, len(requests))
	for i, r := range requests {
		inputs[i] = r.Text.Text
	}
	vectors, err := m.callPaced(ctx, inputs)
	switch half := len(requests) / 2; {
	case err == nil:
		return m.keep(context.WithoutCancel(ctx), requests, vectors)
	case !blamesInput(err):
		return err
	case half > 0:
		if err := m.embed(ctx, requests[:half]); err != nil {
			return err
		}
		return m.embed(ctx, requests[half:])
	}
	// A wrong setting gets the same answer, and must not make dead letters of good documents.
	if _, err := m.callPaced(ctx, []string{probe}); err != nil {
		m.rest(err)
		return err
	}
	// The server may have been starting, and be ready now.
	if vectors, err = m.callPaced(ctx, inputs); err == nil {
		return m.keep(context.WithoutCancel(ctx), requests, vectors)
	} else if !blamesInput(err) {
		return err
	}
	requests[0].settle(nil, Refusal{fmt.Errorf("the model %s refuses a text of %d characters, which embed.chunk would "+
		"cut into pieces: %w", m.Model.Name, utf8.RuneCountInString(inputs[0]), err)})
	return nil
}

func (m *model) callPaced(ctx context.Context, inputs []string) ([][]float32, error) {
	select {
	case m.slots <- struct{}{}:
		defer func() { <-m.slots }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for began := time.Now(); ; {
		if err := cmp.Or(m.awaitRest(ctx), context.Cause(ctx)); err != nil {
			return nil, err
		}
		paid := context.WithoutCancel(ctx)
		vectors, err := m.call(paid, inputs, func(length int) error { return m.checkLength(paid, length) })
		if blamesInput(err) {
			return nil, err
		}
		if m.rest(err); err == nil || time.Since(began) > callPatience {
			return vectors, err
		}
	}
}

func (m *model) awaitRest(ctx context.Context) error {
	for {
		m.mu.Lock()
		problem, left := m.problem, time.Until(m.restEnds)
		m.mu.Unlock()
		if left <= 0 {
			return nil
		} else if left > longestWait {
			return fmt.Errorf("%v", problem) //nolint:errorlint // It is not about the caller's texts.
		} else if err := retry.Sleep(ctx, left); err != nil {
			return err
		}
	}
}

// rest takes in the outcome of a call. A success beside a failure does not cut the rest short.
func (m *model) rest(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if err == nil {
		if m.rests.Reset(); now.After(m.restEnds) {
			m.problem = nil
		}
		return
	}
	if m.problem = err; now.After(m.restEnds) {
		m.restEnds = now.Add(m.rests.Next())
	}
	if asked, _ := errors.AsType[statusError](err); now.Add(asked.retryAfter).After(m.restEnds) {
		m.restEnds = now.Add(asked.retryAfter)
	}
}

// checkLength compares with the first vector that the model ever gave, which is stored for the empty text.
func (m *model) checkLength(ctx context.Context, length int) error {
	if first := (mapping.Text{Model: m.Model}); m.length.Load() == 0 {
		stored, err := m.cache.KeepVectors(ctx, map[mapping.Text][]float32{first: make([]float32, length)})
		if err != nil {
			return err
		}
		m.length.Store(int64(len(stored[first])))
	}
	return sameLength(length, int(m.length.Load()))
}

func sameLength(now, before int) error {
	if now == before {
		return nil
	}
	return fmt.Errorf("its vectors have %d numbers, and had %d: if the server has another model now, change the "+
		"embedder's model too", now, before)
}

func (m *model) keep(ctx context.Context, requests []*request, vectors [][]float32) error {
	fresh := make(map[mapping.Text][]float32, len(requests))
	for i, r := range requests {
		fresh[r.Text] = vectors[i]
	}
	stored, err := m.cache.KeepVectors(ctx, fresh)
	for i := 0; i < len(requests) && err == nil; i++ {
		requests[i].settle(stored[requests[i].Text], nil)
	}
	return err
}
