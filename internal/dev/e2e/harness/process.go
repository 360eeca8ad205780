package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// build puts the binary beside the test's own, in the directory that go test removes. Unlike go build, go run
// keeps what it links in the build cache, so the test packages share one link.
var build = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	cmd := exec.Command("go", "run", raceFlag, "-exec", "cp", "./cmd/driftless", self+".driftless")
	if cmd.Dir, err = testenv.ModuleRoot(); err != nil {
		return "", err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return self + ".driftless", nil
})

// Binary returns the path of driftless, built with the race detector if the tests have it.
func Binary(tb testing.TB) string {
	tb.Helper()
	path, err := build()
	testenv.Must(tb, err)
	return path
}

// Result is how a process ended. Code is 128 plus the signal, if one ended it.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs the binary to its end.
func (w *World) Run(args ...string) Result {
	w.tb.Helper()
	return w.Start(args...).Wait()
}

// MustRun runs the binary to its end, and fails the test unless it exits with 0.
func (w *World) MustRun(args ...string) Result {
	w.tb.Helper()
	result := w.Run(args...)
	if result.Code != 0 {
		w.tb.Fatalf("driftless %s exited with %d", strings.Join(args, " "), result.Code)
	}
	return result
}

// RunJSON runs the binary with --json added, decodes what it prints into report, and returns how it ended.
func (w *World) RunJSON(report any, args ...string) Result {
	w.tb.Helper()
	result := w.Run(append(args[:len(args):len(args)], "--json")...)
	if err := json.Unmarshal([]byte(result.Stdout), report); err != nil {
		w.tb.Fatalf("driftless %v exited with %d and printed no report: %v", args, result.Code, err)
	}
	return result
}

// Process is a started binary. It is killed after the test, and its output is shown if the test failed. A race
// report or a panic in that output fails the test.
type Process struct {
	world          *World
	title          string
	child          *testenv.Process
	stdout, stderr output
}

// Start starts the binary in the background, as in Start("run").
func (w *World) Start(args ...string) *Process {
	w.tb.Helper()
	return w.start(Binary(w.tb), args)
}

func (w *World) start(program string, args []string) *Process {
	w.tb.Helper()
	w.writeConfig()
	p := &Process{world: w, title: "driftless " + strings.Join(args, " ")}
	cmd := exec.Command(program)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, w.Expand(arg))
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.Dir, &p.stdout, &p.stderr
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DRIFTLESS_CONFIG=") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0") // or else every exit takes a second
	for _, variable := range w.Env {
		cmd.Env = append(cmd.Env, w.Expand(variable))
	}
	var err error
	p.child, err = testenv.StartProcess(cmd)
	w.must(err)
	w.tb.Cleanup(p.finish)
	return p
}

var crash = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

func (p *Process) finish() {
	tb := p.world.tb
	state := "still running"
	if p.child.Exited() {
		state = fmt.Sprint("exit status ", p.child.ExitCode())
	}
	p.child.Kill()
	log := p.Log()
	if at := crash.FindStringIndex(log); at != nil {
		tb.Errorf("%s raced or crashed:\n%.8000s", p.title, log[at[0]:])
	}
	if tb.Failed() {
		tb.Logf("%s (%s)\nstdout:\n%s\nstderr:\n%s", p.title, state, abridge(p.stdout.String()), abridge(log))
	}
}

func abridge(text string) string {
	const keep = 16 << 10
	if len(text) <= 2*keep {
		return text
	}
	return text[:keep] + "\n[...]\n" + text[len(text)-keep:]
}

// Log returns what the process has written to standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// LogLines returns the lines of the log so far that match a regular expression.
func (p *Process) LogLines(pattern string) []string {
	match := regexp.MustCompile(pattern)
	var lines []string
	for line := range strings.Lines(p.Log()) {
		if text, whole := strings.CutSuffix(line, "\n"); whole && match.MatchString(text) {
			lines = append(lines, text)
		}
	}
	return lines
}

// AwaitLog waits for a line that matches a regular expression, and returns the first, however old.
func (p *Process) AwaitLog(pattern string) string {
	p.world.tb.Helper()
	var lines []string
	p.world.Eventually(func() error {
		exited := p.Exited() // before the log is read, which is then complete
		if lines = p.LogLines(pattern); len(lines) > 0 || exited {
			return nil
		}
		return fmt.Errorf("%s has not logged %q", p.title, pattern)
	})
	if len(lines) == 0 {
		p.world.tb.Fatalf("%s ended without logging %q", p.title, pattern)
	}
	return lines[0]
}

// Signal sends a signal, such as SIGSTOP or SIGCONT.
func (p *Process) Signal(signal syscall.Signal) { p.child.Signal(signal) }

// Reload writes the world's config and sends SIGHUP. It returns the line in which the process says what came of that.
func (p *Process) Reload() string {
	p.world.tb.Helper()
	const outcome = `config reloaded|config was not reloaded`
	before := len(p.LogLines(outcome))
	p.world.writeConfig()
	p.Signal(syscall.SIGHUP)
	p.world.Eventually(func() error {
		if len(p.LogLines(outcome)) == before {
			return fmt.Errorf("%s has not answered SIGHUP", p.title)
		}
		return nil
	})
	return p.LogLines(outcome)[before]
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return p.child.Exited() }

// Kill ends the process with SIGKILL and waits for that.
func (p *Process) Kill() { p.child.Kill() }

// Stop sends SIGTERM, and fails the test unless the process then exits with 0.
func (p *Process) Stop() Result {
	p.world.tb.Helper()
	p.Signal(syscall.SIGTERM)
	result := p.Wait()
	if result.Code != 0 {
		p.world.tb.Fatalf("%s exited with %d after SIGTERM", p.title, result.Code)
	}
	return result
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.world.tb.Helper()
	select {
	case <-p.child.Done():
	case <-time.After(p.world.Patience):
		p.Signal(syscall.SIGQUIT) // puts its goroutines in the log
		time.AfterFunc(5*time.Second, p.Kill)
		<-p.child.Done()
		p.world.tb.Fatalf("%s did not end within %s", p.title, p.world.Patience)
	}
	return Result{Code: p.child.ExitCode(), Stdout: p.stdout.String(), Stderr: p.Log()}
}

// output is a buffer that may be read while a process writes to it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
