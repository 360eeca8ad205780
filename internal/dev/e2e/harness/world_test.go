package harness

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestWorldLeavesNothingAndSparesOthers(t *testing.T) {
	t.Parallel()
	observer := New(t)
	set(t, observer, "%name%:mine", "kept")
	var name string
	t.Run("world", func(t *testing.T) {
		w := New(t)
		name = w.Name
		w.Insert("%name%_other.c", `{}`)
		mustSearch(t, w, "PUT", "/.driftless-%name%", `{"settings": {"index.hidden": true}}`)
		set(t, w, "driftless:{x}:%name%", "1")
		if len(w.Indexes()) != 1 {
			t.Fatalf("indexes are %v, want the hidden one", w.Indexes())
		}
	})
	databases, err := observer.Mongo.ListDatabaseNames(t.Context(), bson.M{"name": name + "_other"})
	testenv.Must(t, err)
	status, _ := observer.Search("GET", "/.driftless-"+name, "")
	if keys := observer.Keys("driftless:{x}:" + name); len(databases) > 0 || status != 404 || len(keys) > 0 {
		t.Fatalf("left behind: databases %v, index status %d, keys %v", databases, status, keys)
	}
	if observer.Get("%name%:mine") != "kept" {
		t.Fatal("another world's key is gone")
	}
}

func TestProcessReadsTheCompletedConfig(t *testing.T) {
	t.Parallel()
	w := New(t)
	w.Config(`
		source:
		    enable_images: true
		state:
		  lease: 9s
		mappings:
		  - collection: %name%.c
		    redis: {key: "%name%:{{_id}}"}`)
	proxy := w.ProxyRedis()
	p := w.start("sh", []string{"-c", "trap 'exit 0' TERM; cat driftless.yaml; echo ready >&2; sleep 60 & wait"})
	p.AwaitLog("^ready$")
	want := w.Expand(`source:
    uri: "%mongo%"
    enable_images: true
state:
  database: state_%name%
  lease: 9s
mappings:
  - collection: %name%.c
    redis: {key: "%name%:{{_id}}"}
name: %name%
sinks:
  redis: {url: "` + proxy.URL + `"}
`)
	if diff := cmp.Diff(want, p.Stop().Stdout); diff != "" {
		t.Fatal(diff)
	}
}

// recorder notes failures instead of failing.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }

func TestRaceReportFailsTheTest(t *testing.T) {
	t.Parallel()
	testenv.Mongo(t) // under -short this skips the whole test, and not only its world
	r := &recorder{}
	t.Run("world", func(t *testing.T) {
		r.TB = t
		result := New(r).start("sh", []string{"-c", "echo 'WARNING: DATA RACE' >&2; exit 3"}).Wait()
		if result.Code != 3 {
			t.Fatalf("exit status %d, want 3", result.Code)
		}
	})
	if !strings.Contains(r.failures, "raced or crashed") {
		t.Fatalf("failures are %q", r.failures)
	}
}
