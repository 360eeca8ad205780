package shaping

import (
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

// serve starts the service and waits until it has published every mapping.
func serve(w drill.World) *harness.Process {
	service := w.Start("run")
	service.AwaitLog("leading")
	w.Once()
	return service
}

// keys is the target of a mapping to the keys "%name%:PREFIX:...".
func keys(collection, prefix, stages string) harness.Target {
	return harness.Target{Collections: []string{collection}, KeyPrefix: "%name%:" + prefix + ":", Stages: stages}
}

// assertCalm fails if the service started a snapshot other than a mapping's first, or had to retry anything.
func assertCalm(t *testing.T, service *harness.Process) {
	t.Helper()
	drill.Equal(t, "rebuilds", rebuilds(service, `\S+`), nil)
	drill.Equal(t, "retries", service.LogLines("retrying"), nil)
}

// rebuilds returns the log lines of a mapping's snapshots, apart from its first.
func rebuilds(service *harness.Process, mapping string) []string {
	return slices.DeleteFunc(service.LogLines(`snapshot started.* mapping=`+mapping+` `), func(line string) bool {
		return strings.Contains(line, "cause=first_snapshot")
	})
}

// keysOf returns the keys of dead letters, in order.
func keysOf(letters []drill.Letter) (keys []string) {
	for _, l := range letters {
		keys = append(keys, l.Key)
	}
	return slices.Sorted(slices.Values(keys))
}
