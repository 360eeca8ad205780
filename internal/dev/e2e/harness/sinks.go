package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Search sends a request to the search server, as in Search("GET", "/%name%-items/_mapping", "").
func (w *World) Search(method, path, body string) (status int, reply string) {
	w.tb.Helper()
	status, data, err := w.search(w.tb.Context(), method, w.Expand(path), w.Expand(body))
	w.must(err)
	return status, string(data)
}

// Hit is a search result.
type Hit struct {
	Index   string          `json:"_index"` // the concrete index
	ID      string          `json:"_id"`
	Routing string          `json:"_routing"`
	Source  json.RawMessage `json:"_source"`
}

// Hits refreshes an index, alias or wildcard and returns all that a search of it finds; nothing if it is missing.
func (w *World) Hits(index string) []Hit {
	w.tb.Helper()
	hits, err := w.hits(w.tb.Context(), w.Expand(index))
	w.must(err)
	return hits
}

// Indexes returns the concrete indexes that contain the world's name, hidden ones too, in order.
func (w *World) Indexes() []string {
	w.tb.Helper()
	names, err := w.indexes(w.tb.Context())
	w.must(err)
	return names
}

// Keys returns the Redis keys that start with prefix, in order.
func (w *World) Keys(prefix string) []string {
	w.tb.Helper()
	keys, err := w.scan(w.tb.Context(), prefixPattern(w.Expand(prefix)))
	w.must(err)
	return keys
}

// Get returns the string under a Redis key, or "" if there is none.
func (w *World) Get(key string) string {
	w.tb.Helper()
	value, err := w.Redis.Get(w.tb.Context(), w.Expand(key)).Result()
	if !errors.Is(err, redis.Nil) {
		w.must(err)
	}
	return value
}

func (w *World) search(ctx context.Context, method, path, body string) (int, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, w.directSearch+path, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := w.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	return response.StatusCode, reply, err
}

func (w *World) searchJSON(ctx context.Context, method, path, body string, into any) error {
	status, reply, err := w.search(ctx, method, path, body)
	switch {
	case err != nil:
		return err
	case status != http.StatusOK:
		return fmt.Errorf("%s %s: status %d: %.500s", method, path, status, reply)
	case into == nil:
		return nil
	}
	return json.Unmarshal(reply, into)
}

func (w *World) indexes(ctx context.Context) ([]string, error) {
	aliases, err := w.aliases(ctx, "*"+w.Name+"*", "all")
	return slices.Sorted(maps.Keys(aliases)), err
}

// aliases returns the aliases of each concrete index that a pattern reaches.
func (w *World) aliases(ctx context.Context, pattern, expand string) (map[string][]string, error) {
	var reply map[string]struct{ Aliases map[string]struct{} }
	path := "/" + url.PathEscape(pattern) + "/_alias?ignore_unavailable=true&expand_wildcards=" + expand
	err := w.searchJSON(ctx, http.MethodGet, path, "", &reply)
	aliases := map[string][]string{}
	for index, about := range reply {
		aliases[index] = slices.Sorted(maps.Keys(about.Aliases))
	}
	return aliases, err
}

func (w *World) hits(ctx context.Context, index string) ([]Hit, error) {
	base := "/" + url.PathEscape(index)
	if err := w.searchJSON(ctx, http.MethodPost, base+"/_refresh?ignore_unavailable=true", "", nil); err != nil {
		return nil, err
	}
	var hits []Hit
	var scroll string
	defer func() {
		if scroll != "" { // it expires anyway
			_ = w.searchJSON(ctx, http.MethodDelete, "/_search/scroll", fmt.Sprintf(`{"scroll_id":%q}`, scroll), nil)
		}
	}()
	path, body := base+"/_search?scroll=1m&ignore_unavailable=true", `{"size":2000,"sort":["_doc"]}`
	for {
		var page struct {
			Scroll string                          `json:"_scroll_id"`
			Shards struct{ Total, Successful int } `json:"_shards"`
			Hits   struct {
				Total struct{ Value int }
				Hits  []Hit
			}
		}
		if err := w.searchJSON(ctx, http.MethodPost, path, body, &page); err != nil {
			return nil, err
		}
		scroll, hits = page.Scroll, append(hits, page.Hits.Hits...)
		if page.Shards.Successful < page.Shards.Total {
			return nil, fmt.Errorf("not every shard of %s answered: %+v", index, page.Shards)
		}
		if len(hits) >= page.Hits.Total.Value || len(page.Hits.Hits) == 0 {
			return hits, nil
		}
		path, body = "/_search/scroll", fmt.Sprintf(`{"scroll":"1m","scroll_id":%q}`, scroll)
	}
}

func prefixPattern(prefix string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(prefix) + "*"
}

// scan returns the keys that match a pattern, on every master, in order and each once.
func (w *World) scan(ctx context.Context, pattern string) ([]string, error) {
	var mu sync.Mutex
	var keys []string
	scanNode := func(ctx context.Context, node redis.Cmdable) error {
		for cursor := uint64(0); ; {
			page, next, err := node.Scan(ctx, cursor, pattern, 5000).Result()
			mu.Lock()
			keys = append(keys, page...)
			mu.Unlock()
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	var err error
	if cluster, ok := w.Redis.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return scanNode(ctx, node) })
	} else {
		err = scanNode(ctx, w.Redis)
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}
