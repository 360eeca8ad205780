package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// replica is a subject's copy of a source, read with none of Driftless's code.
type replica interface {
	// fetch returns the documents with the ids, and nil for those that are absent.
	fetch(ctx context.Context, ids []int) ([]*document, error)
	// expose makes what has been written visible to readers.
	expose(ctx context.Context) error
	tally(ctx context.Context, expected int) (tally, error)
}

// document is what the checks read of a product.
type document struct {
	Revision    int
	Description string
	Brand       []shop.Brand
}

// complete checks the number of documents, the sum of their revisions, and the text of about a hundred.
func (t *trial) complete(r replica, want tally) error {
	got, err := r.tally(t.ctx, want.documents)
	if err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("%w: the copy has %+v, and the source %+v", errNotYet, got, want)
	}
	var ids []int
	for id := 0; id < want.documents; id += 1 + want.documents/100 {
		ids = append(ids, id)
	}
	return t.each(r, ids, func(id int, d *document) bool { return d.Description == shop.NewProduct(id).Description })
}

// each checks that the documents with the ids are there, and right.
func (t *trial) each(r replica, ids []int, right func(id int, d *document) bool) error {
	documents, err := r.fetch(t.ctx, ids)
	if err != nil {
		return err
	}
	for i, id := range ids {
		if documents[i] == nil || !right(id, documents[i]) {
			return fmt.Errorf("%w: document %d is missing or differs", errNotYet, id)
		}
	}
	return nil
}

// finish reads the stopwatch at the first moment at which the copy is complete. The check itself is not timed.
func (t *trial) finish(w stopwatch, running processes, r replica, want tally, work int) (s sample, err error) {
	err = t.await(running, 100*time.Millisecond, func() error {
		if err := r.expose(t.ctx); err != nil {
			return err
		}
		s = w.read(running, work)
		return t.complete(r, want)
	})
	return s, err
}

type object = map[string]any

// Every subject ends with these. A stated refresh interval keeps the server from sparing an index that nobody searches.
var (
	indexSettings = object{"number_of_shards": 1, "number_of_replicas": 0, "refresh_interval": "1s"}
	indexMappings = json.RawMessage(`{"properties": {
		"revision": {"type": "integer"}, "sku": {"type": "keyword"}, "name": {"type": "text"},
		"brand_id": {"type": "integer"}, "category": {"type": "keyword"}, "price": {"type": "float"},
		"stock": {"type": "integer"}, "tags": {"type": "keyword"}, "listed": {"type": "date"},
		"size": {"properties": {"width": {"type": "integer"}, "height": {"type": "integer"}, "depth": {"type": "integer"}}},
		"description": {"type": "text"}}}`)
)

// index is a copy in the search server.
type index struct {
	servers *testenv.Servers
	name    string
}

// nameIndex returns an index that does not exist yet, and is deleted later.
func (t *trial) nameIndex(name string) *index {
	t.later(func(ctx context.Context) error { return t.servers.DeleteIndexes(ctx, name) })
	return &index{t.servers, name}
}

func (x *index) call(ctx context.Context, method, path string, body, reply any) error {
	err := x.servers.CallSearch(ctx, method, "/"+x.name+path, body, reply)
	if errors.Is(err, testenv.ErrNotFound) {
		return fmt.Errorf("%w: %w", errNotYet, err)
	}
	return err
}

func (x *index) create(ctx context.Context) error {
	return x.call(ctx, http.MethodPut, "", object{"settings": indexSettings, "mappings": indexMappings}, nil)
}

// park turns refreshes off, as Driftless does until it publishes an index.
func (x *index) park(ctx context.Context) error {
	return x.call(ctx, http.MethodPut, "/_settings", object{"refresh_interval": "-1"}, nil)
}

func (x *index) unpark(ctx context.Context) error {
	return x.call(ctx, http.MethodPut, "/_settings", object{"refresh_interval": indexSettings["refresh_interval"]}, nil)
}

func (x *index) expose(ctx context.Context) error {
	return x.call(ctx, http.MethodPost, "/_refresh", nil, nil)
}

// writes returns how many the index has taken, whether or not they are searchable.
func (x *index) writes(ctx context.Context) (int, error) {
	var stats struct {
		All struct {
			Primaries struct {
				Indexing struct {
					Total int `json:"index_total"`
				}
			}
		} `json:"_all"`
	}
	err := x.call(ctx, http.MethodGet, "/_stats/indexing", nil, &stats)
	return stats.All.Primaries.Indexing.Total, err
}

// received checks that the index has taken a number of writes.
func (x *index) received(ctx context.Context, writes int) error {
	total, err := x.writes(ctx)
	if err == nil && total < writes {
		return fmt.Errorf("%w: %d of %d writes", errNotYet, total, writes)
	}
	return err
}

