package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/sync"
)

func (a *app) resnapshotCommand() *cobra.Command {
	var opts sync.ResnapshotOptions
	command := &cobra.Command{
		Use:   "resnapshot [MAPPING...]",
		Short: "Build and publish a new copy, then exit",
		Long: `Copy the mappings again, all of them by default, and replace the old copy once the new one is complete.
Searches see the old copy until then. If a service is running it does the work, and this command follows it.`,
		Example: `  driftless resnapshot
  driftless resnapshot products --sink elasticsearch
  driftless resnapshot products --take-over`,
		RunE: func(command *cobra.Command, mappings []string) error {
			opts.Mappings = mappings
			return a.withSummary(command, opts.Selection, "Published",
				func(ctx context.Context, s *sync.Service) (sync.Summary, error) { return s.Resnapshot(ctx, opts) })
		},
	}
	addSinkFlag(command, &opts.Sink)
	command.Flags().BoolVar(&opts.Force, "force", false, "publish even if the sink refused over 1% of the documents")
	command.Flags().BoolVar(&opts.TakeOver, "take-over", false,
		"claim a name that is not ours: an alias is moved and its index kept; an index is DELETED when publishing")
	a.addPatienceFlag(command)
	a.addJSONFlag(command)
	return command
}
