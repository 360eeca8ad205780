package main

import (
	"context"
	"slices"
	gosync "sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

const (
	redrawPause = 200 * time.Millisecond
	// The state is read this often for bars, and for log lines.
	barPoll = 500 * time.Millisecond
	logPoll = 2 * time.Second
)

// withProgress is withDeployment for long work. It shows the selected snapshots, whichever process runs them, and
// what work tells the tracker: as bars on a terminal, and otherwise in the log. Print results only after it returns.
func (a *app) withProgress(
	command *cobra.Command, selection sync.Selection,
	work func(context.Context, *wiring.Deployment, *telemetry.Tracker) error,
) error {
	var screen *bars
	if stderr := a.stderr; isTerminal(stderr) {
		screen = &bars{terminal: stderr}
		a.stderr = screen
		defer func() {
			screen.close()
			a.stderr = stderr
		}()
	}
	return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
		var tracker telemetry.Tracker
		var background gosync.WaitGroup
		defer background.Wait()
		watching, stop := context.WithCancel(ctx)
		defer stop()

		poll, show := logPoll, func() { tracker.Log(d.Log, telemetry.ProgressLogPause) }
		if screen != nil {
			poll, show = barPoll, func() { screen.draw(tracker.Readings(), a.redact) }
		}
		background.Go(func() { repeat(watching, redrawPause, show) })
		background.Go(func() {
			repeat(watching, poll, func() {
				// The work itself reports a state that cannot be read.
				if status, err := d.Service.Status(watching); err == nil {
					tracker.Snapshots(selected(status.Targets, selection))
				}
			})
		})
		return work(ctx, d, &tracker)
	})
}

// withSummary runs work with progress, and prints its outcome.
func (a *app) withSummary(
	command *cobra.Command, selection sync.Selection, outcome string,
	work func(context.Context, *sync.Service) (sync.Summary, error),
) error {
	var summary sync.Summary
	err := a.withProgress(command, selection,
		func(ctx context.Context, d *wiring.Deployment, _ *telemetry.Tracker) (err error) {
			summary, err = work(ctx, d.Service)
			return err
		})
	if summary.Waiting > 0 {
		outcome = "Ready to publish " + counted(int64(summary.Waiting), "target") + " (see `driftless status`)"
	}
	if summary.Paused > 0 {
		outcome += " but for " + counted(int64(summary.Paused), "paused target")
	}
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(summary)
	case summary.DeadLetters == 0:
		a.printf("%s, with 0 dead letters.\n", outcome)
	default:
		a.printf("%s, with %s: see `driftless dead-letters list`.\n", outcome, counted(summary.DeadLetters, "dead letter"))
	}
	return nil
}

func selected(targets []sync.TargetStatus, selection sync.Selection) []sync.TargetStatus {
	return slices.DeleteFunc(targets, func(t sync.TargetStatus) bool {
		return selection.Sink != "" && t.Sink != selection.Sink ||
			len(selection.Mappings) > 0 && !slices.Contains(selection.Mappings, t.Mapping)
	})
}

func repeat(ctx context.Context, pause time.Duration, step func()) {
	for retry.Sleep(ctx, pause) == nil {
		step()
	}
}
