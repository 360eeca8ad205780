package elasticsearch

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// cannedServer gives one reply to every request, for faults that a real server will not make on demand.
type cannedServer struct {
	status int
	reply  string
}

func (c cannedServer) Perform(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: c.status, Body: io.NopCloser(strings.NewReader(c.reply))}, nil
}

func cannedWrite(server cannedServer, count int) func(testing.TB) ([]sinks.Result, error) {
	w := &writer{sink: New(server, "shop"), routes: map[int64]route{
		1: {aliases: map[string]string{"products": "products.driftless.shop.1.P0.T1"}},
	}}
	writes := make([]sinks.Write, count)
	for i := range writes {
		writes[i] = sinks.Write{
			Location: mapping.Location{Index: "products", Key: "65a1b2c3d4e5f6071829" + strconv.Itoa(1000+i)},
			Version:  1<<61 | 1,
			Body:     []byte(`{"a":"` + strings.Repeat("x", 900) + `"}`),
		}
	}
	return func(tb testing.TB) ([]sinks.Result, error) {
		return w.Write(tb.Context(), sinks.Generation{Number: 1}, writes)
	}
}

func bulkReply(count int, item string) cannedServer {
	return cannedServer{http.StatusOK, `{"items":[` + strings.Repeat(`,{"index":`+item+`}`, count)[1:] + `]}`}
}

const (
	createdItem  = `{"result":"created","status":201}`
	conflictItem = `{"status":409,"error":{"type":"version_conflict_engine_exception","reason":"[a\"]: conflict}"}}`
)

func TestItemErrorsAreClassifiedByType(t *testing.T) {
	t.Parallel()
	item := func(status int, failure string) cannedServer {
		return bulkReply(1, `{"status":`+strconv.Itoa(status)+`,"error":`+failure+`}`)
	}
	// An item that fails before it reaches a shard still names the alias.
	early := func(status int, failure string) cannedServer {
		return bulkReply(1, `{"_index":"a.driftless.shop.1.P0.T1","status":`+strconv.Itoa(status)+`,"error":`+failure+`}`)
	}
	var (
		passing = sinks.Result{Outcome: sinks.Deferred}
		lasting = sinks.Result{Outcome: sinks.Refused}
		unclear = sinks.Result{Outcome: sinks.Refused, Retry: true}
	)
	for server, want := range map[cannedServer]sinks.Result{
		item(400, `{"type":"document_parsing_exception","reason":"value: pipeline with id [x]"}`): lasting,
		item(400, `{"type":"illegal_argument_exception","reason":"Limit of total fields"}`):       lasting,
		early(500, `{"type":"fail_processor_exception","reason":"Model not ready yet"}`):          lasting,

		item(429, `{"type":"cluster_block_exception"}`):                                                                      passing,
		item(503, `{"type":"unavailable_shards_exception"}`):                                                                 passing,
		item(429, `{"type":"status_exception","header":{"processor_type":"inference"}}`):                                     passing,
		item(403, `{"type":"status_exception","header":{"processor_type":"inference"}}`):                                     passing,
		item(404, `{"type":"resource_not_found_exception","reason":"Inference id [e] not found for field [f]"}`):             passing,
		item(400, `{"type":"inference_exception","caused_by":{"reason":"Received a server error status code for request"}}`): passing,
		item(400, `{"type":"mapper_parsing_exception","caused_by":{"type":"knn_circuit_breaker_exception"}}`):                passing,
		early(400, `{"type":"illegal_argument_exception","reason":"Model not ready yet. Please deploy the model first."}`):   passing,
		early(500, `{"type":"status_exception","reason":"Error communicating with remote model: Read timed out"}`):           passing,
		early(500, `{"type":"node_closed_exception"}`):                                                                       passing,
		early(500, `{"type":"exception","caused_by":{"type":"x","caused_by":{"type":"node_not_connected_exception"}}}`):      passing,
		early(404, `{"type":"index_not_found_exception","reason":"no such index [.plugins-ml-model]"}`):                      passing,
		{429, `{"error":{"type":"circuit_breaking_exception"}}`}:                                                             passing,

		early(500, `{"type":"null_pointer_exception"}`):                                                   unclear,
		early(400, `{"type":"status_exception","reason":"Error from remote service: no"}`):                unclear,
		item(500, `{"type":"exception","reason":"Exception when running inference id [e] on field [f]"}`): unclear,
		item(400, `{"type":"some_plugins_exception"}`):                                                    unclear,
		{413, ""}: unclear,
	} {
		results, err := cannedWrite(server, 1)(t)
		testenv.Must(t, err)
		if want.Reason = results[0].Reason; results[0] != want {
			t.Errorf("%v gives %+v, want %+v", server, results[0], want)
		}
	}
	for server, want := range map[cannedServer]error{
		item(403, `{"type":"security_exception"}`):                                                             sinks.ErrDenied,
		item(404, `{"type":"index_not_found_exception"}`):                                                      sinks.ErrFenced,
		early(404, `{"type":"index_not_found_exception","reason":"no such index [a.driftless.shop.1.P0.T1]"}`): sinks.ErrFenced,
		item(500, `{"type":"node_closed_exception"}`):                                                          sinks.ErrUnanswered,
		bulkReply(1, `{"_index":"a","status":500,"error":{"type":"null_pointer_exception"}}`):                  sinks.ErrUnanswered,
		item(400, `"text"`):            sinks.ErrUnanswered,
		bulkReply(1, `{"status":404}`): sinks.ErrUnanswered,
		bulkReply(2, createdItem):      sinks.ErrUnanswered,
		{200, `{}`}:                    sinks.ErrUnanswered,
		{200, `<html>`}:                sinks.ErrUnanswered,
		{200, bulkReply(1, createdItem).reply + strings.Repeat(" ", 2<<20)}: sinks.ErrUnanswered,
		{502, `Authorization: hunter2`}:                                     sinks.ErrUnanswered,
		{401, `{"error":{"type":"security_exception","reason":"hunter2"}}`}: sinks.ErrDenied,
	} {
		_, err := cannedWrite(server, 1)(t)
		fails(t, err, want)
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestADocumentOverTheLimitOfAServerThatHangsUpIsRefused(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		// As the real servers do: no "Connection: close", and no reading of the body.
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 413 Request Entity Too Large\r\nContent-Length: 0\r\n\r\n")
		_ = conn.Close()
	}))
	defer server.Close()
	w := &writer{sink: New(connect(t, server.URL), "shop"), routes: map[int64]route{
		1: {aliases: map[string]string{"a": "a.driftless.shop.1.P0.T1"}},
	}}
	huge := sinks.Write{Location: mapping.Location{Index: "a", Key: "1"}, Version: 1, Body: make([]byte, 8<<20)}
	for range 5 {
		results, err := w.Write(t.Context(), sinks.Generation{Number: 1}, []sinks.Write{huge})
		testenv.Must(t, err)
		contains(t, results[0].Reason, "too large")
	}
}

