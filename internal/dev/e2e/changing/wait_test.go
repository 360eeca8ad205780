package changing

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// joined is never refreshed but by a wait.
const joined = listening + `mappings:
  - name: items
    collection: %name%.items
    pipeline: [{$lookup: {from: brands, localField: brand, foreignField: _id, as: brands}}]
    elasticsearch: {index: "%name%-items", settings: {refresh_interval: -1}}
`

func TestSearchAfterAWaitFindsTheWrite(t *testing.T) {
	t.Parallel()
	const parents = 300 // more than the tail writes itself
	w := drill.New(t, joined)
	index, ctx, proxy := search(w, "%name%-items"), t.Context(), w.ProxySearch()
	w.Insert("brands", `{"_id": 1, "rank": 0}`)
	w.Insert("items", drill.Documents(parents, func(int) bson.M { return bson.M{"brand": 1} })...)
	s := serve(w)
	for round := 1; round <= 20; round++ {
		w.Update("items", round, bson.M{"$set": bson.M{"round": round}})
		testenv.Must(t, s.wait(ctx, "mapping=items"))
		testenv.Must(t, finds(ctx, index, fmt.Sprint("round:", round), 1))
	}
	w.Update("brands", 1, `{"$set": {"rank": 7}}`)
	testenv.Must(t, s.wait(ctx, ""))
	testenv.Must(t, finds(ctx, index, "brands.rank:7", parents))

	// While one refresh is held, 200 callers cause no other, and then share a few.
	var refreshes atomic.Int64
	release := make(chan struct{})
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if strings.HasSuffix(r.Path, "/_refresh") && refreshes.Add(1) == 1 {
			return testenv.Fault{Hold: release}
		}
		return testenv.Fault{}
	})
	var callers errgroup.Group
	for i := range 200 {
		callers.Go(func() error { return s.wait(ctx, []string{"", "mapping=items", "sink=elasticsearch"}[i%3]) })
	}
	w.Until("a refresh is held", func() bool { return refreshes.Load() > 0 })
	answers := func(query string, want int, text string) {
		t.Helper()
		status, body, err := get(ctx, s.url+"wait?"+query)
		if err != nil || status != want || !strings.Contains(body, text) {
			t.Fatalf("/wait?%s: got %d %q (%v), want %d %q", query, status, body, err, want, text)
		}
	}
	answers("timeout=1s", http.StatusGatewayTimeout, "timed out after 1s")
	drill.Equal(t, "refreshes while one is under way", refreshes.Load(), 1)
	close(release)
	if testenv.Must(t, callers.Wait()); refreshes.Load() > 10 {
		t.Errorf("200 callers caused %d refreshes", refreshes.Load())
	}

	answers("mapping=other", http.StatusNotFound, `no mapping "other"`)
	answers("timeout=soon", http.StatusBadRequest, "timeout=5s")
	w.MustRun("pause", "items")
	answers("timeout=2m", http.StatusServiceUnavailable, "mapping items is paused")
	w.MustRun("resume", "items")

	s.Stop()
	w.Update("brands", 1, `{"$set": {"rank": 8}}`)
	w.MustRun("wait", "items", "--timeout", "2m")
	testenv.Must(t, finds(ctx, index, "brands.rank:8", parents))
	w.Request("PUT", "/"+w.Physical("%name%-items")+"/_settings", `{"index.blocks.write": true}`)
	w.Delete("items", 1)
	w.Fails(1, "wait --timeout 1s", "timed out after 1s|gave up after 1s")
}

func TestWaitGoesOnWithoutAMappingThatAReloadTakesOut(t *testing.T) {
	t.Parallel()
	const settings = listening + "\nsnapshot: {rate: 1}\nmappings:\n"
	const large = `  - {name: large, collection: "%name%.large", elasticsearch: {index: "%name%-large"}}` + "\n"
	const small = `  - {name: small, collection: "%name%.small", elasticsearch: {index: "%name%-small"}}` + "\n"
	w := drill.New(t, settings+small+large)
	w.Insert("large", drill.Documents(1000, func(int) bson.M { return bson.M{} })...)
	s, answer := serve(w), make(chan error)
	go func() { answer <- s.wait(t.Context(), "") }()
	status, _, err := get(t.Context(), s.url+"wait?timeout=500ms&mapping=large")
	testenv.Must(t, err)
	drill.Equal(t, "the answer during the copy", status, http.StatusGatewayTimeout)
	w.Config(settings + small)
	s.Reload()
	testenv.Must(t, <-answer)
}
