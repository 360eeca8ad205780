package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) deadLettersCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dead-letters",
		Short: "List or retry the documents that a sink refused",
		Long: `A dead letter records a document that is missing from an index or from Redis, because the server refused it or
it lacks a field that its id or key needs. A later good write of the document clears the letter.`,
		Example: "  driftless dead-letters list\n  driftless dead-letters retry products",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: dead-letters list, or dead-letters retry")
		},
	}
	list := a.letterCommand("list", "List dead letters with their reasons", a.listLetters)
	retry := a.letterCommand("retry", "Read the documents of dead letters again, and write them", a.retryLetters)
	a.addPatienceFlag(retry)
	command.AddCommand(list, retry)
	return command
}

func (a *app) letterCommand(
	verb, short string, work func(context.Context, *sync.Service, sync.Selection) error,
) *cobra.Command {
	var selection sync.Selection
	command := &cobra.Command{
		Use:   verb + " [MAPPING...]",
		Short: short,
		Example: fmt.Sprintf(`  driftless dead-letters %[1]s
  driftless dead-letters %[1]s products --sink elasticsearch --json`, verb),
		RunE: func(command *cobra.Command, mappings []string) error {
			selection.Mappings = mappings
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				return work(ctx, d.Service, selection)
			})
		},
	}
	addSinkFlag(command, &selection.Sink)
	a.addJSONFlag(command)
	return command
}

// listLetters prints as it reads, since there may be millions.
func (a *app) listLetters(ctx context.Context, service *sync.Service, selection sync.Selection) error {
	out, listed := bufio.NewWriter(a.stdout), 0
	err := service.DeadLetters(ctx, selection, func(letter sync.DeadLetter) error {
		listed++
		letter.Reason = a.redact(letter.Reason)
		if !a.json {
			_, err := fmt.Fprintf(out, "%s  %s  %s  %s  %s\n", letter.At.Format(time.RFC3339), plain(letter.Mapping),
				letter.Sink, plain(located(letter.Index, letter.Key)), plain(letter.Reason))
			return err
		}
		lead := ",\n"
		if listed == 1 {
			lead = "{\"dead_letters\": [\n"
		}
		encoded, err := json.Marshal(letter)
		if err == nil {
			_, err = fmt.Fprintf(out, "%s  %s", lead, encoded)
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case a.json && listed == 0:
		_, _ = out.WriteString("{\"dead_letters\": []}\n")
	case a.json:
		_, _ = out.WriteString("\n]}\n")
	case listed == 0:
		_, _ = out.WriteString("No dead letters.\n")
	}
	return out.Flush()
}

func (a *app) retryLetters(ctx context.Context, service *sync.Service, selection sync.Selection) error {
	result, err := service.RetryDeadLetters(ctx, selection)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(result)
	}
	a.printf("Retried %s; %d left.\n", counted(result.Retried, "dead letter"), result.Remaining)
	return nil
}
