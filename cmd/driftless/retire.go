package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
)

func (a *app) retireCommand() *cobra.Command {
	var sink string
	command := &cobra.Command{
		Use:   "retire MAPPING",
		Short: "Delete the targets of a mapping that has left the config",
		Long: `Delete the indexes and keys that a mapping wrote, and nothing else. Take the mapping out of the config
first, or take the sink out of the mapping, and reload a running service. The copies in the sinks that the mapping still
goes to stay. Until it is retired, a target stays as it was, and status lists it.`,
		Example: "  driftless retire old-products\n  driftless retire products --sink old",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				if err := d.Service.RetireFrom(ctx, args[0], sink); err != nil {
					return err
				}
				a.printf("Retired %s.\n", plain(args[0]))
				return nil
			})
		},
	}
	addSinkFlag(command, &sink)
	a.addPatienceFlag(command)
	return command
}
