package faults

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestRefusedDeleteHoldsTheCheckpointUntilItSucceeds(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(drill.World){
		"of a deleted document": func(w drill.World) { w.Delete("items", 2) },
		"of a dead letter":      func(w drill.World) { w.Update("items", 2, `{"$set": {"n": "text"}}`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, longN)
			w.Insert("items", drill.Numbered(1, 3)...)
			proxy := w.ProxySearch()
			w.SearchURL = refuseForGood(t, proxy)
			service := w.Serve(1)
			var refusals atomic.Int64
			proxy.SetHook(func(testenv.SearchRequest) testenv.Fault {
				return testenv.Fault{RejectItem: func(item testenv.BulkItem) bool {
					if item.Action == "delete" {
						refusals.Add(1)
					}
					return item.Action == "delete"
				}}
			})
			write(w)
			w.Insert("items", drill.Numbered(4, 4)...)
			service.AwaitLog("refuses to delete .*items/2")
			w.Until("the delete has been refused again", func() bool { return refusals.Load() > 2 })
			service.Stop()
			drill.Equal(t, "the document is still there", slices.Contains(w.IDs("%name%-items"), "2"), true)

			// With no rebuild, only a replay from before the delete can remove it.
			proxy.SetHook(nil)
			drill.Snapshots(t, w.Once().Stderr)
			accepted := drill.InSearch
			accepted.Stages = `[{"$match": {"n": {"$ne": "text"}}}]`
			w.AssertExact(accepted)
		})
	}
}

// refuseForGood returns a URL that leads to the proxy, and turns its 429 for an item into a 400.
func refuseForGood(t *testing.T, proxy *testenv.SearchProxy) string {
	t.Helper()
	target, err := url.Parse(proxy.URL)
	testenv.Must(t, err)
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ModifyResponse: func(r *http.Response) error {
			defer r.Body.Close()
			reply, err := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(reply, []byte(`"status":429`), []byte(`"status":400`))))
			return err
		},
		ErrorLog: log.New(io.Discard, "", 0),
	})
	t.Cleanup(server.Close)
	return strings.Replace(proxy.URL, target.Host, server.Listener.Addr().String(), 1)
}
