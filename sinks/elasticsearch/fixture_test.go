package elasticsearch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v8/esapi"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, sinktest.Harness{
		NewSink: func(t *testing.T, deployment string) sinks.Sink {
			t.Cleanup(func() { deleteAll(t, deployment) })
			return New(connect(t, testenv.Search(t)), deployment)
		},
		Definition: func(target string) mapping.Definition {
			return mapping.Definition{Name: target, Index: target, Key: "{{_id}}", Format: mapping.FormatSearch}
		},
		Location: func(target, key string) mapping.Location { return mapping.Location{Index: target, Key: key} },
		Visible: func(t *testing.T, target string) (map[string]string, error) {
			hits, err := search(t, target)
			bodies := map[string]string{}
			for _, h := range hits {
				bodies[h.ID] = string(h.Source)
			}
			return bodies, err
		},
	})
}

func connect(t *testing.T, address string) esapi.Transport {
	t.Helper()
	parsed, err := url.Parse(address)
	testenv.Must(t, err)
	connections := &http.Transport{ExpectContinueTimeout: time.Minute}
	t.Cleanup(connections.CloseIdleConnections)
	client, err := elastictransport.NewClient(
		elastictransport.WithURLs(parsed), elastictransport.WithDisableRetry(),
		elastictransport.WithTransport(connections))
	testenv.Must(t, err)
	return client
}

// request talks to the server as a user would, past the sink and any proxy.
func request(t *testing.T, method, path, body string, reply any) error {
	r, err := http.NewRequestWithContext(context.WithoutCancel(t.Context()), method, testenv.Search(t)+"/"+path,
		strings.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, path, text)
	}
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(text, reply)
}

type searchHit struct {
	ID     string          `json:"_id"`
	Source json.RawMessage `json:"_source"`
}

func search(t *testing.T, target string) ([]searchHit, error) {
	var reply struct{ Hits struct{ Hits []searchHit } }
	if err := request(t, "POST", target+"/_refresh", "", nil); err != nil {
		return nil, err
	}
	err := request(t, "POST", target+"/_search?size=10000", "", &reply)
	return reply.Hits.Hits, err
}

func indexNames(t *testing.T, pattern string) []string {
	t.Helper()
	var rows []struct{ Index string }
	testenv.Must(t, request(t, "GET", "_cat/indices/"+pattern+"?expand_wildcards=all&format=json&h=index", "", &rows))
	var names []string
	for _, row := range rows {
		names = append(names, row.Index)
	}
	slices.Sort(names)
	return names
}

func deleteAll(t *testing.T, prefix string) {
	for names := range slices.Chunk(indexNames(t, prefix+"*,driftless-"+prefix+".*"), 10) {
		for i := range names {
			names[i] = sinkfacts.InPath(names[i])
		}
		testenv.Must(t, request(t, "DELETE", strings.Join(names, ",")+"?ignore_unavailable=true", "", nil))
	}
}

// fixture is one deployment behind a proxy, with a leader of partition 0. In its methods, @ stands for its unique name.
type fixture struct {
	t      *testing.T
	name   string
	proxy  *testenv.SearchProxy
	sink   *Sink
	writer sinks.Writer
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, name: testenv.Name(t)}
	t.Cleanup(func() { deleteAll(t, f.name) })
	f.proxy = testenv.ProxySearch(t, testenv.Search(t))
	f.sink = New(connect(t, f.proxy.URL), f.name)
	f.writer = f.lead(0, 1)
	return f
}

func (f *fixture) expand(text string) string { return strings.ReplaceAll(text, "@", f.name) }

func (f *fixture) physical(public string, g sinks.Generation) string {
	return f.sink.names.physical(f.expand(public), g.Number)
}

func (f *fixture) lead(partition int, term int64) sinks.Writer {
	f.t.Helper()
	w, _, err := f.sink.Lead(f.t.Context(), partition, term)
	testenv.Must(f.t, err)
	return w
}

func (f *fixture) do(method, path, body string) {
	f.t.Helper()
	testenv.Must(f.t, request(f.t, method, f.expand(path), f.expand(body), nil))
}

