package mainjob

import (
	"fmt"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
)

// Scripts read these names. A struct would decode them whatever their case, and would not miss a count of zero.
func TestJSONReportsHaveTheirPromisedKeys(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    redis: {key: "%name%:items:{{sku}}"}`)
	w.SetImages("items", true)
	report := func(args ...string) (printed map[string]any) {
		t.Helper()
		drill.Equal(t, "exit status", w.RunJSON(&printed, args...).Code, 0)
		return printed
	}
	only := func(list any, want map[string]any) map[string]any {
		t.Helper()
		entries, _ := list.([]any)
		drill.Equal(t, "entries", len(entries), 1)
		entry, _ := entries[0].(map[string]any)
		for key, value := range want {
			drill.Equal(t, key, entry[key], value)
		}
		return entry
	}
	drill.Mentions(t, w.MustRun("dead-letters", "list", "--json").Stdout, `^\{"dead_letters": \[\]\}\n$`)

	w.Insert("items", `{"_id": 1, "sku": "a"}`)
	w.Once()
	only(report("verify")["targets"], map[string]any{
		"mapping": "items", "sink": "redis", "checked": 1.0, "missing": 0.0, "stale": 0.0, "extra": 0.0, "repaired": 0.0,
	})

	w.Insert("items", `{"_id": 2}`)
	drill.Equal(t, "summary", report("resnapshot", "--force"), map[string]any{"dead_letters": 1.0})
	letter := only(report("dead-letters", "list")["dead_letters"],
		map[string]any{"mapping": "items", "sink": "redis", "key": "2"})
	drill.Mentions(t, fmt.Sprint(letter["at"], " ", letter["reason"]), `^\d{4}-\S+Z .*"sku" is missing`)
}
