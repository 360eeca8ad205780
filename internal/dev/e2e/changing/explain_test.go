package changing

import (
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
)

func TestExplainGivesEachVerdict(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    filter: {$and: [{n: {$exists: true}}, {hidden: {$ne: true}}]}
		    pipeline: [{$set: {copy: 1}}, {$match: {draft: {$ne: true}}}]
		    elasticsearch: {index: "%name%-items", mappings: {properties: {n: {type: long}}}}`)
	w.Insert("items", drill.Numbered(1, 4)...)
	w.Insert("items", `{"_id": 5, "n": 5, "hidden": true}`, `{"_id": 6, "n": 6, "draft": true}`, `{"_id": 7, "n": "seven"}`)
	w.Once()
	w.Request("POST", "/%name%-items/_update/2", `{"doc": {"n": 0}}`)
	w.Update("items", 3, `{"$set": {"n": 30}}`)
	w.Delete("items", 4)
	explains := func(id, verdict, reason, fix string, fields ...string) {
		t.Helper()
		var report struct {
			Targets []struct {
				Verdict, Reason, Fix string
				Fields               []string
			}
		}
		drill.Equal(t, "exit status", w.RunJSON(&report, "explain", "items", "--id", id).Code, 0)
		got := report.Targets[0]
		drill.Equal(t, "verdict on "+id, []any{got.Verdict, got.Fields}, []any{verdict, fields})
		drill.Contains(t, "reason", got.Reason, reason)
		drill.Contains(t, "fix", got.Fix, fix)
	}
	explains("2", "differs", "differs in n, and no change is on its way", "verify items --repair", "n")
	explains("3", "behind", "no service is running", "driftless run", "n")
	explains("4", "behind", "the sink still holds it", "driftless run")
	explains("5", "filtered_out", `clause {"hidden":{"$ne":true}}`, "filter")
	explains("6", "filtered_out", "stage 2 of the pipeline", "pipeline")
	explains("7", "dead_letter", "seven", "dead-letters retry items")

	w.Start("run").AwaitLog("leading")
	w.MustRun("wait", "--timeout", "2m")
	explains("4", "not_in_source", "has that _id", "")
	drill.Mentions(t, w.MustRun("explain", "items", "--id", "3").Stdout,
		`(?s)source .*filter .*pipeline .*location .*-items/3.*dead letter .*lag .*sink .*\nin_sync: the sink holds it`)
}
