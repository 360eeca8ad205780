package main

import (
	"context"
	"os"
	"os/signal"
	gosync "sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/drivers"
	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) runCommand() *cobra.Command {
	var once bool
	var partition int
	command := &cobra.Command{
		Use:   "run",
		Short: "Snapshot what needs it, and follow the change stream",
		Long: `Run the service. A second instance waits as a standby. Servers that are down are retried for as long as
it runs. SIGINT and SIGTERM drain, checkpoint and release the lease. SIGHUP reloads the mappings. With http.listen set,
it serves health checks, metrics, a status page and /wait.

With --once it exits when everything is published and applied up to the moment the snapshots ended or it started,
whichever is later. Beside a running service it only waits for that. It fails if a mapping needs a person
(the phase held) or has shrunk by more than max_shrink, or if that service writes to another server than this config
names. It passes over a paused mapping, and a copy that waits because of publish: manual.`,
		Example: `  driftless run
  driftless run --once
  driftless run --partition 2`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			hangUps := make(chan os.Signal, 1)
			if !once {
				signal.Notify(hangUps, syscall.SIGHUP)
				defer signal.Stop(hangUps)
			}
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			if n := cfg.Partitions; n > 1 && !command.Flags().Changed("partition") {
				return usagef("the config has partitions: %d, so say which to run with --partition 0 to %d", n, n-1)
			}
			if once {
				// It does not listen, since the port belongs to the service that it may run beside.
				return a.withSummary(command, sync.Selection{}, "In sync",
					func(ctx context.Context, s *sync.Service) (sync.Summary, error) { return s.RunOnce(ctx, partition) })
			}
			err = a.serve(command.Context(), cfg, partition, hangUps)
			if command.Context().Err() != nil {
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

// serve runs the service. Its endpoints are up from before MongoDB is looked up until the service has drained.
func (a *app) serve(ctx context.Context, cfg *config.Config, partition int, hangUps <-chan os.Signal) error {
	log := wiring.NewLogger(cfg, a.stderr)
	observer := telemetry.New(telemetry.Options{
		Deployment: cfg.Name, Partition: partition, Version: buildVersion(),
		Listen: cfg.HTTP.Listen, MaxLag: cfg.HTTP.MaxLag, Redact: cfg.Redact, Log: log,
		Schedule: telemetry.Schedule{Every: cfg.Verify.Every, Rate: cfg.Verify.Rate, Repair: cfg.Verify.Repair},
	})
	stopListening, err := observer.Listen()
	if err != nil {
		return err
	}
	defer stopListening()
	d, err := wiring.Open(ctx, cfg, wiring.Options{
		OpenSink: drivers.All.Open, Log: log, Patience: wiring.Forever, Retrying: observer.Unopened,
	})
	if err != nil {
		return err
	}
	defer d.Close()

	var background gosync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { observer.Run(ctx, d.Service) })
	background.Go(func() { reloadOn(ctx, hangUps, d) })
	return d.Service.Run(ctx, partition)
}

func reloadOn(ctx context.Context, hangUps <-chan os.Signal, d *wiring.Deployment) {
	for {
		select {
		case <-hangUps:
			// The service logs a failure, and shows it in its status.
			_ = d.Service.Reload(func() (map[string][]mapping.Definition, error) {
				return d.Config.Reload(drivers.All.Types()...)
			})
		case <-ctx.Done():
			return
		}
	}
}
