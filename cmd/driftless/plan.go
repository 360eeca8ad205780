package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan [MAPPING...]",
		Short: "Say what starting with this config would do, and change nothing",
		Long: `For each mapping in each sink, say whether it would be created, rebuilt, changed in place, restored from its
previous index or no longer written. Name the keys of the config that cause that, count the documents now and after, and
show a few of them. A count that would take long is estimated from 1,000 documents, and marked with "about".`,
		Example: "  driftless plan -c next.yaml\n  driftless plan products --json",
		RunE: func(command *cobra.Command, mappings []string) error {
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				plans, err := d.Service.Plan(ctx, mappings)
				if err != nil {
					return err
				}
				for _, p := range plans {
					for _, texts := range [][]string{p.Reasons, p.Notes} {
						for i := range texts {
							texts[i] = a.redact(texts[i])
						}
					}
				}
				if a.json {
					return a.printJSON(map[string][]sync.TargetPlan{"targets": plans})
				}
				a.printPlans(plans)
				return nil
			})
		},
	}
	a.addJSONFlag(command)
	return command
}

var planWords = []struct {
	action            sync.Action
	sign, verb, total string
}{
	{sync.ActionCreate, "+", "will be created", "to create"},
	{sync.ActionRebuild, "-/+", "will be rebuilt", "to rebuild"},
	{sync.ActionSettings, "~", "will be changed in place", "to change in place"},
	{sync.ActionRestore, "<-", "will serve its previous copy again", "to restore"},
	{sync.ActionOrphan, "?", "will no longer be written to", "orphaned"},
	{sync.ActionNone, "=", "stays as it is", "unchanged"},
}

func (a *app) printPlans(plans []sync.TargetPlan) {
	var totals []string
	for _, words := range planWords {
		count := 0
		for _, p := range plans {
			if p.Action != words.action {
				continue
			}
			if count++; p.Action != sync.ActionNone || len(p.Notes) > 0 {
				a.printf("%-3s %s in %s %s\n", words.sign, plain(p.Mapping), p.Sink, words.verb)
				a.printPlan(p)
			}
		}
		if count > 0 {
			totals = append(totals, fmt.Sprint(count, " ", words.total))
		}
	}
	a.printf("Plan: %s.\n", strings.Join(totals, ", "))
}

func (a *app) printPlan(p sync.TargetPlan) {
	for _, reason := range p.Reasons {
		a.printf("      because %s\n", plain(reason))
	}
	a.printf("      documents: %s -> %s\n", estimate(p.DocumentsNow, p.NowEstimated),
		estimate(p.DocumentsAfter, p.AfterEstimated))
	if p.TextsToEmbed != nil {
		a.printf("      texts to embed: %s\n", estimate(p.TextsToEmbed, p.TextsEstimated))
	}
	for _, sample := range p.Samples {
		document := cmp.Or(sample.After, sample.Before)
		a.printf("      %s _id %s\n", plain(document.Collection), plain(document.ID))
		before, after := describePreview(sample.Before), describePreview(sample.After)
		switch {
		case before == after:
			a.printf("          %s\n", after)
		case p.Action == sync.ActionCreate:
			a.printf("        + %s\n", after)
		default:
			a.printf("        - %s\n        + %s\n", before, after)
		}
	}
	for _, note := range p.Notes {
		a.printf("      ! %s\n", plain(note))
	}
	a.printf("\n")
}

func estimate(count *int64, estimated bool) string {
	switch {
	case count == nil:
		return "unknown"
	case estimated:
		return "about " + number(*count)
	}
	return number(*count)
}

func describePreview(p *sync.Preview) string {
	const longest = 300
	switch {
	case p == nil:
		return "(its collection is not read)"
	case p.LeftOut != "":
		return "(" + plain(p.LeftOut) + ")"
	}
	text := fmt.Sprintf("%s %.*s", previewLocation(p), longest, p.Body)
	if utf8.RuneCount(p.Body) > longest {
		text += "... (--json has all of it)"
	}
	return plain(text)
}
