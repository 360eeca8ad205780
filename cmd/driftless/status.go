package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show phase, lag, progress, oplog headroom and dead letters",
		Long:    "Show the state of every target. It reads the state database, so it works with or without a running service.",
		Example: "  driftless status\n  driftless status --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				status, err := d.Service.Status(ctx)
				if err != nil {
					return err
				}
				if a.json {
					return a.printJSON(status)
				}
				t := a.newTable("MAPPING", "SINK", "PHASE", "DEAD LETTERS", "REASON")
				for _, target := range status.Targets {
					t.row(target.Mapping, target.Sink, string(target.Phase), number(target.DeadLetters), target.Reason)
				}
				return t.Flush()
			})
		},
	}
	a.addJSONFlag(command)
	return command
}
