//go:build tools

package telemetry

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	path, err := exec.LookPath("promtool")
	if err != nil {
		t.Fatalf("%v: install Prometheus (conda-forge's lacks promtool), or leave out the build tag tools", err)
	}
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", alertsFile)
	promtool(t, "", "test", "rules", filepath.Join(filepath.Dir(alertsFile), "alerts_test.yaml"))
}

func TestMetricsFollowTheConventions(t *testing.T) {
	t.Parallel()
	_, text := get(informed(t, troubled("a \"name\"\n")), "/metrics")
	promtool(t, text, "check", "metrics")
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	var rules []map[string]string
	for i, query := range dashboardQueries(t) {
		rules = append(rules, map[string]string{
			"record": fmt.Sprint("query", i), "expr": strings.ReplaceAll(query, "$__rate_interval", "1m"),
		})
	}
	data, err := json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "rules.json")
	testenv.Must(t, os.WriteFile(path, data, 0o600))
	promtool(t, "", "check", "rules", path)
}