// install puts a template or a pipeline on the server for as long as the test lasts.
func (f *fixture) install(path, body string) {
	f.t.Helper()
	f.do("PUT", path, body)
	f.t.Cleanup(func() { _ = request(f.t, "DELETE", f.expand(path), "", nil) })
}

func (f *fixture) generation(number int64, index string, o Options) sinks.Generation {
	f.t.Helper()
	options, tuning, err := o.Encode()
	testenv.Must(f.t, err)
	return sinks.Generation{Owner: "owner", Number: number, Definition: mapping.Definition{
		Index: f.expand(index), Key: "{{_id}}", Format: mapping.FormatSearch, Options: options, Tuning: tuning,
	}}
}

func (f *fixture) create(number int64, index string, o Options) sinks.Generation {
	f.t.Helper()
	g := f.generation(number, index, o)
	testenv.Must(f.t, f.writer.Create(f.t.Context(), g, nil))
	return g
}

func (f *fixture) publish(g sinks.Generation) {
	f.t.Helper()
	testenv.Must(f.t, f.writer.Publish(f.t.Context(), g))
}

// put is an upsert for an odd version, and a delete for an even one.
func (f *fixture) put(index, id string, version sinks.Version, body string) sinks.Write {
	write := sinks.Write{Location: mapping.Location{Index: f.expand(index), Key: id}, Version: version}
	if !version.IsDelete() {
		write.Body = []byte(body)
	}
	return write
}

// write requires the outcomes, spelt as one letter each: Applied, Superseded, Refused, Deferred.
func (f *fixture) write(w sinks.Writer, g sinks.Generation, outcomes string, writes ...sinks.Write) []sinks.Result {
	f.t.Helper()
	results, err := w.Write(f.t.Context(), g, writes)
	testenv.Must(f.t, err)
	got := ""
	for _, result := range results {
		got += string("ASRD"[result.Outcome])
	}
	if got != outcomes {
		f.t.Fatalf("outcomes %s, want %s: %+v", got, outcomes, results)
	}
	return results
}

// sees requires that a search finds exactly these ids, each once.
func (f *fixture) sees(target string, want ...string) {
	f.t.Helper()
	hits, err := search(f.t, f.expand(target))
	testenv.Must(f.t, err)
	var ids []string
	for _, h := range hits {
		ids = append(ids, h.ID)
	}
	slices.Sort(ids)
	equal(f.t, ids, want)
}

func (f *fixture) describe(name string) *index {
	f.t.Helper()
	var found map[string]*index
	testenv.Must(f.t, request(f.t, "GET", name+"?flat_settings", "", &found))
	found[name].name = name
	return found[name]
}

func (f *fixture) wiped(generations ...sinks.Generation) []int64 {
	f.t.Helper()
	wiped, err := f.writer.Check(f.t.Context(), generations)
	testenv.Must(f.t, err)
	return wiped
}

// hold runs call until it sends a request that matches, and keeps that request in the network. Resume lets it go on.
func (f *fixture) hold(match func(testenv.SearchRequest) bool, call func() error) (resume func() error) {
	f.t.Helper()
	arrived, release, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if !match(r) {
			return testenv.Fault{}
		}
		f.proxy.SetHook(nil)
		close(arrived)
		return testenv.Fault{Hold: release}
	})
	go func() { done <- call() }()
	select {
	case <-arrived:
	case err := <-done:
		f.t.Fatalf("the call ended without sending the request: %v", err)
	}
	return func() error {
		close(release)
		return <-done
	}
}

func sends(method, inPath, inBody string) func(testenv.SearchRequest) bool {
	return func(r testenv.SearchRequest) bool {
		return r.Method == method && strings.Contains(r.Path, inPath) && strings.Contains(string(r.Body), inBody)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// fails requires an error that is target, or none of the contract's if target is nil, and that holds the texts.
func fails(t *testing.T, err, target error, texts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %v %q", target, texts)
	}
	for _, known := range []error{sinks.ErrFenced, sinks.ErrNotOurs, sinks.ErrInvalid, sinks.ErrDenied, sinks.ErrBusy, sinks.ErrUnanswered} {
		if errors.Is(err, known) != errors.Is(target, known) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
	contains(t, err.Error(), texts...)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}
