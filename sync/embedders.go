package sync

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/embed"
)

// Embedder is a model behind a server that speaks OpenAI's embeddings API. A mapping.Embedding finds it by its Model.
type Embedder struct {
	Model mapping.Model
	// URL is what comes before /embeddings. APIKey and TLS are optional.
	URL, APIKey string
	TLS         *tls.Config
	// Batch is the number of texts in a call, by default 32, and Parallelism that of calls at once, by default 4.
	Batch, Parallelism int
}

// ModelCounters count what this process has asked of one model. Calls leaves out the failed ones.
type ModelCounters struct {
	Model mapping.Model
	// Texts counts those that were embedded, Tokens what the server says they held, and CacheHits those that were stored.
	Calls, FailedCalls, Texts, Tokens, CacheHits int64
}

func (o Options) newModels(cache embed.Cache) *embed.Models {
	var servers []embed.Server
	for _, e := range o.Embedders {
		e.Batch, e.Parallelism = cmp.Or(e.Batch, 32), cmp.Or(e.Parallelism, 4)
		servers = append(servers, embed.Server(e))
	}
	return embed.New(cache, servers)
}

func (o Options) embedderOf(model mapping.Model) int {
	return slices.IndexFunc(o.Embedders, func(e Embedder) bool { return e.Model == model })
}

func (s *Service) modelCounters() (all []ModelCounters) {
	for _, e := range s.opts.Embedders {
		c := s.models.Counts(e.Model)
		all = append(all, ModelCounters{
			Model: e.Model, Calls: c.Calls.Load(), FailedCalls: c.FailedCalls.Load(), Texts: c.Texts.Load(),
			Tokens: c.Tokens.Load(), CacheHits: c.CacheHits.Load(),
		})
	}
	return all
}

// VectorLength has a model embed one word, and returns the length of the vector. It changes nothing.
func (s *Service) VectorLength(ctx context.Context, model mapping.Model) (int, error) {
	if s.opts.embedderOf(model) < 0 {
		return 0, usagef("no embedder has the model %s", model.Name)
	}
	return s.models.Probe(ctx, model)
}

// countNewTexts goes by the first documents, of so many in all. It is nil if they cannot be read in time.
func (s *Service) countNewTexts(ctx context.Context, view sourceView, documents int64) (_ *int64, estimated bool) {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	ids := map[mapping.Namespace][]bson.RawValue{}
	for _, d := range s.candidates(ctx, view, estimateDocuments) {
		ids[d.Namespace] = append(ids[d.Namespace], d.ID)
	}
	var bodies [][]byte
	for ns, ids := range ids {
		err := s.source.Keys(ctx, snapshot.Query{Namespace: ns, Mapping: view.Mapping}, ids, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				if row.Wanted() {
					out, _ := row.Output(view.Mapping, ns, new([]byte), nil) // a dead letter has no text
					bodies = append(bodies, out.Body)
				}
			}
			return nil
		})
		if err != nil {
			return nil, false
		}
	}
	count, err := s.models.CountNew(ctx, view.Mapping, bodies)
	if err != nil || len(bodies) == 0 && documents > 0 {
		return nil, false
	}
	return new(int64(count) * documents / int64(max(len(bodies), 1))), int64(len(bodies)) != documents
}
