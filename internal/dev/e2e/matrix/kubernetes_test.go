//go:build matrix

package matrix

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestKubernetesAcceptsTheManifest(t *testing.T) {
	t.Parallel()
	k := testenv.PrivateKubernetes(t)
	version, err := k.Request(t.Context(), http.MethodGet, "/version", "")
	testenv.Must(t, err)
	record(t, "kube-apiserver "+valueAt[string](t, string(version), "$.gitVersion"))
	create := func(path, object string) ([]byte, error) {
		return k.Request(t.Context(), http.MethodPost, path+"?fieldValidation=Strict", object)
	}
	_, err = create("/api/v1/namespaces", `{"apiVersion": "v1", "kind": "Namespace",
		"metadata": {"name": "shop", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`)
	testenv.Must(t, err)
	paths := map[string]string{
		"ConfigMap":           "/api/v1/namespaces/shop/configmaps",
		"Service":             "/api/v1/namespaces/shop/services",
		"StatefulSet":         "/apis/apps/v1/namespaces/shop/statefulsets",
		"PodDisruptionBudget": "/apis/policy/v1/namespaces/shop/poddisruptionbudgets",
	}
	objects := manifests(t)
	drill.Equal(t, "objects", len(objects), len(paths))
	_, err = create(paths["StatefulSet"], strings.Replace(objects["StatefulSet"], "livenessProbe", "liveProbe", 1))
	drill.Mentions(t, fmt.Sprint(err), "unknown field.*liveProbe")

	var set struct {
		Spec struct {
			Template struct{ Spec json.RawMessage }
		}
	}
	for kind, object := range objects {
		stored, err := create(paths[kind], object)
		if testenv.Must(t, err); kind == "StatefulSet" {
			testenv.Must(t, json.Unmarshal(stored, &set))
		}
	}

	// Pod security, and some validation, apply only to the pod that the controller would make.
	const pods = "/api/v1/namespaces/shop/pods"
	pod := fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"driftless-0"},"spec":%s}`,
		set.Spec.Template.Spec)
	_, err = create(pods, strings.Replace(pod, `"runAsNonRoot":true`, `"runAsNonRoot":false`, 1))
	drill.Mentions(t, fmt.Sprint(err), "violates PodSecurity")
	_, err = create(pods, pod)
	testenv.Must(t, err)
}

// TestRollingChangeOfPartitionsNeedsOnlyTheReadinessProbe does with processes what a StatefulSet does with pods.
func TestRollingChangeOfPartitionsNeedsOnlyTheReadinessProbe(t *testing.T) {
	t.Parallel()
	w := newWorld(t, drill.BothSinks+"partitions: ${PARTITIONS}\nhttp:\n  listen: ${LISTEN}")
	probe := valueAt[string](t, manifests(t)["StatefulSet"], container+".readinessProbe.httpGet.path")
	pods := map[int]*harness.Process{}
	replace := func(ordinal, partitions int) {
		if old := pods[ordinal]; old != nil {
			old.Stop()
		}
		addr := testenv.FreeAddr(t)
		w.Env = []string{fmt.Sprint("PARTITIONS=", partitions), "LISTEN=" + addr}
		pods[ordinal] = w.Start("run", fmt.Sprint("--partition=", ordinal))
		w.Until("the readiness probe succeeds", func() bool {
			response, err := http.Get("http://" + addr + probe)
			if err != nil {
				return false
			}
			defer response.Body.Close()
			_, err = io.Copy(io.Discard, response.Body)
			return err == nil && response.StatusCode == http.StatusOK
		})
	}
	w.Insert("items", drill.Products(200)...)
	replace(0, 2)
	replace(1, 2)
	w.AwaitExact(drill.InBoth)

	_, stop := w.Churn("items", 1, 200)
	replace(2, 3)
	pods[2].AwaitLog("another number of partitions")
	replace(1, 3)
	replace(0, 3)
	w.AwaitLines(pods[0], "snapshot published", 2)
	stop()
	w.AwaitExact(drill.InBoth)
}
