package faults

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestRefusedDeleteHoldsTheCheckpointUntilItSucceeds(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(drill.World){
		"of a deleted document": func(w drill.World) { w.Delete("items", 2) },
		"of a dead letter":      func(w drill.World) { w.Update("items", 2, `{"$set": {"n": "text"}}`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, longN)
			w.Insert("items", drill.Numbered(1, 3)...)
			proxy := w.ProxySearch()
			service := w.Serve(1)
			var refusals atomic.Int64
			proxy.SetHook(func(testenv.SearchRequest) testenv.Fault {
				return testenv.Fault{RejectItem: func(item testenv.BulkItem) bool {
					if item.Action == "delete" {
						refusals.Add(1)
					}
					return item.Action == "delete"
				}, ItemStatus: http.StatusBadRequest, ItemError: `{"type": "illegal_argument_exception"}`}
			})
			write(w)
			w.Insert("items", drill.Numbered(4, 4)...)
			service.AwaitLog("refuses to delete .*items/2")
			w.Until("the delete has been refused again", func() bool { return refusals.Load() > 2 })
			service.Stop()
			drill.Equal(t, "the document is still there", slices.Contains(w.IDs("%name%-items"), "2"), true)

			// With no rebuild, only a replay from before the delete can remove it.
			proxy.SetHook(nil)
			drill.Snapshots(t, w.Once().Stderr)
			accepted := drill.InSearch
			accepted.Stages = `[{"$match": {"n": {"$ne": "text"}}}]`
			w.AssertExact(accepted)
		})
	}
}
