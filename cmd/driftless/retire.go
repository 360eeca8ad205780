package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
)

func (a *app) retireCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "retire MAPPING",
		Short: "Delete the targets of a mapping that has left the config",
		Long: `Delete the indexes and keys that a mapping wrote, and nothing else. Take the mapping out of the config
first, and restart a running service. Until it is retired, its targets stay as they were, and status lists them.`,
		Example: "  driftless retire old-products",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				if err := d.Service.Retire(ctx, args[0]); err != nil {
					return err
				}
				a.printf("Retired %s.\n", plain(args[0]))
				return nil
			})
		},
	}
	a.addPatienceFlag(command)
	return command
}
