package telemetry

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const (
	alertsFile    = "../../deploy/prometheus/alerts.yaml"
	dashboardFile = "../../deploy/grafana/dashboard.json"
	manualFile    = "../../docs/operations.md"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(data)
}

// find returns the first group of every match, of which there must be some.
func find(t *testing.T, pattern, text string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testenv.Must(t, json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func TestRulesDashboardAndManualNameTheMetricsThatAreServed(t *testing.T) {
	t.Parallel()
	_, text := get(informed(t, troubled("x")), "/metrics")
	served, manual := find(t, `(?m)^# TYPE (\w+)`, text), read(t, manualFile)
	for file, text := range map[string]string{
		alertsFile: read(t, alertsFile), dashboardFile: strings.Join(dashboardQueries(t), "\n"), manualFile: manual,
	} {
		for _, name := range find(t, `\b((?:driftless|process)_\w+)`, text) {
			if !slices.Contains(served, name) && name != "driftless_vectors" { // a collection of the state
				t.Errorf("%s names %s, which is not served", file, name)
			}
		}
	}
	for _, name := range served {
		if strings.HasPrefix(name, "driftless_") && !strings.Contains(manual, "\n| `"+name+"` |") {
			t.Errorf("%s has no row for %s", manualFile, name)
		}
	}
}

func TestEveryAlertHasARunbookAndATest(t *testing.T) {
	t.Parallel()
	rules, manual := read(t, alertsFile), read(t, manualFile)
	alerts := find(t, `- alert: (\w+)`, rules)
	if runbooks := find(t, `(?m)^### (Driftless\w+)$`, manual); !slices.Equal(alerts, runbooks) {
		t.Errorf("the alerts are %v, and the runbooks %v", alerts, runbooks)
	}
	links := find(t, `runbook: docs/operations.md#(\w+)`, rules)
	if !slices.EqualFunc(alerts, links, strings.EqualFold) {
		t.Errorf("the alerts are %v, and they link to %v", alerts, links)
	}
	tested := find(t, `- alertname: (\w+)`, read(t, strings.Replace(alertsFile, ".yaml", "_test.yaml", 1)))
	if !slices.Equal(alerts, slices.Compact(tested)) {
		t.Errorf("the alerts are %v, and the tested ones %v", alerts, tested)
	}
}
