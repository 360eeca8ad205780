package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

var errDifferences = errors.New("the targets differ from the source")

func (a *app) verifyCommand() *cobra.Command {
	var opts sync.VerifyOptions
	command := &cobra.Command{
		Use:   "verify [MAPPING...]",
		Short: "Compare every target with the source",
		Long: `Compare the content of each target with what its mapping makes of the source. It is safe under live writes: a
difference counts only if it is still there after the service has passed it. A snapshot under way is waited for.
The exit status is 3 if differences remain.`,
		Example: `  driftless verify
  driftless verify products --repair
  driftless verify --json`,
		RunE: func(command *cobra.Command, mappings []string) error {
			opts.Mappings = mappings
			var results []sync.Verification
			err := a.withProgress(command, opts.Selection,
				func(ctx context.Context, d *wiring.Deployment, tracker *telemetry.Tracker) (err error) {
					opts.Progress = tracker.Verifying
					results, err = d.Service.Verify(ctx, opts)
					return err
				})
			if len(results) == 0 && err != nil {
				return err
			}
			for i := range results {
				results[i].Error = a.redact(results[i].Error)
				for j, note := range results[i].Notes {
					results[i].Notes[j] = a.redact(note)
				}
			}
			if err = errors.Join(err, a.printVerifications(results)); err != nil {
				return err
			}
			return remaining(results, opts.Repair)
		},
	}
	addSinkFlag(command, &opts.Sink)
	command.Flags().BoolVar(&opts.Repair, "repair", false, "rewrite or delete what differs")
	command.Flags().IntVar(&opts.Rate, "rate", 0, "compare at most `N` documents per second (default snapshot.rate)")
	a.addPatienceFlag(command)
	a.addJSONFlag(command)
	return command
}

func remaining(results []sync.Verification, repaired bool) error {
	var count int64
	var advice []string
	for _, result := range results {
		if count += result.Remaining; result.Remaining > 0 && repaired {
			advice = append(advice, result.Notes...)
		}
	}
	if count == 0 {
		return nil
	}
	if !repaired {
		advice = []string{"`driftless verify --repair` mends them"}
	}
	return fmt.Errorf("%w in %s", errDifferences, strings.Join(append([]string{counted(count, "place")}, advice...), "; "))
}

func (a *app) printVerifications(results []sync.Verification) error {
	if a.json {
		return a.printJSON(struct {
			Targets []sync.Verification `json:"targets"`
		}{append([]sync.Verification{}, results...)})
	}
	t := a.newTable("MAPPING", "SINK", "CHECKED", "MISSING", "STALE", "EXTRA", "REPAIRED")
	for _, r := range results {
		if r.Skipped != "" || r.Error != "" {
			t.row(r.Mapping, r.Sink, "-", "-", "-", "-", "-")
			continue
		}
		t.row(r.Mapping, r.Sink, number(r.Checked), number(r.Missing), number(r.Stale), number(r.Extra), number(r.Repaired))
	}
	if err := t.Flush(); err != nil {
		return err
	}
	for _, r := range results {
		lines := r.Notes
		if r.Skipped != "" {
			lines = append(lines, "skipped: "+r.Skipped)
		}
		for _, sample := range r.Samples {
			lines = append(lines, describeSample(sample))
		}
		if len(lines) > 0 {
			a.printf("\n%s in %s:\n", plain(r.Mapping), r.Sink)
		}
		for _, line := range lines {
			a.printf("  %s\n", plain(line))
		}
	}
	return nil
}

func describeSample(sample sync.Sample) string {
	text := sample.Kind + " " + located(sample.Index, sample.Key)
	if len(sample.IDs) > 1 || len(sample.IDs) == 1 && sample.IDs[0] != sample.Key {
		text += " (_id " + strings.Join(sample.IDs, ", ") + ")"
	}
	if len(sample.Fields) > 0 {
		text += ": " + strings.Join(sample.Fields, ", ")
	}
	return text
}
