// Package embed finds the vectors of bodies: in the state, or else from a model. A text is sent to its model once,
// whichever lanes and generations ask for it. It touches only the vectors in the state, and the models' servers.
package embed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/mapping"
)

const (
	// maxBatchBytes keeps a call below OpenAI's 300,000 tokens.
	maxBatchBytes = 256 << 10
	// refusalMemory lets those who wait for all of some texts, and then ask again, find which were refused.
	refusalMemory = 10 * time.Second
)

// Cache is the state's store of vectors.
type Cache interface {
	Vectors(ctx context.Context, texts []mapping.Text, markUsed bool) (map[mapping.Text][]float32, error)
	KeepVectors(ctx context.Context, fresh map[mapping.Text][]float32) (map[mapping.Text][]float32, error)
}

// Models holds those of one process. It is safe for concurrent use.
type Models struct {
	cache  Cache
	models map[mapping.Model]*model

	mu sync.Mutex
	// open holds the texts that somebody is looking up or embedding.
	open map[mapping.Text]*request
}

// New talks to no server.
func New(cache Cache, servers []Server) *Models {
	all := &Models{cache: cache, models: map[mapping.Model]*model{}, open: map[mapping.Text]*request{}}
	for _, server := range servers {
		all.models[server.Model] = &model{
			client: newClient(server), cache: cache, slots: make(chan struct{}, server.Parallelism),
			rests: retry.NewBackoff(longestRest),
		}
	}
	return all
}

// Counts returns those of a model that New was given.
func (all *Models) Counts(model mapping.Model) *Counts { return &all.models[model].Counts }

// request is the search for one text's vector. Its results may be read once done is closed.
type request struct {
	mapping.Text
	all    *Models
	done   chan struct{}
	vector []float32
	err    error
}

// settle is for the one who opened the request. Only its first call counts.
func (r *request) settle(vector []float32, err error) {
	if r.settled() {
		return
	}
	if r.vector, r.err = vector, err; !r.refused() {
		r.forget()
	}
	close(r.done)
}

func (r *request) refused() bool { return errors.As(r.err, new(Refusal)) }

func (r *request) forget() {
	r.all.mu.Lock()
	defer r.all.mu.Unlock()
	delete(r.all.open, r.Text)
}

func (r *request) settled() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Batch is some bodies on the way to their vectors.
type Batch struct {
	mapping  *mapping.Mapping
	bodies   [][]byte
	requests map[mapping.Text]*request
}

// Start looks up the texts of the bodies, and has the others embedded for as long as ctx lasts.
func (all *Models) Start(ctx context.Context, m *mapping.Mapping, bodies [][]byte) *Batch {
	b := &Batch{mapping: m, bodies: bodies, requests: map[mapping.Text]*request{}}
	// They are opened before they are looked up, or else one could be stored and closed in between.
	texts := slices.DeleteFunc(textsOf(m, bodies), func(text mapping.Text) bool {
		all.mu.Lock()
		defer all.mu.Unlock()
		r, shared := all.open[text]
		if !shared {
			r = &request{Text: text, all: all, done: make(chan struct{})}
		}
		all.open[text], b.requests[text] = r, r
		return shared
	})
	stored, err := all.cache.Vectors(ctx, texts, true)
	unknown := map[*model][]*request{}
	for _, text := range texts {
		switch r, model := b.requests[text], all.models[text.Model]; {
		case err != nil || stored[text] != nil:
			if r.settle(stored[text], err); err == nil && model != nil {
				model.CacheHits.Add(1)
			}
		case model == nil:
			// Whatever server has its place may answer with another model's vectors.
			r.settle(nil, errors.New("no embedder has it any longer, so new texts wait for the copy that replaces this one"))
		default:
			unknown[model] = append(unknown[model], r)
		}
	}
	for model, requests := range unknown {
		go embedAll(ctx, model, requests)
	}
	return b
}

// embedAll gives up on all requests at the first failure, so that a copy does not wait for each to time out.
func embedAll(ctx context.Context, m *model, requests []*request) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * m.Parallelism) // some are being stored
	for rest := requests; len(rest) > 0; {
		count, size := 1, len(rest[0].Text.Text)
		for ; count < min(len(rest), m.Batch) && size+len(rest[count].Text.Text) <= maxBatchBytes; count++ {
			size += len(rest[count].Text.Text)
		}
		batch := rest[:count]
		group.Go(func() error { return m.embed(ctx, batch) })
		rest = rest[count:]
	}
	err := group.Wait()
	for _, r := range requests {
		if r.settle(nil, err); r.refused() {
			time.AfterFunc(refusalMemory, r.forget)
		}
	}
}

func textsOf(m *mapping.Mapping, bodies [][]byte) (distinct []mapping.Text) {
	seen := map[mapping.Text]bool{}
	for _, body := range bodies {
		for _, text := range m.Texts(body) {
			if !seen[text] {
				distinct, seen[text] = append(distinct, text), true
			}
		}
	}
	return distinct
}

// Wait returns once every text has its vector or has failed, or ctx ends. It reports which.
func (b *Batch) Wait(ctx context.Context) (settled bool) {
	for _, r := range b.requests {
		select {
		case <-r.done:
		case <-ctx.Done():
			if !r.settled() {
				return false
			}
		}
	}
	return true
}

// Failed reports, after Wait, whether a text got neither a vector nor a Refusal.
func (b *Batch) Failed() bool {
	for _, r := range b.requests {
		if r.err != nil && !r.refused() {
			return true
		}
	}
	return false
}

// Body returns one of the bodies with its vectors. Any error but a Refusal may pass.
func (b *Batch) Body(position int) (body []byte, err error) {
	body = b.mapping.AppendEmbedded(nil, b.bodies[position], func(dst []byte, text mapping.Text) []byte {
		switch r := b.requests[text]; {
		case !r.settled() || errors.Is(r.err, context.Canceled):
			err = cmp.Or(err, r.all.whySlow(text.Model))
		case r.refused():
			err = r.err
		case r.err != nil:
			err = cmp.Or(err, fmt.Errorf("waiting for the model %s: %w", text.Model.Name, r.err))
		default:
			return appendVector(dst, r.vector)
		}
		return dst
	})
	return body, err
}

func (all *Models) whySlow(of mapping.Model) error {
	var problem error
	if m := all.models[of]; m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		problem = m.problem
	}
	return fmt.Errorf("waiting for the model %s: %w", of.Name, cmp.Or(problem, errors.New("it has yet to answer")))
}

func appendVector(dst []byte, vector []float32) []byte {
	dst = append(slices.Grow(dst, 13*len(vector)), '[')
	for _, f := range vector {
		start := len(dst)
		// A search server that met a whole number first would take the field for one of integers.
		if dst = strconv.AppendFloat(dst, float64(f), 'g', -1, 32); !bytes.ContainsAny(dst[start:], ".e") {
			dst = append(dst, ".0"...)
		}
		dst = append(dst, ',')
	}
	return append(dst[:len(dst)-1], ']')
}
