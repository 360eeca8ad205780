package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/dns"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// fakeDNS replaces the driver's resolver, which is global. Lookups fail until heal, and then lead to a loopback port on
// which nothing listens. The config that it returns listens on address.
func fakeDNS(t *testing.T, address string) (config string, heal func()) {
	var healed atomic.Bool
	nowhere, original := netip.MustParseAddrPort(testenv.FreeAddr(t)), dns.DefaultResolver
	t.Cleanup(func() { dns.DefaultResolver = original })
	dns.DefaultResolver = &dns.Resolver{
		LookupTXT: func(string) ([]string, error) { return nil, nil },
		LookupSRV: func(_, _, name string) (string, []*net.SRV, error) {
			if !healed.Load() {
				return "", nil, &net.DNSError{Name: name, Err: "server misbehaving"}
			}
			return "", []*net.SRV{{Target: "127.0.0.1", Port: nowhere.Port()}}, nil
		},
	}
	// The driver wants the name and its targets to differ only in their first label.
	config = filepath.Join(t.TempDir(), "driftless.yaml")
	testenv.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
source: {uri: "mongodb+srv://cluster.0.0.1/?tls=false&serverSelectionTimeoutMS=50"}
http: {listen: %q}
sinks: {redis: {url: %q}}
mappings: [{collection: a.b, redis: {key: "b:{{_id}}"}}]`, address, nowhere), 0o600))
	return config, func() { healed.Store(true) }
}

func awaitReply(t *testing.T, url string, code int, text string) {
	t.Helper()
	var last string
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		reply, err := http.Get(url)
		if err != nil {
			last = err.Error()
			continue
		}
		body, _ := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		if last = reply.Status + " " + string(body); reply.StatusCode == code && strings.Contains(last, text) {
			return
		}
	}
	t.Fatalf("%s answers %s, want %d with %q", url, last, code, text)
}

func TestEndpointsAnswerWhileMongoDBCannotBeLookedUp(t *testing.T) {
	address := testenv.FreeAddr(t)
	config, heal := fakeDNS(t, address)
	ctx, signal := context.WithCancel(t.Context())
	exit := make(chan int)
	go func() { exit <- execute(ctx, []string{"run", "-c", config}, io.Discard, io.Discard) }()
	defer func() {
		signal()
		if code := <-exit; code != exitDone {
			t.Errorf("exit status %d after a signal", code)
		}
	}()

	const cause = "source.uri: cannot find the servers in DNS"
	base := "http://" + address
	awaitReply(t, base+"/readyz", 503, cause)
	awaitReply(t, base+"/healthz", 200, "ok")
	awaitReply(t, base+"/status.json", 503, cause)
	awaitReply(t, base+"/metrics", 200, `driftless_ready{deployment="default",partition="0"} 0`)
	heal()
	awaitReply(t, base+"/readyz", 503, "reaching MongoDB")
}

func TestOneShotRunFailsWhenItGivesUpOnALookupOrIsInterrupted(t *testing.T) {
	config, _ := fakeDNS(t, testenv.FreeAddr(t))
	interrupted, signal := context.WithCancel(t.Context())
	signal()
	for message, ctx := range map[string]context.Context{"source.uri": t.Context(), "interrupted": interrupted} {
		var stdout, stderr bytes.Buffer
		code := execute(ctx, []string{"run", "--once", "--give-up-after", "200ms", "-c", config}, &stdout, &stderr)
		if code != exitFailed || stdout.Len() > 0 || !strings.Contains(stderr.String(), "driftless: "+message) {
			t.Errorf("exit status %d, output %q and log %q; want a failure with %q", code, &stdout, &stderr, message)
		}
	}
}

func TestInitNamesAFailedLookup(t *testing.T) {
	fakeDNS(t, testenv.FreeAddr(t))
	t.Chdir(t.TempDir())
	var stderr bytes.Buffer
	args := []string{"init", "--uri", "mongodb+srv://cluster.0.0.1/shop?tls=false", "--redis", testenv.FreeAddr(t)}
	if code := execute(t.Context(), args, io.Discard, &stderr); code != exitFailed ||
		!strings.Contains(stderr.String(), "cannot find the servers in DNS") {
		t.Errorf("exit status %d and log %q", code, &stderr)
	}
}
