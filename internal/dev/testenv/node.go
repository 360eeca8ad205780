package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience bounds every wait for a server. It is long because a busy machine starts many at once.
const patience = 3 * time.Minute

// Node is one server process. Its port and data outlive the process.
type Node struct {
	Addr string // host:port

	name         string
	port         int
	dir          string
	command      []string
	env          []string
	user         *syscall.Credential // nil: our own
	orphanSignal syscall.Signal
	patience     time.Duration
	ready        func(context.Context) error

	mu      sync.Mutex
	process *Process // nil before the first start
	paused  bool
}

// Stop shuts the process down cleanly and waits for that.
func (n *Node) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stop()
}

func (n *Node) stop() {
	if n.process == nil {
		return
	}
	n.process.Signal(syscall.SIGTERM)
	n.process.Signal(syscall.SIGCONT)
	select {
	case <-n.process.Done():
	case <-time.After(time.Minute):
		n.process.Kill()
	}
}

// Kill ends the process with SIGKILL and waits for that.
func (n *Node) Kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		n.process.Kill()
	}
}

// Wipe kills a search node and deletes its data, as when its disk is lost.
func (n *Node) Wipe() error {
	n.Kill()
	return os.RemoveAll(filepath.Join(n.dir, "data"))
}

// Pause freezes the process with SIGSTOP. Its connections stay open, and what is sent to it waits for Resume.
func (n *Node) Pause() { n.setPaused(true, syscall.SIGSTOP) }

// Resume lets a paused process go on.
func (n *Node) Resume() { n.setPaused(false, syscall.SIGCONT) }

func (n *Node) setPaused(paused bool, signal syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.paused = paused; n.process != nil {
		n.process.Signal(signal)
	}
}

// Restart stops the process if it runs, starts it on the same port and data, and waits until it answers.
func (n *Node) Restart(ctx context.Context) error {
	process, err := n.launch()
	if err != nil {
		return fmt.Errorf("start %s: %w", n.name, err)
	}
	err = poll(ctx, n.patience, func(ctx context.Context) error {
		if process.Exited() {
			return permanent{fmt.Errorf("it exited with status %d", process.ExitCode())}
		}
		return n.ready(ctx)
	})
	if err != nil {
		process.Kill()
		return fmt.Errorf("start %s on %s: %w\n%s", n.name, n.Addr, err, lastLines(n.Log()))
	}
	return nil
}

func (n *Node) launch() (*Process, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stop()
	n.paused = false
	log, err := os.OpenFile(n.dir+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(n.command[0], n.command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = n.dir, append(os.Environ(), n.env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: n.user}
	n.process, err = startProcess(cmd, n.orphanSignal)
	if errors.Is(err, os.ErrPermission) && n.user != nil {
		err = fmt.Errorf("%w: the user nobody must be able to read DRIFTLESS_TEST_CACHE and TMPDIR", err)
	}
	return n.process, err
}

// running reports whether the process can answer.
func (n *Node) running() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process != nil && !n.process.Exited() && !n.paused
}

// Log returns all that the node has printed.
func (n *Node) Log() string {
	text, err := os.ReadFile(n.dir + ".log")
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// group is the processes of one server, with their directory and ports.
type group struct {
	Nodes []*Node

	dir  string
	held []io.Closer // the directory's lock and the ports' reservations
}

const groupPattern, groupLock = "driftless-server-*", "owner.lock"

func newGroup(onDisk bool) (*group, error) {
	parent := os.TempDir()
	if !onDisk {
		parent = cmp.Or(memoryDir(), parent)
	}
	removeAbandoned(parent)
	dir, err := os.MkdirTemp(parent, groupPattern)
	if err != nil {
		return nil, err
	}
	lock, err := tryLock(filepath.Join(dir, groupLock))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &group{dir: dir, held: []io.Closer{lock}}, nil
}

// removeAbandoned deletes the data of servers whose owner was killed. It spares new directories, which may be about
// to be locked.
func removeAbandoned(parent string) {
	locks, _ := filepath.Glob(filepath.Join(parent, groupPattern, groupLock))
	for _, path := range locks {
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if lock, err := tryLock(path); err == nil {
			_ = os.RemoveAll(filepath.Dir(path)) // it may be another user's
			_ = lock.Close()
		}
	}
}

func (g *group) reservePort() (int, error) {
	port, reservation, err := ReservePort()
	if err == nil {
		g.held = append(g.held, reservation)
	}
	return port, err
}

// addNode makes room for a node. The caller sets its command and its check for readiness.
func (g *group) addNode(name string) (*Node, error) {
	port, err := g.reservePort()
	if err != nil {
		return nil, err
	}
	n := &Node{
		Addr: loopback(port), name: name, port: port, dir: filepath.Join(g.dir, strconv.Itoa(port)),
		orphanSignal: syscall.SIGKILL, patience: patience,
	}
	g.Nodes = append(g.Nodes, n)
	return n, os.Mkdir(n.dir, 0o755)
}

// Stop shuts every node down cleanly.
func (g *group) Stop() {
	for _, n := range slices.Backward(g.Nodes) { // those that depend on others come last in the list
		n.Stop()
	}
}

// Kill ends every node with SIGKILL.
func (g *group) Kill() {
	for _, n := range g.Nodes {
		n.Kill()
	}
}

// Restart stops the nodes that run, starts all on the same ports and data, and waits until they answer.
func (g *group) Restart(ctx context.Context) error {
	g.Stop()
	return startNodes(ctx, g.Nodes)
}

// Close kills every node and deletes the data.
func (g *group) Close() {
	g.Kill()
	_ = os.RemoveAll(g.dir) // or else a later removeAbandoned does it
	for _, held := range g.held {
		_ = held.Close()
	}
}

func startNodes(ctx context.Context, nodes []*Node) error {
	starting, ctx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		starting.Go(func() error { return n.Restart(ctx) })
	}
	return starting.Wait()
}

func addrs(nodes []*Node) []string {
	var list []string
	for _, n := range nodes {
		list = append(list, n.Addr)
	}
	return list
}

// permanent marks an error that ends a poll.
type permanent struct{ error }

// poll calls try until it succeeds, and otherwise returns its last error.
func poll(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		attempt, cancelAttempt := context.WithTimeout(ctx, 20*time.Second)
		err := try(attempt)
		cancelAttempt()
		if err == nil {
			return nil
		}
		if final, ok := errors.AsType[permanent](err); ok {
			return final.error
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}

// accepting reports whether a node listens yet. Clients wait long after a refusal, so ask this first.
func accepting(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}
