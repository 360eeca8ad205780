//go:build matrix

package testenv

import (
	"net/http"
	"testing"
	"time"
)

func TestSearchClusterOutlivesItsManagerBehindAProxy(t *testing.T) {
	for _, version := range []string{OpenSearch3, Elasticsearch9} {
		t.Run(version, func(t *testing.T) {
			ctx := t.Context()
			s := PrivateSearch(t, SearchOptions{Version: version, Nodes: 3, Zones: []string{"a", "b", "c"}})
			proxy := ProxySearch(t, s.URLs...)
			equal(t, status(t, "PUT", proxy.URL+"/a/_doc/1", `{}`), http.StatusCreated)
			Must(t, s.AwaitHealth(ctx, "green"))
			Must(t, s.Call(ctx, "PUT", "/_snapshot/backups", map[string]any{
				"type": "fs", "settings": map[string]string{"location": s.BackupDir},
			}, nil))

			holder, err := s.Holder(ctx, "a", 0)
			Must(t, err)
			holder.Pause()
			proxy.LimitWait(time.Second)
			timeouts := 0
			for range s.Nodes {
				if status(t, "GET", proxy.URL+"/_cluster/health?local=true", "") == http.StatusGatewayTimeout {
					timeouts++
				}
			}
			equal(t, timeouts > 0, true)
			holder.Resume()
			proxy.LimitWait(0)

			first, err := s.Manager(ctx)
			Must(t, err)
			first.Kill()
			second, err := s.Manager(ctx)
			Must(t, err)
			equal(t, first != second, true)
			Must(t, s.AwaitHealth(ctx, "yellow"))
			for range s.Nodes {
				equal(t, status(t, "GET", proxy.URL+"/a/_doc/1", ""), http.StatusOK)
			}
			Must(t, first.Restart(ctx))
			Must(t, s.AwaitHealth(ctx, "green"))
		})
	}
}
