// Command withservers runs a command with a MongoDB, a search server and a Redis named in its environment, and exits
// with the command's status. It starts those that the environment does not name already, and ends them afterwards.
//
//	go run ./internal/dev/cmd/withservers -- go test ./sinks/...
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func main() {
	plain := flag.Bool("plain", false, "do not tune the servers for tests")
	flag.Parse()
	if flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: withservers [-plain] -- COMMAND...")
		os.Exit(2)
	}
	status, err := run(flag.Args(), testenv.ServersOptions{Plain: *plain})
	if err != nil {
		fmt.Fprintln(os.Stderr, "withservers:", err)
	}
	os.Exit(status)
}

func run(command []string, options testenv.ServersOptions) (status int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	servers, err := testenv.StartServers(ctx, options)
	if err != nil {
		return 1, err
	}
	defer servers.Close()

	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), servers.Environ()...), os.Stdout, os.Stderr
	process, err := testenv.StartProcess(cmd)
	if err != nil {
		return 127, err
	}
	select {
	case <-process.Done():
	case <-ctx.Done():
		process.Signal(syscall.SIGTERM)
		time.AfterFunc(10*time.Second, process.Kill)
	}
	return process.ExitCode(), nil
}
