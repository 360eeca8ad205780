package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Kubernetes is a private kube-apiserver with its etcd. It has no controllers and no nodes, so it runs no pod.
type Kubernetes struct {
	url, token string
	client     *http.Client
}

// PrivateKubernetes starts an API server that lasts as long as the test.
func PrivateKubernetes(tb testing.TB) *Kubernetes {
	tb.Helper()
	etcdPrefix, err := installConda(tb.Context(), "etcd", "3.4.16")
	Must(tb, err)
	apiPrefix, err := installConda(tb.Context(), "kubernetes-server", "1.34.3")
	Must(tb, err)
	g, err := newGroup(false)
	Must(tb, err)
	tb.Cleanup(g.Close)
	etcd, etcdErr := g.addNode("etcd")
	api, apiErr := g.addNode("kube-apiserver")
	peerPort, err := g.reservePort()
	Must(tb, errors.Join(etcdErr, apiErr, err))

	clients, peers := "http://"+etcd.Addr, "http://"+loopback(peerPort)
	etcd.command = []string{
		filepath.Join(etcdPrefix, "bin", "etcd"), "--data-dir", filepath.Join(etcd.dir, "data"),
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
	}
	etcd.ready = func(ctx context.Context) error { return accepting(ctx, etcd.Addr) }

	ca := NewCA(tb)
	k := &Kubernetes{
		url: "https://" + api.Addr, token: rand.Text(),
		client: &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientConfig(), DisableKeepAlives: true}},
	}
	tokens := filepath.Join(api.dir, "tokens.csv")
	Must(tb, os.WriteFile(tokens, []byte(k.token+",test,1\n"), 0o600))
	api.command = []string{
		filepath.Join(apiPrefix, "bin", "kube-apiserver"), "--etcd-servers", clients, "--token-auth-file", tokens,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", api.port),
		"--endpoint-reconciler-type=none", // or else a loopback address is refused
		"--tls-cert-file", ca.Server.CertFile, "--tls-private-key-file", ca.Server.KeyFile,
		"--service-account-key-file", ca.Server.CertFile, "--service-account-signing-key-file", ca.Server.KeyFile,
		"--service-account-issuer", k.url, "--service-cluster-ip-range=192.0.2.0/24",
		"--disable-admission-plugins=ServiceAccount", // no controller makes a namespace's default account
	}
	api.ready = func(ctx context.Context) error {
		_, err := k.Request(ctx, http.MethodGet, "/readyz", "")
		return err
	}
	Must(tb, etcd.Restart(tb.Context()))
	Must(tb, api.Restart(tb.Context()))
	return k
}

// Request sends YAML or JSON, and returns the reply. A refusal is an error, and so is a warning.
func (k *Kubernetes) Request(ctx context.Context, method, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, k.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+k.token)
	if body != "" {
		request.Header.Set("Content-Type", "application/yaml")
	}
	response, err := k.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if warnings := response.Header.Values("Warning"); response.StatusCode >= 300 || len(warnings) > 0 {
		return nil, fmt.Errorf("%s %s: %s %s: %s", method, path, response.Status, warnings, reply)
	}
	return reply, err
}
