package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) pauseCommand() *cobra.Command {
	var selection sync.Selection
	command := &cobra.Command{
		Use:   "pause MAPPING",
		Short: "Stop the writes to a mapping's targets",
		Long: `Stop writing to the targets of one mapping, while the others go on. The pause survives restarts, and does not
fail /readyz. The changes wait in the oplog: status shows how much of that is left.`,
		Example: "  driftless pause products\n  driftless pause products --sink redis",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			selection.Mappings = args
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				if err := d.Service.Pause(ctx, selection); err != nil {
					return err
				}
				if a.json {
					return a.printJSON(map[string]string{"mapping": a.redact(args[0]), "phase": string(sync.PhasePaused)})
				}
				a.printf("Paused %s.\n", plain(args[0]))
				return nil
			})
		},
	}
	addSinkFlag(command, &selection.Sink)
	a.addPatienceFlag(command)
	a.addJSONFlag(command)
	return command
}

func (a *app) resumeCommand() *cobra.Command {
	var selection sync.Selection
	command := &cobra.Command{
		Use:   "resume MAPPING",
		Short: "Continue the writes to a paused mapping",
		Long: `Continue writing to the targets of a paused mapping, and wait until they have caught up. If the oplog has moved
on, that mapping alone is copied again. If a service is running it does the work, also if this command is interrupted.`,
		Example: "  driftless resume products\n  driftless resume products --sink redis",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			selection.Mappings = args
			return a.withSummary(command, selection, "Resumed",
				func(ctx context.Context, s *sync.Service) (sync.Summary, error) { return s.Resume(ctx, selection) })
		},
	}
	addSinkFlag(command, &selection.Sink)
	a.addPatienceFlag(command)
	a.addJSONFlag(command)
	return command
}
