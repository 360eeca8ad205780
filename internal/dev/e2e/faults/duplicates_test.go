package faults

import (
	"slices"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
)

func TestVerifyNamesDocumentsThatShareALocation(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    elasticsearch: {index: "%name%-items", id: "{{sku}}"}
		    redis: {key: "%name%:items:{{sku}}"}`)
	w.SetImages("items", true)
	w.Insert("items", `{"_id": 1, "sku": "x", "n": 1}`, `{"_id": 2, "sku": "y"}`, `{"_id": 3, "sku": "x", "n": 3}`)
	w.Once()
	want := map[string]counts{"items/elasticsearch": {Duplicates: 1}, "items/redis": {Duplicates: 1}}
	for name, target := range verify(t, w, 3, want, "--repair").targets {
		drill.Equal(t, "ids in "+name, slices.Sorted(slices.Values(target.Samples[0].IDs)), []string{"1", "3"})
	}
}
