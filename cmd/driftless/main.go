// Command driftless keeps Elasticsearch indexes and Redis keys equal to MongoDB collections.
//
// Each command has a file, which turns flags into a call and its result into text. Results go to standard output, logs
// and progress to standard error. Text from documents and servers passes through plain, so that it cannot steer a
// terminal. A command returns its error and never exits: execute alone prints it and chooses the exit status.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/sync"
)

const (
	exitDone        = 0
	exitFailed      = 1
	exitUsage       = 2
	exitDifferences = 3
)

// usagef reports a mistake on the command line that cobra cannot see.
func usagef(format string, args ...any) error {
	return fmt.Errorf("%w: %s", sync.ErrUsage, fmt.Sprintf(format, args...))
}

func main() {
	// Otherwise Go ends a panic or a fatal error with status 2, which tells a supervisor that a restart is of no use.
	debug.SetTraceback("crash")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal drains. A second one then ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	app := &app{stdout: stdout, stderr: stderr}
	root := app.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted; a snapshot that has begun goes on in the running service, or at the next start")
	}
	_, _ = fmt.Fprintln(stderr, "driftless:", app.redact(err.Error()))
	var badConfig *config.Error
	switch {
	case !app.started:
		_, _ = fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", command.CommandPath())
		return exitUsage
	case errors.As(err, &badConfig), errors.Is(err, sync.ErrUsage):
		return exitUsage
	case errors.Is(err, errDifferences):
		return exitDifferences
	}
	return exitFailed
}
