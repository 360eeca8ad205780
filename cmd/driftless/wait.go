package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) waitCommand() *cobra.Command {
	var selection sync.Selection
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "wait [MAPPING...]",
		Short: "Wait until searches find every write made so far",
		Long: `Exit with 0 once every write that MongoDB acknowledged before the call is searchable, or is a dead letter.
Exit with 1 on a timeout, and at once if a mapping is paused or needs a person. Where no service is running, this
command applies the writes itself. Applications call GET /wait instead.`,
		Example: "  driftless wait\n  driftless wait products --timeout 5s",
		RunE: func(command *cobra.Command, mappings []string) error {
			if selection.Mappings = mappings; timeout <= 0 {
				return usagef("--timeout must be above 0")
			}
			a.patience = timeout
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				ctx, cancel := context.WithTimeout(ctx, timeout)
				defer cancel()
				switch err := d.Service.Wait(ctx, selection); {
				case err != nil && ctx.Err() != nil:
					return fmt.Errorf("timed out after %s: `driftless status` says what is behind", timeout)
				case err != nil:
					return err
				case a.json:
					return a.printJSON(map[string]bool{"in_sync": true})
				}
				a.printf("Every write so far can be read.\n")
				return nil
			})
		},
	}
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "fail after this long")
	addSinkFlag(command, &selection.Sink)
	a.addJSONFlag(command)
	return command
}
