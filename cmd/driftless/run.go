package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) runCommand() *cobra.Command {
	var once bool
	var partition int
	command := &cobra.Command{
		Use:   "run",
		Short: "Snapshot what needs it, and follow the change stream",
		Long: `Run the service. A second instance waits as a standby. Servers that are down are retried for as long as it runs.
SIGINT and SIGTERM drain, checkpoint and release the lease.

With --once it exits when everything is published and applied up to the moment the snapshots ended or it started,
whichever is later. Beside a running service it only waits for that. It fails if a mapping is held.`,
		Example: `  driftless run
  driftless run --once
  driftless run --partition 2`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if !once {
				a.patience = wiring.Forever
			}
			err := a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				if n := d.Config.Partitions; n > 1 && !command.Flags().Changed("partition") {
					return usagef("the config has partitions: %d, so say which to run with --partition 0 to %d", n, n-1)
				}
				if !once {
					return d.Service.Run(ctx, partition)
				}
				summary, err := d.Service.RunOnce(ctx, partition)
				return a.printSummary("In sync", summary, err)
			})
			if !once && command.Context().Err() != nil {
				return nil
			}
			return err
		},
	}
	command.Flags().BoolVar(&once, "once", false, "exit when everything is in sync")
	command.Flags().IntVar(&partition, "partition", 0, "run partition `K`, from 0; required if the config has several")
	a.addPatienceFlag(command)
	a.addJSONFlag(command)
	return command
}

func (a *app) printSummary(outcome string, summary sync.Summary, failure error) error {
	switch {
	case failure != nil:
		return failure
	case a.json:
		return a.printJSON(summary)
	case summary.DeadLetters == 0:
		a.printf("%s, with 0 dead letters.\n", outcome)
	default:
		a.printf("%s, with %s: see `driftless dead-letters list`.\n", outcome, counted(summary.DeadLetters, "dead letter"))
	}
	return nil
}
