package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) publishCommand() *cobra.Command {
	var selection sync.Selection
	command := &cobra.Command{
		Use:   "publish MAPPING",
		Short: "Publish a copy that waits for that",
		Long: `Switch readers to a copy that waits because of publish: manual or max_shrink. A snapshot under way is waited
for. If a service is running it does the work. It fails if the copy is not that of this config.`,
		Example: "  driftless publish products\n  driftless publish products --sink elasticsearch",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			selection.Mappings = args
			var published int
			err := a.withProgress(command, selection,
				func(ctx context.Context, d *wiring.Deployment, _ *telemetry.Tracker) (err error) {
					published, err = d.Service.Publish(ctx, selection)
					return err
				})
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(map[string]int{"published": published})
			case published == 0:
				a.printf("No copy of %s waits: readers already see the one that this config defines.\n", plain(args[0]))
			default:
				a.printf("Published %s in %s.\n", plain(args[0]), counted(int64(published), "sink"))
			}
			return nil
		},
	}
	addSinkFlag(command, &selection.Sink)
	a.addPatienceFlag(command)
	a.addJSONFlag(command)
	return command
}
