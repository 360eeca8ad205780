package elasticsearch

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks"
)

func (f *fixture) bulky(count, size int, version sinks.Version) []sinks.Write {
	writes := make([]sinks.Write, count)
	for i := range writes {
		writes[i] = f.put("@", strconv.Itoa(i), version, `{"a":"`+strings.Repeat("x", size)+`"}`)
	}
	return writes
}

var unindexed = Options{Mappings: []byte(`{"dynamic": false}`)}

func TestBadDocumentsAreRefusedAlone(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", Options{Mappings: []byte(`{"properties": {"n": {"type": "long"}}}`)})
	const awkward = "q\"\\\n\x00/é"
	results := f.write(f.writer, g, "ARARRRRA",
		f.put("@", "1", 1, `{"n": 1}`),
		f.put("@", "2", 1, `{"n": "`+strings.Repeat("é", 5000)+`"}`),
		f.put("@", awkward, 1, `{}`),
		f.put("@", strings.Repeat("x", 600), 1, `{}`),
		f.put("@", "", 1, `{}`),
		f.put("@", "\xff", 1, `{}`),
		f.put("@", "3", 1, "{}\n"+`{"delete":{"_id":"1"}}`),
		f.put("@", "4", 1, `{"n": 2}`))
	contains(t, results[1].Reason, "[n]")
	equal(t, len(results[1].Reason) <= maxReasonBytes+len("..."), true)
	f.publish(g)
	f.sees("@", "1", "4", awkward)
}

func TestTooLargeBulksAreSplitAndTheLimitRemembered(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", unindexed)
	f.proxy.LimitBody(1 << 20)
	huge := f.put("@", "huge", 1, `{"a":"`+strings.Repeat("x", 2<<20)+`"}`)
	results := f.write(f.writer, g, "AAAAAAAAAAR", append(f.bulky(10, 200_000, 1), huge)...)
	contains(t, results[10].Reason, "too large")

	f.writer = f.lead(0, 2)
	f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if len(r.Body) > 1<<20 {
			t.Errorf("sent %d bytes again", len(r.Body))
		}
		return testenv.Fault{}
	})
	f.proxy.LimitBody(0)
	f.write(f.writer, g, "AAAAAAAAAA", f.bulky(10, 200_000, 3)...)
}

func TestABusyServerDefersWritesAndGetsSmallerBulks(t *testing.T) {
	f := newFixture(t)
	g := f.create(1, "@", unindexed)
	onBulk := func(fault testenv.Fault) {
		f.proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
			if r.Bulk == 0 {
				return testenv.Fault{}
			}
			return fault
		})
	}
	onBulk(testenv.Fault{Status: http.StatusTooManyRequests})
	f.write(f.writer, g, "DDD", f.bulky(3, 100_000, 1)...)
	onBulk(testenv.Fault{RejectItem: func(item testenv.BulkItem) bool { return item.ID == "1" }})
	f.write(f.writer, g, "ADA", f.bulky(3, 100_000, 1)...)
	shrunk := f.sink.bulkSize.get()
	equal(t, shrunk, maxBulkBytes/4)
	onBulk(testenv.Fault{})
	f.write(f.writer, g, "AAA", f.bulky(3, 100_000, 1)...)
	equal(t, f.sink.bulkSize.get() > shrunk, true)

	// What may have landed is never sent again.
	for _, fault := range []testenv.Fault{{Status: 500}, {Status: 503}, {Status: 400}, {DropReply: true}, {Page: 404}, {Page: 429, PassOn: true}} {
		onBulk(fault)
		before := f.proxy.Bulks()
		_, err := f.writer.Write(t.Context(), g, f.bulky(2, 1, 3))
		// The server's own 400 is definite, but says nothing about any one document.
		if fault.Status == http.StatusBadRequest {
			fails(t, err, nil)
		} else {
			fails(t, err, sinks.ErrUnanswered)
		}
		equal(t, f.proxy.Bulks()-before, 1)
	}
}

func TestIngestPipelinesFailDropAndVanish(t *testing.T) {
	f := newFixture(t)
	f.install("_ingest/pipeline/@", `{"processors": [
		{"fail": {"if": "ctx.fail == true", "message": "unwanted"}},
		{"drop": {"if": "ctx.drop == true"}},
		{"set": {"field": "added.by", "value": "server"}}]}`)
	g := f.create(1, "@", Options{IngestPipeline: f.name, VerifyIgnore: []string{"added.by"}})
	f.publish(g)
	kept := f.put("@", "1", 1, `{"price": 0.12345678901234567890123}`)
	f.write(f.writer, g, "AAA", kept, f.put("@", "2", 1, `{}`), f.put("@", "3", 9, `{}`))
	results := f.write(f.writer, g, "RSR",
		f.put("@", "2", 3, `{"drop": true}`), f.put("@", "3", 3, `{"drop": true}`),
		f.put("@", "4", 3, `{"fail": true}`))
	contains(t, results[0].Reason, "dropped")
	contains(t, results[2].Reason, "unwanted")
	f.sees("@", "1", "3")

	differences, err := f.sink.Compare(t.Context(), g, []sinks.Write{kept})
	testenv.Must(t, err)
	equal(t, differences, []sinks.Difference{{Version: 1}})
	strict := f.generation(1, "@", Options{IngestPipeline: f.name})
	differences, err = f.sink.Compare(t.Context(), strict, []sinks.Write{kept})
	testenv.Must(t, err)
	equal(t, differences[0].Fields, []string{"added"})

	f.do("DELETE", "_ingest/pipeline/@", "")
	f.write(f.writer, g, "D", f.put("@", "5", 1, `{}`))
}
