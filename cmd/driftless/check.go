package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/check"
	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/drivers"
	"github.com/driftless-sync/driftless/internal/wiring"
)

func (a *app) checkCommand() *cobra.Command {
	var offline bool
	command := &cobra.Command{
		Use:   "check",
		Short: "Test the config and the servers, and change nothing",
		Long: `Find what would go wrong before you run. Each warning and error comes with its fix. It tests:

- The config, and its field paths against a sample of 1,000 documents.
- MongoDB: topology, version, rights, pre-images, the oplog window, and the indexes that joins and templates need.
- Search: index names and templates, number types, and each mapping's settings, in a request that creates no index.
- Redis's sharding and eviction policy, Kafka's transactions and message size, and each model's vectors.

It also names collections whose ids or keys would collide, a sink that is not the one last written to, and the
snapshots that this config would start.

The exit status is 0 if there are only warnings, 1 if there are errors, and 2 if the config is not valid.`,
		Example: `  driftless check
  driftless check --offline -c next.yaml
  driftless check --json`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			report, err := a.check(command, offline)
			if bad, ok := errors.AsType[*config.Error](err); ok && a.json {
				return errors.Join(err, a.printReport(check.Rejected(bad)))
			}
			if err != nil {
				return err
			}
			if err := a.printReport(report); err != nil || report.Errors == 0 {
				return err
			}
			return fmt.Errorf("the check found %s", counted(int64(report.Errors), "error"))
		},
	}
	command.Flags().BoolVar(&offline, "offline", false, "test only the config, and contact no server")
	a.addJSONFlag(command)
	return command
}

func (a *app) check(command *cobra.Command, offline bool) (*check.Report, error) {
	cfg, err := a.loadConfig()
	if err != nil {
		return nil, err
	}
	report, err := check.Offline(cfg)
	if err != nil || offline {
		return report, err
	}
	// A check says what is wrong now, so it does not wait for DNS to come back.
	a.patience = time.Second
	return report, a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
		return report.Servers(ctx, d, drivers.All.Check)
	})
}

func (a *app) printReport(report *check.Report) error {
	report.Redact(a.redact)
	if a.json {
		return a.printJSON(report)
	}
	for _, finding := range report.Findings {
		a.printf("%-8s %-14s %s\n", finding.Level, finding.Topic, plain(finding.Message))
		if finding.Fix != "" {
			a.printf("%-8s %-14s %s\n", "", "  fix:", plain(finding.Fix))
		}
	}
	a.printf("\n%s, %s.\n", counted(int64(report.Errors), "error"), counted(int64(report.Warnings), "warning"))
	return nil
}
