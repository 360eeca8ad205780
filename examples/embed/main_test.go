package main

import (
	"strings"
	"sync"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func TestMemoryKeepsTheSinkContract(t *testing.T) {
	t.Parallel()
	var deployments sync.Map
	sinktest.Run(t, sinktest.Harness{
		NewSink: func(_ *testing.T, deployment string) sinks.Sink {
			sink, _ := deployments.LoadOrStore(deployment, newMemory())
			return sink.(*memory)
		},
		Definition: func(target string) mapping.Definition { return mapping.Definition{Name: target} },
		Location:   func(_, key string) mapping.Location { return mapping.Location{Key: key} },
		Visible: func(_ *testing.T, target string) (documents map[string]string, _ error) {
			for deployment, sink := range deployments.Range {
				if strings.HasPrefix(target, deployment.(string)) {
					documents = sink.(*memory).documents(target)
				}
			}
			return documents, nil
		},
	})
}

func TestEveryStartPrintsTheWholeCollection(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	prints := func(want string) {
		t.Helper()
		var out strings.Builder
		testenv.Must(t, run(t.Context(), &out, w.MongoURI, w.Name+".products", w.StateDB.Name()))
		if out.String() != want {
			t.Fatalf("printed\n%swant\n%s", &out, want)
		}
	}
	w.Insert("products", `{"_id": 1, "name": "lamp"}`, `{"_id": 2, "name": "desk"}`)
	prints("1 {\"_id\":1,\"name\":\"lamp\"}\n2 {\"_id\":2,\"name\":\"desk\"}\n")
	// The checkpoint has outlived the sink, so resuming from it would print nothing.
	w.Delete("products", 1)
	prints("2 {\"_id\":2,\"name\":\"desk\"}\n")
}
