package drill

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Request sends a request to the search server, which must accept it.
func (w World) Request(method, path, body string) string {
	w.t.Helper()
	status, reply := w.Search(method, path, body)
	if status >= 300 {
		w.t.Fatalf("%s %s: status %d: %s", method, path, status, reply)
	}
	return reply
}

// Command sends a command to Redis, which must accept it.
func (w World) Command(words ...string) {
	w.t.Helper()
	var args []any
	for _, word := range words {
		args = append(args, w.Expand(word))
	}
	testenv.Must(w.t, w.Redis.Do(w.t.Context(), args...).Err())
}

// Physical returns the one index behind an alias.
func (w World) Physical(alias string) string {
	w.t.Helper()
	names := strings.Fields(w.Request("GET", "/_cat/aliases/"+alias+"?h=index", ""))
	if len(names) != 1 {
		w.t.Fatalf("%s stands for %v, want one index", alias, names)
	}
	return names[0]
}

// IDs returns the ids that a search finds, in order.
func (w World) IDs(index string) (ids []string) {
	w.t.Helper()
	for _, hit := range w.Hits(index) {
		ids = append(ids, hit.ID)
	}
	slices.Sort(ids)
	return ids
}

// Count returns how many documents a search finds now, without a refresh. It may be called from any goroutine.
func (w World) Count(ctx context.Context, index string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.Expand("%search%/"+index+"/_count"), nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var reply struct {
		Count int
		Error json.RawMessage
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error == nil {
		return reply.Count, err
	}
	return 0, fmt.Errorf("%s: %s", response.Status, reply.Error)
}

// Stall makes the search server answer 429 for one id, so that a snapshot which holds it cannot end. The first
// function waits until that has happened, and the second ends it.
func (w World) Stall(proxy *testenv.SearchProxy, id string) (await, release func()) {
	var stalled atomic.Bool
	proxy.SetHook(func(testenv.SearchRequest) testenv.Fault {
		return testenv.Fault{RejectItem: func(item testenv.BulkItem) bool {
			if item.ID == id {
				stalled.Store(true)
			}
			return item.ID == id
		}}
	})
	return func() { w.Until("a write of "+id+" is turned away", stalled.Load) }, func() { proxy.SetHook(nil) }
}
