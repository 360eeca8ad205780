package shaping

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
	"github.com/driftless-sync/driftless/internal/testenv"
)

// serve starts the service and waits until it has published every mapping.
func serve(w *harness.World) *harness.Process {
	service := w.Start("run")
	service.AwaitLog("leading")
	catchUp(w)
	return service
}

// catchUp returns once every write so far is applied, so that a test can then assert that something did not happen.
func catchUp(w *harness.World) { w.MustRun("run", "--once") }

// keys is the target of a mapping to the keys "%name%:PREFIX:...".
func keys(collection, prefix, stages string) harness.Target {
	return harness.Target{Collections: []string{collection}, KeyPrefix: "%name%:" + prefix + ":", Stages: stages}
}

func field(path string) func(harness.Doc) string {
	return func(d harness.Doc) string { return d.Text(path) }
}

func indexBy(prefix, path string) func(harness.Doc) string {
	return func(d harness.Doc) string { return prefix + d.Text(path) }
}

func numbered(count int, document func(id int) bson.M) []any {
	documents := make([]any, count)
	for id := range documents {
		fields := document(id)
		fields["_id"] = id
		documents[id] = fields
	}
	return documents
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// assertCalm fails if the service started a snapshot other than a mapping's first, or had to retry anything.
func assertCalm(t *testing.T, service *harness.Process) {
	t.Helper()
	equal(t, "rebuilds", rebuilds(service, `\S+`), nil)
	equal(t, "retries", service.LogLines("retrying"), nil)
}

// rebuilds returns the log lines of a mapping's snapshots, apart from its first.
func rebuilds(service *harness.Process, mapping string) []string {
	return slices.DeleteFunc(service.LogLines(`snapshot started.* mapping=`+mapping+` `), func(line string) bool {
		return strings.Contains(line, "cause=first_snapshot")
	})
}

type letter struct{ Mapping, Sink, Key, Reason string }

// letters returns the dead letters of some mappings, or of all, in order of their keys.
func letters(w *harness.World, mappings ...string) []letter {
	var report struct {
		DeadLetters []letter `json:"dead_letters"`
	}
	w.RunJSON(&report, append([]string{"dead-letters", "list"}, mappings...)...)
	slices.SortFunc(report.DeadLetters, func(a, b letter) int { return strings.Compare(a.Key, b.Key) })
	return report.DeadLetters
}

func keysOf(letters []letter) (keys []string) {
	for _, l := range letters {
		keys = append(keys, l.Key)
	}
	return keys
}

type targetStatus struct {
	Mapping, Sink, Phase, Reason string
	Generation                   int64
}

// status returns the state of each target, by "mapping/sink".
func status(w *harness.World) map[string]targetStatus {
	var report struct{ Targets []targetStatus }
	w.RunJSON(&report, "status")
	targets := map[string]targetStatus{}
	for _, target := range report.Targets {
		targets[target.Mapping+"/"+target.Sink] = target
	}
	return targets
}

func mustSearch(t *testing.T, w *harness.World, method, path, body string) string {
	t.Helper()
	code, reply := w.Search(method, path, body)
	if code >= 300 {
		t.Fatalf("%s %s: status %d: %s", method, path, code, reply)
	}
	return reply
}

func drop(t *testing.T, w *harness.World, collection string) {
	t.Helper()
	testenv.Must(t, w.Collection(collection).Drop(t.Context()))
}

// rename renames a collection, in place of any that has the new name.
func rename(t *testing.T, w *harness.World, from, to string) {
	t.Helper()
	full := func(name string) string {
		c := w.Collection(name)
		return c.Database().Name() + "." + c.Name()
	}
	testenv.Must(t, w.Mongo.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "renameCollection", Value: full(from)}, {Key: "to", Value: full(to)}, {Key: "dropTarget", Value: true},
	}).Err())
}

// setKey writes a key as an application would.
func setKey(t *testing.T, w *harness.World, key, value string) {
	t.Helper()
	testenv.Must(t, w.Redis.Set(t.Context(), w.Expand(key), value, 0).Err())
}

// setConfig sets the config, with a lease that outlasts any stall of a busy machine.
func setConfig(w *harness.World, snippet string) {
	first := strings.TrimLeft(snippet, "\n")
	indent := first[:len(first)-len(strings.TrimLeft(first, "\t"))]
	w.Config(indent + "state:\n" + indent + "  lease: 60s\n" + snippet)
}
