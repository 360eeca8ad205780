// Command bench measures Driftless on real servers, beside their own ceilings and the Monstache binary that MONSTACHE
// names, if any.
//
//	go run ./internal/dev/cmd/bench -rows snapshot-search,idle -runs 1
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/driftless-sync/driftless/internal/dev/bench"
)

func main() {
	options := bench.Options{Peer: os.Getenv("MONSTACHE")}
	rows := flag.String("rows", "", "measure only these `rows`, with commas between them")
	list := flag.Bool("list", false, "list the rows")
	report := flag.Bool("report", false, "only make the report and the chart again, from the saved results")
	flag.IntVar(&options.Runs, "runs", 3, "runs of each subject")
	flag.IntVar(&options.RivalRuns, "rival-runs", 0, "fewer runs for the slow rivals: the peer and the whole-ns filter")
	flag.Float64Var(&options.Scale, "scale", 1, "multiply the number of documents")
	flag.StringVar(&options.Out, "out", "bin/bench", "`folder` for the results, the report and the chart")
	flag.StringVar(&options.Profile, "profile", "", "record each run of Driftless with perf, into this `folder`")
	flag.StringVar(&options.Driftless, "driftless", "", "measure this `binary` instead of building one")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	options.Rows = strings.Fields(strings.ReplaceAll(*rows, ",", " "))
	options.RivalRuns = cmp.Or(options.RivalRuns, options.Runs)

	var err error
	switch {
	case *list:
		bench.List(os.Stdout)
	case *report:
		err = bench.Report(options.Out, os.Stdout)
	default:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		err = bench.Run(ctx, options, os.Stdout, os.Stderr)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