func TestWriteAllocatesPerBulkNotPerDocument(t *testing.T) {
	for _, item := range []string{createdItem, conflictItem} {
		write := cannedWrite(bulkReply(2000, item), 2000)
		allocations := testing.AllocsPerRun(5, func() {
			_, err := write(t)
			testenv.Must(t, err)
		})
		if allocations > 100 {
			t.Errorf("%v allocations for 2000 documents", allocations)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	const count = 2000
	write := cannedWrite(bulkReply(count, createdItem), count)
	b.ReportAllocs()
	for b.Loop() {
		_, err := write(b)
		testenv.Must(b, err)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/document")
}

// FuzzBulkReply holds the parser to encoding/json: a reply that both accept has the same statuses in both.
func FuzzBulkReply(f *testing.F) {
	f.Add([]byte(bulkReply(2, createdItem).reply), 2)
	f.Add([]byte(bulkReply(1, conflictItem).reply), 1)
	f.Add([]byte(` { "took" : [1, {"a": "]"}], "items" : [ { "delete" : { "status" : 404 } } ] } `), 1)
	f.Add([]byte(`{"items":[{"index":{"status":20`), 1)
	f.Fuzz(func(t *testing.T, reply []byte, count int) {
		var statuses []string
		err := parseBulkReply(reply, count, func(n int, item bulkItem) error {
			equal(t, n, len(statuses))
			statuses = append(statuses, strconv.Itoa(item.status))
			return nil
		})
		if err != nil {
			return
		}
		equal(t, len(statuses), count)
		var top map[string]json.RawMessage
		// Servers neither escape nor repeat these keys.
		if json.Unmarshal(reply, &top) != nil || bytes.Count(reply, []byte(`"items"`)) != 1 ||
			bytes.Contains(reply, []byte(`\u`)) {
			return
		}
		var items []map[string]map[string]json.RawMessage
		if count > 0 {
			testenv.Must(t, json.Unmarshal(top["items"], &items))
		}
		var want []string
		for _, item := range items {
			for _, fields := range item {
				want = append(want, string(fields["status"]))
			}
		}
		equal(t, statuses, want)
	})
}
