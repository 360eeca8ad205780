//go:build matrix

package matrix

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

var (
	outcomesMu sync.Mutex
	outcomes   []string
)

func TestMain(m *testing.M) {
	m.Run()
	slices.Sort(outcomes)
	fmt.Print("Versions, as the servers report them:\n", strings.Join(outcomes, ""))
}

// record puts the test's outcome in the closing list.
func record(t *testing.T, versions string) {
	t.Cleanup(func() {
		outcomesMu.Lock()
		defer outcomesMu.Unlock()
		outcome := map[bool]string{false: "passed", true: "FAILED"}[t.Failed()]
		outcomes = append(outcomes, fmt.Sprintf("  %s  %s: %s\n", outcome, t.Name(), versions))
	})
}

// newWorld makes a world whose outcome is recorded. No test here waits for a lease to run out, and a short one would
// be lost whenever several servers start at once.
func newWorld(t *testing.T, config string, servers ...harness.Option) drill.World {
	w := drill.New(t, config+"\nstate:\n  lease: 30s", servers...)
	w.Patience = 4 * time.Minute
	record(t, serverVersions(t, w))
	return w
}

// serverVersions asks a world's servers what they are.
func serverVersions(t *testing.T, w drill.World) string {
	var build struct{ Version string }
	testenv.Must(t, w.DB.RunCommand(t.Context(), bson.M{"buildInfo": 1}).Decode(&build))

	nodes, search := w.Request("GET", "/_nodes", ""), "Elasticsearch"
	if strings.Contains(nodes, "opensearch_version") || strings.Contains(nodes, "org.opensearch") {
		search = "OpenSearch"
	}
	search += " " + regexp.MustCompile(`"version":"([\d.]+)`).FindStringSubmatch(nodes)[1]

	info, err := w.Redis.Info(t.Context(), "server").Result()
	testenv.Must(t, err)
	named := func(product string) string {
		if match := regexp.MustCompile(`(?i)` + product + `_version:([\d.]+)`).FindStringSubmatch(info); match != nil {
			return product + " " + match[1]
		}
		return ""
	}
	return fmt.Sprintf("MongoDB %s, %s, %s", build.Version, search, cmp.Or(named("Valkey"), named("Redis")))
}
