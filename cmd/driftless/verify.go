package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync"
)

var errDifferences = errors.New("the targets differ from the source")

func (a *app) verifyCommand() *cobra.Command {
	var opts sync.VerifyOptions
	command := &cobra.Command{
		Use:   "verify [MAPPING...]",
		Short: "Compare every target with the source",
		Long: `Compare the content of each target with what its mapping makes of the source. It is safe under live writes: a
difference counts only if it is still there once the service has caught up. A snapshot under way is waited for.
It also names the dead letters, and whatever it could not compare. The exit status is 3 if differences remain.`,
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
				a.redactVerification(&results[i])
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

func (a *app) redactVerification(r *sync.Verification) {
	r.Error = a.redact(r.Error)
	for _, texts := range [][]string{r.Notes, r.Unreachable} {
		for i := range texts {
			texts[i] = a.redact(texts[i])
		}
	}
	for i := range r.RecentDeadLetters {
		r.RecentDeadLetters[i].Reason = a.redact(r.RecentDeadLetters[i].Reason)
	}
}

// remaining advises a repair only for what it can mend. The notes say what the rest needs.
func remaining(results []sync.Verification, repaired bool) error {
	var count, repairable int64
	var advice []string
	for _, r := range results {
		count, repairable = count+r.Remaining, repairable+r.Repairable
		if r.Remaining > r.Repairable || r.Remaining > 0 && repaired {
			for _, text := range slices.Concat(r.Unreachable, r.Notes) {
				if text = plain(text); !slices.Contains(advice, text) {
					advice = append(advice, text)
				}
			}
		}
	}
	switch {
	case count == 0:
		return nil
	case repaired || repairable == 0:
	case repairable == count:
		advice = append(advice, "`driftless verify --repair` mends them")
	default:
		advice = append(advice, "`driftless verify --repair` mends "+number(repairable)+" of them")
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
		lines := describeVerification(r)
		if len(lines) > 0 {
			a.printf("\n%s in %s:\n", plain(r.Mapping), r.Sink)
		}
		for _, line := range lines {
			a.printf("  %s\n", plain(line))
		}
	}
	return nil
}

func describeVerification(r sync.Verification) []string {
	lines := slices.Concat(r.Unreachable, r.Notes)
	if r.Skipped != "" {
		lines = append(lines, "skipped: "+r.Skipped)
	}
	for _, part := range r.NotCompared {
		if len(part.Fields) > 0 {
			part.Reason = strings.Join(part.Fields, ", ") + ": " + part.Reason
		}
		lines = append(lines, "not compared: "+part.Reason)
	}
	for _, sample := range r.Samples {
		lines = append(lines, describeSample(sample))
	}
	if r.DeadLetters > 0 {
		lines = append(lines, counted(r.DeadLetters, "dead letter")+
			", absent from the target and not counted as missing: see `driftless dead-letters list`")
	}
	for _, letter := range r.RecentDeadLetters {
		lines = append(lines, "dead letter "+located(letter.Index, letter.Key)+": "+letter.Reason)
	}
	return lines
}

func describeSample(sample sync.Sample) string {
	text := sample.Kind + " " + mapping.Location{Index: sample.Index, Key: sample.Key, Member: sample.Member}.String()
	if len(sample.IDs) > 1 {
		documents := make([]string, len(sample.IDs))
		for i, id := range sample.IDs {
			documents[i] = sample.Collections[i] + " _id " + id
		}
		text += " (" + strings.Join(documents, ", ") + ")"
	} else if len(sample.IDs) == 1 && sample.IDs[0] != cmp.Or(sample.Member, sample.Key) {
		text += " (_id " + sample.IDs[0] + ")"
	}
	if len(sample.Fields) > 0 {
		text += ": " + strings.Join(sample.Fields, ", ")
	}
	return text
}
