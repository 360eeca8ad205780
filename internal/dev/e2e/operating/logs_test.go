package operating

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestHealthyServiceLogsOnlyItsStartAndPrintsNothing(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("log: {format: json}\nstate:\n  lease: 30s" + inRedis)
	fill(w, 3)
	service := w.Start("run")
	service.AwaitLog("snapshot published")
	w.Insert("items", `{"_id": "new"}`)
	w.Update("items", 1, `{"$set": {"n": 1}}`)
	w.Delete("items", 2)
	w.AwaitExact(harness.Items("items").RedisOnly())
	w.MustRun("verify")

	result := service.Stop()
	var logged []string
	for line := range strings.Lines(result.Stderr) {
		var entry struct{ Level, Msg string }
		testenv.Must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Msg != "snapshot progress" { // on a busy machine
			logged = append(logged, entry.Level+" "+entry.Msg)
		}
	}
	want := []string{"INFO leading", "INFO snapshot started", "INFO snapshot published"}
	if !slices.Equal(logged, want) || result.Stdout != "" {
		t.Errorf("it logged %q and printed %q", logged, result.Stdout)
	}
}