// checkSettings fails unless the index has ended with the settings that all subjects share.
func (x *index) checkSettings(ctx context.Context) error {
	var indexes map[string]struct{ Settings object }
	err := x.call(ctx, http.MethodGet, "/_settings?flat_settings=true", nil, &indexes)
	for _, physical := range indexes {
		for name, want := range indexSettings {
			if got := physical.Settings["index."+name]; got != fmt.Sprint(want) {
				return fmt.Errorf("the index ended with %s: %v, not %v", name, got, want)
			}
		}
	}
	return err
}

func (x *index) fetch(ctx context.Context, ids []int) ([]*document, error) {
	return x.fetchFrom(ctx, ids, func(int) *index { return x })
}

// fetchFrom is fetch with an index for each id.
func (x *index) fetchFrom(ctx context.Context, ids []int, indexOf func(id int) *index) ([]*document, error) {
	var wanted []object
	for _, id := range ids {
		wanted = append(wanted, object{"_index": indexOf(id).name, "_id": strconv.Itoa(id)})
	}
	var reply struct {
		Docs []struct {
			Source *document `json:"_source"`
		}
	}
	if err := x.call(ctx, http.MethodPost, "/_mget", object{"docs": wanted}, &reply); err != nil {
		return nil, err
	}
	documents := make([]*document, len(ids))
	for i, found := range reply.Docs {
		documents[i] = found.Source
	}
	return documents, nil
}

func (x *index) tally(ctx context.Context, _ int) (tally, error) {
	var reply struct {
		Hits         struct{ Total struct{ Value int } }
		Aggregations struct{ Revisions struct{ Value float64 } }
	}
	query := `{"size": 0, "track_total_hits": true, "aggs": {"revisions": {"sum": {"field": "revision"}}}}`
	err := x.call(ctx, http.MethodPost, "/_search", []byte(query), &reply)
	return tally{reply.Hits.Total.Value, int(reply.Aggregations.Revisions.Value)}, err
}

// keyspace is a copy in Redis.
type keyspace struct {
	client redis.UniversalClient
	prefix string
}

const redisPage = 1000

// nameKeyspace returns one whose keys, with any ledger of that name, are deleted later.
func (t *trial) nameKeyspace(name string) *keyspace {
	k := &keyspace{t.redis, name + ":"}
	t.later(func(ctx context.Context) error {
		for cursor := uint64(0); ; {
			keys, next, err := t.redis.Scan(ctx, cursor, k.prefix+"*", 10*redisPage).Result()
			if err == nil {
				err = t.redis.Unlink(ctx, append(keys, k.ledger())...).Err()
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	})
	return k
}

// wholeCluster is nameKeyspace for a cluster that the benchmark has started, and later empties.
func (t *trial) wholeCluster(cluster *redis.ClusterClient, name string) *keyspace {
	t.later(func(ctx context.Context) error {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, c *redis.Client) error { return c.FlushAll(ctx).Err() })
	})
	return &keyspace{cluster, name + ":"}
}

func (k *keyspace) ledger() string { return "driftless:" + k.prefix + "ledger" }

func (k *keyspace) values(ctx context.Context, ids []int) ([]any, error) {
	pipeline, values := k.client.Pipeline(), make([]any, len(ids))
	for _, id := range ids {
		pipeline.MGet(ctx, k.prefix+strconv.Itoa(id)) // a cluster takes one slot in a command
	}
	replies, err := pipeline.Exec(ctx)
	for i := 0; i < len(replies) && err == nil; i++ {
		values[i] = replies[i].(*redis.SliceCmd).Val()[0]
	}
	return values, err
}

func (k *keyspace) expose(context.Context) error { return nil }

func (k *keyspace) fetch(ctx context.Context, ids []int) ([]*document, error) {
	values, err := k.values(ctx, ids)
	documents := make([]*document, len(ids))
	for i, value := range values {
		if text, found := value.(string); found {
			err = errors.Join(err, json.Unmarshal([]byte(text), &documents[i]))
		}
	}
	return documents, err
}

func (k *keyspace) tally(ctx context.Context, expected int) (sum tally, err error) {
	for first := 0; first < expected; first += redisPage {
		values, err := k.values(ctx, span(first, min(first+redisPage, expected)))
		if err != nil {
			return sum, err
		}
		for _, value := range values {
			// Decoding millions of values would take longer than writing them did.
			text, _ := value.(string)
			_, text, _ = strings.Cut(text, `"revision":`)
			text, _, _ = strings.Cut(text, ",")
			if revision, err := strconv.Atoi(text); err == nil {
				sum.documents++
				sum.revisions += revision
			}
		}
	}
	return sum, nil
}
