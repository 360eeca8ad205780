package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
)

// read searches for the untouched items, in each index and on each node in turn, until stop is called.
func (w *world) read(nodes []string) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var reading sync.WaitGroup
	reading.Go(func() {
		targets, complete := shop.Targets(), 0
		pace := time.NewTicker(max(200*time.Millisecond, w.shop.Pause))
		defer pace.Stop()
		for i := 0; ctx.Err() == nil; i++ {
			node, index := nodes[i%len(nodes)], w.Expand(targets[i%len(targets)].Index)
			found, claimed := countUntouched(ctx, node, index)
			if w.counts.addSearch(claimed); claimed {
				complete++
			}
			if claimed && found != shop.Untouched {
				w.t.Errorf("%s: a complete answer of %s has %d of %d untouched documents in %s",
					time.Now().Format("15:04:05.000"), node, found, shop.Untouched, index)
				return
			}
			<-pace.C
		}
		if complete == 0 {
			w.t.Error("the reader never got a complete answer")
		}
	})
	stop = func() {
		cancel()
		reading.Wait()
	}
	w.t.Cleanup(stop)
	return stop
}

// countUntouched also reports whether the answer claims to be complete. One that denies the name itself does.
func countUntouched(ctx context.Context, node, index string) (found int, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	url := node + "/" + index + "/_search?size=0&request_cache=false&q=" + shop.UntouchedQuery
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		panic(fmt.Sprint("a bad URL: ", err))
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, false
	}
	defer response.Body.Close()
	var reply struct {
		TimedOut bool                            `json:"timed_out"`
		Shards   struct{ Total, Successful int } `json:"_shards"`
		Hits     struct{ Total struct{ Value int } }
		Error    struct{ Type, Index string }
	}
	if json.NewDecoder(response.Body).Decode(&reply) != nil {
		return 0, false
	}
	if response.StatusCode != http.StatusOK {
		return 0, reply.Error.Type == "index_not_found_exception" && reply.Error.Index == index
	}
	return reply.Hits.Total.Value, !reply.TimedOut && reply.Shards.Successful == reply.Shards.Total
}
