package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) explainCommand() *cobra.Command {
	var id string
	command := &cobra.Command{
		Use:   "explain MAPPING --id ID",
		Short: "Say why one document is missing or wrong",
		Long: `Follow one document through the source, the filter, the pipeline, the dead letters and the lag into each sink,
and end with a verdict and what mends it. The id is read as by preview. It changes nothing, and the exit status is 0
for every verdict.`,
		Example: "  driftless explain products --id 65a1f0c2e4b0a1b2c3d4e5f6\n  driftless explain products --id 42 --json",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if !command.Flags().Changed("id") {
				return usagef("name the document with --id")
			}
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				all, err := d.Service.Explain(ctx, args[0], readingsOfID(id))
				if err == nil && !slices.ContainsFunc(all, func(x sync.Explanation) bool { return x.Collection != "" }) {
					var ids []bson.RawValue
					if ids, err = idsKnownAs(ctx, d, args[0], id); len(ids) > 0 {
						all, err = d.Service.Explain(ctx, args[0], ids)
					}
				}
				if err != nil {
					return err
				}
				return a.printExplanations(args[0], all)
			})
		},
	}
	command.Flags().StringVar(&id, "id", "", "the _id of the document")
	a.addJSONFlag(command)
	a.addPatienceFlag(command)
	return command
}

func (a *app) printExplanations(name string, all []sync.Explanation) error {
	for i, x := range all {
		all[i].Reason, all[i].Fix = a.redact(x.Reason), a.redact(x.Fix)
		for j, step := range x.Steps {
			x.Steps[j].Finding = a.redact(step.Finding)
		}
	}
	if a.json {
		return a.printJSON(map[string][]sync.Explanation{"targets": all})
	}
	for i, x := range all {
		if i > 0 {
			a.printf("\n")
		}
		a.printf("%s in %s\n", plain(name), x.Sink)
		for _, step := range x.Steps {
			a.printf("  %-12s %s\n", step.Name, plain(step.Finding))
		}
		if a.printf("%s: %s.\n", x.Verdict, plain(x.Reason)); x.Fix != "" {
			a.printf("fix: %s\n", plain(x.Fix))
		}
	}
	return nil
}
