//go:build matrix

package matrix

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// searchCluster is the nodes during one step of a test.
type searchCluster struct {
	*testenv.SearchServer
	t *testing.T
}

// set changes a setting of the cluster until undo is called or the step ends.
func (c searchCluster) set(name, value string) (undo func()) {
	put := func(value any) {
		body := map[string]any{"persistent": map[string]any{name: value}}
		testenv.Must(c.t, c.Call(context.Background(), "PUT", "/_cluster/settings", body, nil))
	}
	put(value)
	undo = func() { put(nil) }
	c.t.Cleanup(undo)
	return undo
}

func (c searchCluster) shards(index string) []testenv.Shard {
	shards, err := c.Shards(c.t.Context(), index)
	testenv.Must(c.t, err)
	return shards
}

func (c searchCluster) holds(node *testenv.Node, index string) bool {
	return slices.ContainsFunc(c.shards(index), func(s testenv.Shard) bool { return s.Node == node })
}

const (
	alias       = "%name%-items"
	threeShards = "number_of_shards: 3, number_of_replicas: 1"
	// The documents from churned on are never written again.
	churned, untouched = 50, 300
)

// deployment is a service that has published one index, a writer that keeps changing its source, and a reader that
// must never find less than all the untouched documents in an answer that claims to be complete.
type deployment struct {
	drill.World
	t       *testing.T
	proxy   *testenv.SearchProxy
	service *harness.Process
	first   string // the index of the first snapshot

	stopWriting, stopReading func()
	answers                  atomic.Int64
}

func (c searchCluster) deploy() *deployment { return c.deployWith(threeShards) }

// deployWith sends the service through a proxy, unless it is given addresses.
func (c searchCluster) deployWith(settings string, urls ...string) *deployment {
	d := &deployment{t: c.t, proxy: testenv.ProxySearch(c.t, c.URLs...)}
	if d.proxy.LimitWait(20 * time.Second); urls == nil {
		urls = []string{d.proxy.URL}
	}
	// The test's own requests go to a node that runs.
	own := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: c.Running().Addr})
	}})
	c.t.Cleanup(own.Close)
	d.World = newWorld(c.t, "mappings:\n  - name: items\n    collection: %name%.items\n"+
		`    elasticsearch: {index: "`+alias+`", settings: {`+settings+"}}\n"+
		`sinks: {elasticsearch: {url: ["`+strings.Join(urls, `", "`)+`"]}}`,
		harness.WithSearch(&testenv.SearchServer{URL: own.URL}))
	d.Insert("items", drill.Documents(churned+1+untouched, func(id int) bson.M {
		return bson.M{"untouched": id > churned, "text": rand.Text() + rand.Text()}
	})...)
	d.service = d.Serve(1)
	d.first = d.Physical(alias)
	testenv.Must(c.t, c.Call(c.t.Context(), "GET", "/_cluster/health/"+d.first+"?wait_for_status=green", nil, nil))
	_, d.stopWriting = d.Churn("items", 1, churned)
	_, d.stopReading = d.Repeat(func(ctx context.Context) error { return d.read(ctx, c) })
	return d
}

func (d *deployment) read(ctx context.Context, c searchCluster) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var reply struct {
		Shards struct{ Total, Successful int } `json:"_shards"`
		Hits   struct{ Total struct{ Value int } }
	}
	err := c.Call(ctx, "GET", "/"+d.Name+"-*/_search?size=0&q=untouched:true", nil, &reply)
	time.Sleep(50 * time.Millisecond) // leaves the processor to the servers
	if err != nil || reply.Shards.Successful < reply.Shards.Total {
		return nil
	}
	if d.answers.Add(1); reply.Hits.Total.Value != untouched {
		return fmt.Errorf("a complete answer has %d of %d documents", reply.Hits.Total.Value, untouched)
	}
	return nil
}

// next is the index of the second snapshot.
func (d *deployment) next() string { return strings.TrimSuffix(d.first, "1") + "2" }

// term returns the aliases through which the control index is written.
func (d *deployment) term() string {
	return d.Request("GET", "/_cat/aliases/driftless-%name%.control.P*?h=alias&expand_wildcards=all", "")
}

// resnapshot starts the command, with patience for a node that takes minutes to restart on a busy machine.
func (d *deployment) resnapshot() *harness.Process {
	return d.Start("resnapshot", "--give-up-after", "10m")
}

// stallCopy starts a rebuild whose copy cannot end until release is called.
func (d *deployment) stallCopy() (rebuild *harness.Process, release func()) {
	await, release := d.Stall(d.proxy, strconv.Itoa(churned+untouched))
	rebuild = d.resnapshot()
	await()
	return rebuild, release
}

// holdPublishing starts a rebuild, and stops it at the request that gives the finished copy its replicas.
func (d *deployment) holdPublishing() (rebuild *harness.Process, release func()) {
	var arrived atomic.Bool
	hold := make(chan struct{})
	d.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if strings.HasSuffix(r.Path, "/_settings") && strings.Contains(string(r.Body), `replicas":"1"`) {
			arrived.Store(true)
			return testenv.Fault{Hold: hold}
		}
		return testenv.Fault{}
	})
	rebuild = d.resnapshot()
	d.Until("the copy is about to be published", arrived.Load)
	return rebuild, func() { close(hold) }
}

func (d *deployment) awaitReason(text string) {
	d.t.Helper()
	d.Eventually(func() error {
		if status := d.Run("status", "--json").Stdout; !strings.Contains(status, text) {
			return fmt.Errorf("the status lacks %q: %s", text, status)
		}
		return nil
	})
}

// staysCurrent waits until readers find a document that is written now.
func (d *deployment) staysCurrent() {
	d.t.Helper()
	id := rand.Text()
	d.Insert("items", bson.M{"_id": id})
	d.Until("the new document is found", func() bool {
		status, _ := d.Search("GET", "/"+alias+"/_doc/"+id, "")
		return status == http.StatusOK
	})
}

func (d *deployment) awaitRebuilt(rebuild *harness.Process) {
	d.t.Helper()
	d.Until("resnapshot has ended", rebuild.Exited)
	drill.Equal(d.t, "exit status of resnapshot", rebuild.Wait().Code, 0)
	d.Until("only the control index and the new one are left", func() bool {
		indexes := d.Indexes()
		return len(indexes) == 2 && !slices.Contains(indexes, d.first)
	})
}

// finish requires an exact index after just so many snapshots, and then deletes the deployment.
func (d *deployment) finish(snapshots int) {
	d.t.Helper()
	d.staysCurrent()
	d.stopWriting()
	d.AwaitExact(drill.InSearch)
	d.Until("the reader has had a complete answer", func() bool { return d.answers.Load() > 0 })
	d.stopReading()
	d.MustRun("verify")
	drill.Equal(d.t, "dead letters", d.Letters(), nil)
	drill.Equal(d.t, "the generation", d.Status()["items/elasticsearch"].Generation, snapshots)
	d.service.Stop()
	d.Request("DELETE", "/"+strings.Join(d.Indexes(), ","), "")
}
