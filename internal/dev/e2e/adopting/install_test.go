//go:build tools

package adopting

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, output)
	}
	return string(output)
}

// doesTheMainJob takes an installed binary from init to a verified copy, in a directory that holds nothing else.
func doesTheMainJob(t *testing.T, binary, version string) {
	if runtime.GOOS == "linux" {
		file, err := elf.Open(binary)
		testenv.Must(t, err)
		defer func() { _ = file.Close() }()
		if file.Section(".interp") != nil {
			t.Error("the binary is not static")
		}
	}
	w := newWorld(t, harness.WithMongo(testenv.PrivateMongo(t, testenv.MongoOptions{})))
	driftless := func(args string) string {
		return run(t, w.Dir, append([]string{binary}, strings.Fields(w.Expand(args))...)...)
	}
	contains(t, driftless("version"), "driftless "+version)
	w.Insert("items", `{"_id": 1, "name": "lamp"}`, `{"_id": 2, "name": "desk"}`)
	driftless("init --uri %mongo% --elasticsearch %search% --redis %redis%")
	driftless("check")
	driftless("run --once")
	w.AssertExact(harness.Items("items"))
	w.Delete("items", 2)
	driftless("run --once")
	w.AssertExact(harness.Items("items"))
	driftless("verify")
}

func TestInstallFromTheArchive(t *testing.T) {
	t.Parallel()
	root, err := testenv.ModuleRoot()
	testenv.Must(t, err)
	dist, home := t.TempDir(), t.TempDir()
	run(t, root, "make", "dist", "DIST="+dist, "VERSION=v1.2.3")
	name := "driftless_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	run(t, home, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	for file, mention := range map[string]string{
		"LICENSE": "Apache License", "README.md": "Driftless", "config.example.yaml": "mappings:",
		"deploy/driftless.service": "ExecStart", "docs/commands.md": "driftless init",
		"completions/driftless.bash": "complete", "completions/driftless.zsh": "#compdef driftless",
		"completions/driftless.fish": "complete -c driftless",
	} {
		contains(t, read(t, home, name, file), mention)
	}
	doesTheMainJob(t, filepath.Join(home, name, "driftless"), "v1.2.3")
}

// This one tests what is committed.
func TestInstallFromAClone(t *testing.T) {
	t.Parallel()
	root, err := testenv.ModuleRoot()
	testenv.Must(t, err)
	clone, prefix := t.TempDir(), t.TempDir()
	run(t, clone, "git", "clone", "--quiet", "file://"+root, ".")
	version := strings.TrimSpace(run(t, clone, "git", "describe", "--tags", "--always"))
	run(t, clone, "make", "install", "PREFIX="+prefix)
	testenv.Must(t, os.RemoveAll(clone))
	doesTheMainJob(t, filepath.Join(prefix, "bin", "driftless"), version)
}
