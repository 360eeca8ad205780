package adopting

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// imported converts a Monstache config. Its index gets the given name, and its state a place of its own.
func imported(t *testing.T, w *harness.World, index string) {
	t.Helper()
	write(t, w, "monstache.toml", `mongo-url = "%mongo%"
elasticsearch-urls = ["%search%"]
direct-read-namespaces = ["%name%.items"]
change-stream-namespaces = ["%name%.items"]
resume = true`)
	w.MustRun("import", "monstache", "monstache.toml", "--force")
	config := strings.Replace(read(t, w.Dir, "driftless.yaml"), w.Expand("index: %name%.items"), "index: "+index, 1)
	write(t, w, "driftless.yaml", config+"name: %name%\nstate: {database: state_%name%}\n")
}

// insertBoth adds a document to the source and, as Monstache would, to the old index.
func insertBoth(t *testing.T, w *harness.World, id int) {
	t.Helper()
	w.Insert("items", fmt.Sprintf(`{"_id": %d, "n": %[1]d}`, id))
	search(t, w, "PUT", fmt.Sprintf("/%%name%%.items/_doc/%d?refresh=true", id), fmt.Sprintf(`{"n": %d}`, id))
}

func TestCutOverHasNoGapAndAWayBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	requests := fromDocs(t, "monstache.md", "(?s)POST _aliases\n(.*?)```", 3)
	send := func(request, physical string) {
		search(t, w, "POST", "/_aliases", strings.NewReplacer(`"shop.products"`, `"%name%.items"`,
			`"products"`, `"%name%-app"`, "products-v2.driftless.default.1", physical).Replace(request))
	}
	physical := func() string { return w.Hits("%name%-v2")[0].Index }
	serves := func(index string) {
		t.Helper()
		w.AwaitExact(harness.Target{Collections: []string{"items"}, Index: "%name%-app"})
		if got := w.Hits("%name%-app")[0].Index; got != index {
			t.Fatalf("the application searches %s, want %s", got, index)
		}
	}
	insertBoth(t, w, 1)
	send(requests[0], "")
	defer keepSearching(t, w.Expand("%search%/%name%-app/_count?q=n:1"))()

	imported(t, w, "%name%.items")
	check(t, w).fix("error", "names", "did not create")
	imported(t, w, "%name%-v2")
	check(t, w).has(0, 0)
	contains(t, w.MustRun("preview", "%name%.items").Stdout, `"n": 1`)
	w.Start("run").AwaitLog("snapshot started")
	insertBoth(t, w, 2)
	w.MustRun("verify")
	serves(w.Name + ".items")

	send(requests[1], physical())
	insertBoth(t, w, 3)
	before := physical()
	serves(before)
	w.MustRun("resnapshot")
	if serves(physical()); physical() == before {
		t.Fatal("nothing was rebuilt")
	}

	send(requests[2], physical())
	insertBoth(t, w, 4)
	serves(w.Name + ".items")
}

// keepSearching fails the test if a search does not find its one document before stop is called.
func keepSearching(t *testing.T, url string) (stop func()) {
	done := make(chan struct{})
	var group errgroup.Group
	group.Go(func() error {
		for {
			response, err := http.Get(url)
			if err != nil {
				return err
			}
			var reply struct{ Count int }
			err = json.NewDecoder(response.Body).Decode(&reply)
			_ = response.Body.Close()
			if err != nil || reply.Count != 1 {
				return fmt.Errorf("a search gave %s and %d documents (%w)", response.Status, reply.Count, err)
			}
			select {
			case <-done:
				return nil
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
	return func() {
		close(done)
		testenv.Must(t, group.Wait())
	}
}

func TestCutOverCanKeepTheOldName(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	insertBoth(t, w, 1)
	w.Insert("items", `{"_id": 2}`)
	imported(t, w, "%name%.items")
	w.MustRun("resnapshot", "--take-over")
	w.AssertExact(harness.Target{Collections: []string{"items"}, Index: "%name%.items"})
	check(t, w).has(0, 0)
}
