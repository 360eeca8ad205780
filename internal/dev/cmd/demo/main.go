// Command demo syncs a small shop from a real MongoDB into a real search server and Redis, and shows changes arriving.
// On a terminal it then stays up until Ctrl-C. Otherwise it checks both sinks against the source and exits.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

func main() {
	// SIGPIPE too, so that a reader which goes away does not cut the cleaning short.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, term.IsTerminal(int(os.Stdout.Fd())))
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, stayUp bool) error {
	s := new(stage)
	defer s.close()
	steps := []func(context.Context) error{s.open, s.stock, s.startDriftless, s.showChanges, s.showOutbox, s.compareAll}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if !stayUp {
		return s.stopDriftless()
	}
	s.suggest()
	select {
	case <-ctx.Done():
		return nil
	case <-s.service.Done():
		return s.withLog(errEnded)
	}
}
