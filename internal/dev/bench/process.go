package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/retry"
)

// process is a running subject.
type process struct {
	*testenv.Process
	cmd *exec.Cmd

	mu     sync.Mutex
	output bytes.Buffer
	peakMB float64
}

// processes are all those of one subject.
type processes []*process

// launch starts a process that ends, at the latest, with the run.
func (t *trial) launch(program string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command(program, args...)}
	// With an empty environment, nothing but its config tunes a subject or points it at a server.
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = []string{}, p, p
	var err error
	if p.Process, err = testenv.StartProcess(p.cmd); err != nil {
		return nil, err
	}
	t.later(func(context.Context) error { p.Kill(); return nil })
	go func() {
		for ; !p.Exited(); time.Sleep(50 * time.Millisecond) {
			p.peak()
		}
	}()
	return p, nil
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// peak returns the most resident memory so far. The figure that comes with the exit status will not do: on Linux it
// starts from that of the parent.
func (p *process) peak() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.Exited() {
		p.peakMB = max(p.peakMB, megabytesIn(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), "VmHWM"))
	}
	return p.peakMB
}

func (p *process) cpu() float64 {
	if !p.Exited() {
		if seconds, err := cpuOf(p.cmd.Process.Pid); err == nil {
			return seconds
		}
	}
	<-p.Done()
	return (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
}

// succeed waits for the processes to end, and fails unless all do with status 0.
func (ps processes) succeed(ctx context.Context) error {
	for _, p := range ps {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(15 * time.Minute):
			return ps.explain(errors.New("the process does not end"))
		case <-p.Done():
		}
		if status := p.ExitCode(); status != 0 {
			return ps.explain(fmt.Errorf("exit status %d", status))
		}
	}
	return nil
}

// stop lets the processes save their position and end.
func (ps processes) stop(ctx context.Context) error {
	for _, p := range ps {
		p.Signal(syscall.SIGTERM)
	}
	return ps.succeed(ctx)
}

// explain adds the end of each log to an error.
func (ps processes) explain(err error) error {
	if err == nil {
		return nil
	}
	for _, p := range ps {
		log := strings.TrimSpace(p.log())
		err = fmt.Errorf("%w\n%s", err, log[max(0, len(log)-1000):])
	}
	return err
}

// profile records a process with perf until it ends, and leaves the data and a flat report.
func (t *trial) profile(p *process) error {
	name := regexp.MustCompile(`\W+`).ReplaceAllString(fmt.Sprintf("%s pid %d", t.label, p.cmd.Process.Pid), "-")
	path := filepath.Join(t.options.Profile, strings.ToLower(name))
	perf, err := t.launch("perf", "record", "--no-buildid", "--no-bpf-event", "-F", "499", "-g", "-o", path+".data",
		"-p", strconv.Itoa(p.cmd.Process.Pid))
	if err != nil {
		return err
	}
	t.later(func(ctx context.Context) error {
		perf.Signal(syscall.SIGINT)
		<-perf.Done()
		report, err := exec.CommandContext(ctx, "perf", "report", "-i", path+".data", "--stdio", "--no-children",
			"-g", "none", "--sort", "symbol", "--percent-limit", "0.3").Output()
		if err != nil {
			return processes{perf}.explain(fmt.Errorf("perf report: %w", err))
		}
		return os.WriteFile(path+".txt", report, 0o644)
	})
	return nil
}

// ticksPerSecond is the unit of the times in /proc.
const ticksPerSecond = 100

// cpuOf returns the seconds of user and system time that a process has used.
func cpuOf(pid int) (float64, error) {
	const userField, systemField = 11, 12
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= systemField {
		return 0, errors.Join(fmt.Errorf("no CPU time for process %d", pid), err)
	}
	user, userErr := strconv.ParseFloat(fields[userField], 64)
	system, systemErr := strconv.ParseFloat(fields[systemField], 64)
	return (user + system) / ticksPerSecond, errors.Join(userErr, systemErr)
}

// stolenSeconds is how long this machine's cores have waited for its host.
func stolenSeconds() float64 {
	const stealField = 8
	stat, _ := os.ReadFile("/proc/stat")
	var ticks float64
	if fields := strings.Fields(string(stat)); len(fields) > stealField {
		ticks, _ = strconv.ParseFloat(fields[stealField], 64)
	}
	return ticks / ticksPerSecond
}

// megabytesIn reads a line such as "VmHWM: 1200 kB" from a file of /proc. It returns 0 if there is none.
func megabytesIn(path, name string) float64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), name+":")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes * 1024 / 1e6
}

// stopwatch measures a run's time, and the CPU that the servers use during it.
type stopwatch struct {
	lab     *lab
	began   time.Time
	servers sample
}

// startWatch first waits a while for the servers to finish what the last run left them, such as merges.
func (t *trial) startWatch() stopwatch {
	const step, quietShare = 200 * time.Millisecond, 0.2
	for deadline := time.Now().Add(t.window(5 * time.Second)); time.Now().Before(deadline); {
		w := t.startWatchNow()
		if retry.Sleep(t.ctx, step) != nil {
			break
		}
		if used := w.read(nil, 0); used[mongoCPU]+used[searchCPU]+used[redisCPU] < quietShare*step.Seconds() {
			break
		}
	}
	return t.startWatchNow()
}

func (l *lab) startWatchNow() stopwatch { return stopwatch{l, time.Now(), l.serverCPU()} }

func (l *lab) serverCPU() sample {
	used := sample{}
	for m, pid := range l.serverPIDs {
		if seconds, err := cpuOf(pid); err == nil {
			used[m] = seconds
		}
	}
	return used
}

// read returns what it took until now to work through a number of documents.
func (w stopwatch) read(subject processes, documents int) sample {
	s := sample{seconds: time.Since(w.began).Seconds()}
	for m, used := range w.lab.serverCPU() {
		s[m] = used - w.servers[m]
	}
	for _, p := range subject {
		s[subjectCPU] += p.cpu()
		s[peakMemory] = max(s[peakMemory], p.peak())
	}
	if documents > 0 {
		s[rate] = float64(documents) / s[seconds]
		if len(subject) > 0 {
			s[cpuPerDocument] = s[subjectCPU] * 1e6 / float64(documents)
		}
	}
	if len(subject) > 0 && s[subjectCPU] > 0 {
		var shares []float64
		for _, p := range subject {
			shares = append(shares, p.cpu())
		}
		s.addShares(shares, leastCPUShare, mostCPUShare, cpuSkew)
	}
	return s
}
