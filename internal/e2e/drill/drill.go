// Package drill holds the steps and checks that the main-job and fault tests share. Like the harness, it knows the
// product only through its command line.
package drill

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
	"github.com/driftless-sync/driftless/internal/testenv"
)

// Configs that send the collection "items" to the places that harness.Items names. More keys of the mapping, or
// top-level sections, may be appended.
const (
	mapping   = "mappings:\n  - name: items\n    collection: %name%.items\n"
	toSearch  = "    elasticsearch: {index: \"%name%-items\"}\n"
	toRedis   = "    redis: {key: \"%name%:items:{{_id}}\"}\n"
	BothSinks = mapping + toSearch + toRedis
	Search    = mapping + toSearch
	Redis     = mapping + toRedis
)

// The targets of those configs.
var (
	InBoth   = harness.Items("items")
	InSearch = InBoth.SearchOnly()
	InRedis  = InBoth.RedisOnly()
)

// World is a harness.World with shorthands.
type World struct {
	*harness.World
	t *testing.T
}

// New makes a world with a config.
func New(t *testing.T, config string, with ...harness.Option) World {
	t.Helper()
	w := World{harness.New(t, with...), t}
	w.Patience = 3 * time.Minute
	w.Config(config)
	return w
}

// Config is harness.World.Config with a lease that a busy machine does not lose. A test that kills or pauses a leader
// writes its own state section.
func (w World) Config(config string) {
	if !strings.Contains(config, "state:") {
		text := strings.TrimLeft(config, "\n")
		indent := text[:len(text)-len(strings.TrimLeft(text, "\t"))]
		config += "\n" + indent + "state:\n" + indent + "  lease: 30s"
	}
	w.World.Config(config)
}

// Numbered returns the documents {_id: i, n: i} from first to last.
func Numbered(first, last int) (documents []any) {
	for i := first; i <= last; i++ {
		documents = append(documents, bson.M{"_id": i, "n": i})
	}
	return documents
}

// Equal fails the test unless two values are equal. Empty and nil count as the same.
func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// Mentions fails the test unless the text matches each regular expression.
func Mentions(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Fatalf("no match for %q in:\n%s", pattern, text)
		}
	}
}

var snapshotCause = regexp.MustCompile(`snapshot started.*\bcause=(\w+)`)

// Snapshots fails the test unless the log shows snapshots with just these causes, in any order.
func Snapshots(t *testing.T, log string, causes ...string) {
	t.Helper()
	var started []string
	for _, match := range snapshotCause.FindAllStringSubmatch(log, -1) {
		started = append(started, match[1])
	}
	slices.Sort(started)
	Equal(t, "causes of the snapshots started", started, slices.Sorted(slices.Values(causes)))
}

// Once runs `run --once`, which must succeed.
func (w World) Once() harness.Result {
	w.t.Helper()
	return w.MustRun("run", "--once")
}

// Serve starts the service, and waits until it has published so many targets.
func (w World) Serve(targets int) *harness.Process {
	w.t.Helper()
	service := w.Start("run")
	w.AwaitLines(service, "snapshot published", targets)
	return service
}

// AwaitLines waits until a process has logged at least so many lines that match.
func (w World) AwaitLines(p *harness.Process, pattern string, count int) {
	w.t.Helper()
	w.Eventually(func() error {
		exited := p.Exited()
		got := len(p.LogLines(pattern))
		if got >= count {
			return nil
		}
		if exited {
			w.t.Fatalf("the process ended after %d of %d lines with %q", got, count, pattern)
		}
		return fmt.Errorf("%d of %d lines with %q", got, count, pattern)
	})
}

// Until waits for a condition.
func (w World) Until(what string, holds func() bool) {
	w.t.Helper()
	w.Eventually(func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("waiting until %s", what)
	})
}

// Fails runs the binary, which must exit with the code and end with a message that matches each pattern.
func (w World) Fails(code int, commandLine string, patterns ...string) harness.Result {
	w.t.Helper()
	result := w.Run(strings.Fields(commandLine)...)
	Equal(w.t, "exit status of "+commandLine, result.Code, code)
	_, message, _ := strings.Cut("\n"+result.Stderr, "\ndriftless: ")
	Mentions(w.t, message, patterns...)
	return result
}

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

// Target is what `status` says of one mapping in one sink.
type Target struct {
	Mapping, Sink, Phase, Reason string
	Generation                   int
	Progress                     struct{ Done int }
}

// Status returns the targets by "mapping/sink".
func (w World) Status() map[string]Target {
	w.t.Helper()
	var status struct{ Targets []Target }
	Equal(w.t, "exit status of status", w.RunJSON(&status, "status").Code, 0)
	targets := map[string]Target{}
	for _, target := range status.Targets {
		targets[target.Mapping+"/"+target.Sink] = target
	}
	return targets
}

// Letter is one dead letter.
type Letter struct{ Mapping, Sink, Key, Reason, At string }

// Letters returns what `dead-letters list` prints with these arguments.
func (w World) Letters(args ...string) []Letter {
	w.t.Helper()
	var report struct {
		Letters []Letter `json:"dead_letters"`
	}
	result := w.RunJSON(&report, append([]string{"dead-letters", "list"}, args...)...)
	Equal(w.t, "exit status of dead-letters list", result.Code, 0)
	return report.Letters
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
