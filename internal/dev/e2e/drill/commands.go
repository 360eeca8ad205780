package drill

import (
	"fmt"
	"strings"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

// Once runs `run --once`, which must succeed.
func (w World) Once() harness.Result {
	w.t.Helper()
	return w.MustRun("run", "--once")
}

// Serve starts the service, and waits until it has published so many targets.
func (w World) Serve(targets int) *harness.Process {
	w.t.Helper()
	service := w.Start("run")
	w.AwaitLines(service, "snapshot published", targets)
	return service
}

// AwaitLines waits until a process has logged at least so many lines that match.
func (w World) AwaitLines(p *harness.Process, pattern string, count int) {
	w.t.Helper()
	w.Eventually(func() error {
		exited := p.Exited()
		got := len(p.LogLines(pattern))
		if got >= count {
			return nil
		}
		if exited {
			w.t.Fatalf("the process ended after %d of %d lines with %q", got, count, pattern)
		}
		return fmt.Errorf("%d of %d lines with %q", got, count, pattern)
	})
}

// Fails runs the binary, which must exit with the code and end with a message that matches each pattern.
func (w World) Fails(code int, commandLine string, patterns ...string) harness.Result {
	w.t.Helper()
	result := w.Run(strings.Fields(commandLine)...)
	Equal(w.t, "exit status of "+commandLine, result.Code, code)
	_, message, _ := strings.Cut("\n"+result.Stderr, "\ndriftless: ")
	Mentions(w.t, message, patterns...)
	return result
}

// Target is what `status` says of one mapping in one sink.
type Target struct {
	Mapping, Sink, Phase, Reason string
	WaitingIndex                 string `json:"waiting_index,omitempty"`
	Generation                   int
	Gapped                       bool
	DeadLetters                  int `json:"dead_letters"`
	Progress                     struct{ Done int }
	Stuck                        *struct{ Reason string } `json:",omitempty"`
	Jobs                         []Job                    `json:",omitempty"`
}

// Job is long work on a target.
type Job struct {
	Kind, Subject string
	Done          int
}

// Status returns the targets by "mapping/sink".
func (w World) Status() map[string]Target {
	w.t.Helper()
	var status struct{ Targets []Target }
	Equal(w.t, "exit status of status", w.RunJSON(&status, "status").Code, 0)
	targets := map[string]Target{}
	for _, target := range status.Targets {
		targets[target.Mapping+"/"+target.Sink] = target
	}
	return targets
}

// AwaitTarget returns the status of a target such as "items/redis" once it meets a condition.
func (w World) AwaitTarget(name string, holds func(Target) bool) (target Target) {
	w.t.Helper()
	w.Eventually(func() error {
		if target = w.Status()[name]; !holds(target) {
			return fmt.Errorf("%s is %+v", name, target)
		}
		return nil
	})
	return target
}

// Letter is one dead letter.
type Letter struct{ Mapping, Sink, Key, Reason, At string }

// Letters returns what `dead-letters list` prints with these arguments.
func (w World) Letters(args ...string) []Letter {
	w.t.Helper()
	var report struct {
		Letters []Letter `json:"dead_letters"`
	}
	result := w.RunJSON(&report, append([]string{"dead-letters", "list"}, args...)...)
	Equal(w.t, "exit status of dead-letters list", result.Code, 0)
	return report.Letters
}
