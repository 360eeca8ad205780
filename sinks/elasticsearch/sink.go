// Package elasticsearch is the sink for Elasticsearch 8 and 9 and OpenSearch 2.12 and later.
//
// A generation is a set of indexes that are hidden until it is published, and the configured name is an alias of the
// published one. A small control index per deployment holds each partition's echo and the catalog of generations. Four
// rules keep concurrent and paused processes, and nodes, from doing harm:
//
//   - Documents and settings are written only through an alias that belongs to one term. Its name has an upper-case
//     letter, so once the next leader has removed it, a late write cannot even create an index of that name.
//   - Aliases change, and indexes are deleted, only in a request that also replaces the revision alias which its sender
//     saw. Each such request is therefore a compare-and-set on all the aliases of the deployment.
//   - Creating an index cannot be fenced, so an index counts for nothing until the catalog lists it.
//   - A node that was cut off answers reads from an old state, so a read that starts a rebuild is proved by a write.
//
// docs/storage-search.md describes what is stored.
package elasticsearch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

// Sink is one deployment's part of a search cluster.
type Sink struct {
	transport esapi.Transport
	names     names
	bulkSize  bulkSize
}

var (
	_ sinks.Sink    = (*Sink)(nil)
	_ sinks.Auditor = (*Sink)(nil)
)

// New returns the sink of a deployment, whose name must match [a-z0-9][a-z0-9_-]{0,39}. It sends no request.
// The transport must not retry: a request that seemed to fail may still land. Its [net/http.Transport] should have an
// ExpectContinueTimeout of some seconds, or a document over the server's size limit may look like a network error.
func New(transport esapi.Transport, deployment string) *Sink {
	return &Sink{
		transport: transport,
		names:     names{deployment: deployment},
		bulkSize:  bulkSize{current: maxBulkBytes, ceiling: maxBulkBytes},
	}
}

// Survey implements [sinks.Sink]. It also counts what the indexes show, in case the control index was lost.
func (s *Sink) Survey(ctx context.Context, partition int) (sinks.Survey, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return sinks.Survey{}, err
	}
	survey := sinks.Survey{Term: v.highestTerm(partition), Generation: v.catalog.Highest}
	for _, index := range v.indexes {
		survey.Generation = max(survey.Generation, index.generation)
	}
	return survey, nil
}

// Lead implements [sinks.Sink].
func (s *Sink) Lead(ctx context.Context, partition int, number int64) (sinks.Writer, []string, error) {
	w := &writer{
		sink: s, term: term{partition, number}, routes: map[int64]route{},
		unansweredSettings: map[indexSetting]any{}, replicasAwaited: map[int64]time.Time{}, owners: map[int64]string{},
		locks: map[string]*sync.Mutex{},
	}
	err := retry.WhileOvertaken(ctx, func() error {
		v, err := s.readView(ctx)
		if err != nil {
			return err
		}
		if highest := v.highestTerm(partition); highest > number {
			return fmt.Errorf("%w: a later leader has taken over partition %d (its write aliases end in .T%d)",
				sinks.ErrFenced, partition, highest)
		}
		if v.control == nil {
			return s.createControl(ctx)
		}
		for _, x := range v.indexes {
			w.owners[x.generation] = cmp.Or(x.owner, w.owners[x.generation])
		}
		// Also if the aliases are in place, since the answer to the request that did it may be lost.
		return w.commitAlways(ctx, v, w.replaceTermAliases(v))
	})
	if err == nil {
		err = w.loadEcho(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	return w, []string{w.echo.Echo}, nil
}

// replaceTermAliases replaces every alias of the partition's earlier terms by one of this term. The aliases of a
// read-only index cannot change, but nobody can write to it either. They are replaced before this term first does.
func (w *writer) replaceTermAliases(v *view) []action {
	actions := v.control.termAliases(w.term)
	for _, x := range v.indexes {
		if !x.isReadOnly() && slices.ContainsFunc(x.terms(), func(t term) bool { return t.partition == w.term.partition }) {
			actions = append(actions, x.termAliases(w.term)...)
		}
	}
	return actions
}

// createControl makes the control index, and then asks its caller to look again.
func (s *Sink) createControl(ctx context.Context) error {
	create := func(replicas int) error {
		return s.call(ctx, "create the index "+s.names.control(), esapi.IndicesCreateRequest{
			Index: s.names.control(),
			Body: jsonBody(object{
				// Its documents are only ever fetched by id, and a refresh for each echo would cost more than the echo.
				"settings": object{
					"hidden": true, "number_of_shards": 1, "refresh_interval": "-1",
					"auto_expand_replicas": fmt.Sprint("0-", replicas),
				},
				"mappings": object{
					"enabled": false,
					"_meta":   object{markerKey: marker{Format: format, Deployment: s.names.deployment}},
				},
				"aliases": object{s.names.newRevision(): hiddenAlias},
			}),
		}, nil)
	}
	err := create(1)
	if zones := requiredZones(err); zones > 0 {
		err = create(zones - 1)
	}
	if err != nil && kindOf(err) != kindExists {
		return err
	}
	return retry.ErrOvertaken
}
