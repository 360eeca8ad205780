package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestTheGoodOneOfTwoSearchAddressesIsUsed(t *testing.T) {
	t.Parallel()
	broken := testenv.ProxySearch(t, testenv.Search(t))
	broken.SetHook(func(testenv.SearchRequest) testenv.Fault { return testenv.Fault{Page: 503} })
	w := drill.New(t, drill.Search+`sinks: {elasticsearch: {url: ["`+broken.URL+`", "%search%"]}}`)
	w.Insert("items", drill.Numbered(1, 30)...)
	w.MustRun("check")
	w.Once()
	w.AssertExact(drill.InSearch)
	w.MustRun("verify")
	drill.Equal(t, "bulks sent to the broken address", broken.Bulks(), 0)
}

func TestA404PageOfAProxyStartsNoRebuild(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	proxy := w.ProxySearch()
	w.Config(drill.Search)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Once()

	// Each different request gets the page once.
	var seen sync.Map
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if _, again := seen.LoadOrStore(r.Method+termNumber.ReplaceAllString(r.Path, ""), true); again {
			return testenv.Fault{}
		}
		return testenv.Fault{Page: http.StatusNotFound}
	})
	w.Delete("items", 1)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InSearch)
}

var termNumber = regexp.MustCompile(`\.T\d+`)

func TestAProxyThatFailsSomeRequestsCostsLittleAndRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	const documents = 12000
	listen := testenv.FreeAddr(t)
	config := "mappings:\n  - name: items\n    collection: %name%.items\n" +
		"    elasticsearch: {index: \"%name%-items\", mappings: {dynamic: false}}\n"
	w := drill.New(t, config)
	proxy, pages := w.ProxySearch(), testenv.NewPages(1, 0.05, http.StatusBadGateway)
	w.Config(config + "http: {listen: \"" + listen + "\"}")
	var sent atomic.Int64
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		sent.Add(int64(len(r.Items)))
		return pages.Hook(r)
	})
	w.Insert("items", drill.Documents(documents, func(int) bson.M { return bson.M{"text": strings.Repeat("x", 900)} })...)
	service := w.Serve(1)
	if sent.Load() > 2*documents {
		t.Errorf("%d writes for %d documents", sent.Load(), documents)
	}

	ready := func(ctx context.Context) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listen+"/readyz", nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if reason, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			return fmt.Errorf("/readyz: %s: %s", response.Status, reason)
		}
		return nil
	}
	w.Eventually(func() error { return ready(t.Context()) })
	_, stopProbing := w.Repeat(ready)
	_, stopWriting := w.Churn("items", 1, 50)
	before := pages.Served()
	w.Until("the proxy has failed 15 more requests", func() bool { return pages.Served() >= before+15 })
	stopWriting()
	w.AwaitExact(drill.InSearch)
	stopProbing()

	proxy.SetHook(testenv.NewPages(2, 0.2).Hook)
	w.MustRun("verify")
	drill.Snapshots(t, service.Log(), "first_snapshot")
}

func TestDocumentsThatFailForAPassingReasonWaitAndArrive(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search)
	proxy := w.ProxySearch()
	w.Config(drill.Search)
	w.Insert("items", drill.Numbered(1, 30)...)
	w.Serve(1)
	fail := func(status int, failure string) (tries *atomic.Int32) {
		tries = new(atomic.Int32)
		proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
			if r.Bulk > 0 {
				tries.Add(1)
			}
			indexes := func(item testenv.BulkItem) bool { return item.Action == "index" }
			return testenv.Fault{RejectItem: indexes, ItemStatus: status, ItemError: failure}
		})
		w.UpdateAll("items", bson.M{"$inc": bson.M{"n": 1}})
		return tries
	}
	for failure, status := range map[string]int{
		`{"type": "illegal_argument_exception", "reason": "Model not ready yet. Please deploy the model first."}`: 400,
		`{"type": "status_exception", "reason": "Received a server error status code for request from x"}`:        400,
		`{"type": "node_closed_exception", "reason": "node closed"}`:                                              500,
	} {
		tries := fail(status, failure)
		w.Until("the writes were tried four times", func() bool { return tries.Load() >= 4 })
		drill.Equal(t, "documents in the index", len(w.IDs("%name%-items")), 30)
		drill.Equal(t, "dead letters", w.Letters(), nil)
		proxy.SetHook(nil)
		w.AwaitExact(drill.InSearch)
	}

	// This one could be the documents' fault.
	fail(400, `{"type": "status_exception", "reason": "Error from remote service: try again"}`)
	w.Until("all are dead letters", func() bool { return len(w.Letters()) == 30 })
	proxy.SetHook(nil)
	w.AwaitExact(drill.InSearch)
	w.Until("the letters are cleared", func() bool { return len(w.Letters()) == 0 })
}

func TestAProcessorOfTheDefaultPipelineThatFailsMakesOneDeadLetter(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    elasticsearch: {index: "%name%-items", settings: {default_pipeline: "%name%"}}`)
	w.Request("PUT", "/_ingest/pipeline/%name%", `{"processors": [{"sort": {"field": "list"}}]}`)
	defer w.Search("DELETE", "/_ingest/pipeline/%name%", "")
	w.Insert("items", `{"_id": 1, "list": [1]}`)
	w.Serve(1)
	w.Insert("items", `{"_id": 2, "list": [1, "x"]}`, `{"_id": 3, "list": [3]}`)
	w.Until("the good document has arrived", func() bool { return len(w.IDs("%name%-items")) == 2 })
	w.Until("there is one dead letter", func() bool { return len(w.Letters()) == 1 })
	w.Delete("items", 2)
	w.Until("the letter is cleared", func() bool { return len(w.Letters()) == 0 })
	w.AwaitExact(drill.InSearch)
}

func TestAReadOnlyIndexKeepsNoOtherMappingFromStarting(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search+"  - collection: %name%.other\n    elasticsearch: {index: \"%name%-other\"}\n")
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Insert("other", drill.Numbered(1, 3)...)
	w.Once()
	settings := "/" + w.Physical("%name%-items") + "/_settings"
	w.Request("PUT", settings, `{"index.blocks.read_only": true}`)
	defer w.Search("PUT", settings, `{"index.blocks.read_only": null}`)

	service := w.Start("run")
	w.Delete("other", 1)
	w.AwaitExact(harness.Items("other").SearchOnly())
	service.AwaitLog("read_only")
	w.Delete("items", 1)
	w.Request("PUT", settings, `{"index.blocks.read_only": null}`)
	w.AwaitExact(drill.InSearch)
	drill.Snapshots(t, service.Log())
}
