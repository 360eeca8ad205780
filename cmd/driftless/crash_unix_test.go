//go:build unix

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	gosync "sync"
	"syscall"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// crashWhenAsked runs the service beside a goroutine that fails in the named way once standard input ends.
func crashWhenAsked(way string) {
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		if way == "panic" {
			panic("on purpose")
		}
		new(gosync.RWMutex).Unlock()
	}()
	os.Args = []string{"driftless", "run"}
	main()
}

func TestCrashIsNotTakenForABadConfig(t *testing.T) {
	if way := os.Getenv("DRIFTLESS_TEST_CRASH"); way != "" {
		crashWhenAsked(way)
	}
	t.Parallel()
	self, err := os.Executable()
	testenv.Must(t, err)
	for _, way := range []string{"panic", "fatal error"} {
		config := filepath.Join(t.TempDir(), "driftless.yaml")
		testenv.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
source: {uri: "mongodb://%s"}
sinks: {redis: {url: "redis://%[1]s"}}
http: {listen: "%s"}
mappings: [{collection: a.b, redis: {key: "k{{_id}}"}}]`, testenv.FreeAddr(t), testenv.FreeAddr(t)), 0o600))
		service := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
		service.Env = append(os.Environ(), "DRIFTLESS_TEST_CRASH="+way, "DRIFTLESS_CONFIG="+config, "GOTRACEBACK=")
		stdin, err := service.StdinPipe()
		testenv.Must(t, err)
		stderr, err := service.StderrPipe()
		testenv.Must(t, err)
		testenv.Must(t, service.Start())
		log := bufio.NewReader(stderr)
		if line, _ := log.ReadString('\n'); !strings.Contains(line, "serving status") {
			t.Fatalf("the service began with %q", line)
		}
		testenv.Must(t, stdin.Close())
		rest, _ := io.ReadAll(log)
		_ = service.Wait()
		status := service.ProcessState.Sys().(syscall.WaitStatus)
		if status.Signal() != syscall.SIGABRT || !bytes.Contains(rest, []byte(way+":")) {
			t.Errorf("a %s ended with %v, want SIGABRT and a trace:\n%.500s", way, service.ProcessState, rest)
		}
	}
}
