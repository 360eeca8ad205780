package matrix

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// manifests returns the text of each object, by kind.
func manifests(t *testing.T) map[string]string {
	text, err := os.ReadFile("../../../../deploy/kubernetes/driftless.yaml")
	testenv.Must(t, err)
	objects := map[string]string{}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		objects[valueAt[string](t, document, "$.kind")] = document
	}
	return objects
}

func valueAt[T any](t *testing.T, document, path string) (value T) {
	t.Helper()
	parsed, err := yaml.PathString(path)
	testenv.Must(t, err)
	testenv.Must(t, parsed.Read(strings.NewReader(document), &value))
	return value
}

const (
	podSpec   = "$.spec.template.spec"
	container = podSpec + ".containers[0]"
)

func TestManifestHasAValidConfigAndAPodForEachPartition(t *testing.T) {
	objects, root := manifests(t), t.TempDir()
	set := objects["StatefulSet"]
	mount := func(name, content string) {
		path := filepath.Join(root, valueAt[string](t, set, container+".volumeMounts[0].mountPath"), name)
		testenv.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	}
	for name, content := range valueAt[map[string]string](t, objects["ConfigMap"], "$.data") {
		mount(name, content)
	}
	secrets := map[string]string{
		"mongodb-uri": "mongodb://127.0.0.1/\n", "elasticsearch-api-key": "id:key\n", "redis-password": "password\n",
	}
	for _, item := range valueAt[[]map[string]string](t, set, podSpec+".volumes[0].projected.sources[1].secret.items") {
		mount(item["path"], secrets[item["key"]])
	}
	for _, variable := range valueAt[[]struct{ Name, Value string }](t, set, container+".env") {
		t.Setenv(variable.Name, variable.Value)
	}

	cfg, err := config.Load(filepath.Join(root, os.Getenv("DRIFTLESS_CONFIG")), config.SearchType, config.RedisType)
	testenv.Must(t, err)
	drill.Equal(t, "replicas", valueAt[int](t, set, "$.spec.replicas"), cfg.Partitions)
	drill.Equal(t, "address", cfg.HTTP.Listen, "0.0.0.0:"+valueAt[string](t, set, container+".ports[0].containerPort"))
}

func TestManifestLetsNoPodWaitForAnother(t *testing.T) {
	set := manifests(t)["StatefulSet"]
	drill.Equal(t, "policy", valueAt[string](t, set, "$.spec.podManagementPolicy"), "Parallel")
	for _, probe := range []string{"readinessProbe", "livenessProbe"} {
		drill.Equal(t, probe, valueAt[string](t, set, container+"."+probe+".httpGet.path"), "/healthz")
	}
}
