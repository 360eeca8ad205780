package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) previewCommand() *cobra.Command {
	var id string
	var limit int
	command := &cobra.Command{
		Use:   "preview MAPPING",
		Short: "Print what would be written, and change nothing",
		Long: `Print the id or key and the body that a mapping makes of a few documents, or why a document is left out.
An id is tried as text, as a number, as an ObjectId, as a UUID, as a date and as Extended JSON. If no _id
is one of those, it is taken for what Driftless wrote: an id in the index, a Redis key, or an _id in a report.`,
		Example: `  driftless preview products
  driftless preview products --id 65a1f0c2e4b0a1b2c3d4e5f6
  driftless preview orders --id '{"shop": 1, "number": 7}' --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if limit < 1 {
				return usagef("--limit must be 1 or more")
			}
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				byID := command.Flags().Changed("id")
				ids := readingsOfID(id)
				if !byID {
					ids = nil
				}
				previews, err := d.Service.Preview(ctx, args[0], ids, limit)
				if err == nil && len(previews) == 0 && byID {
					if ids, err = idsKnownAs(ctx, d, args[0], id); len(ids) > 0 {
						previews, err = d.Service.Preview(ctx, args[0], ids, limit)
					}
				}
				if err != nil {
					return err
				}
				if len(previews) == 0 && byID {
					return fmt.Errorf("no source document of mapping %s has the _id %s", args[0], plain(id))
				}
				return a.printPreviews(previews)
			})
		},
	}
	command.Flags().StringVar(&id, "id", "", "show the document with this _id")
	command.Flags().IntVar(&limit, "limit", 3, "show up to `N` documents")
	a.addJSONFlag(command)
	return command
}

func (a *app) printPreviews(previews []sync.Preview) error {
	if a.json {
		return a.printJSON(struct {
			Documents []sync.Preview `json:"documents"`
		}{previews})
	}
	if len(previews) == 0 {
		a.printf("The mapping's collections are empty, or do not exist yet.\n")
	}
	for i, p := range previews {
		if i > 0 {
			a.printf("\n")
		}
		a.printf("%s _id %s -> %s", plain(p.Collection), plain(p.ID), p.Sink)
		if p.LeftOut != "" {
			a.printf("\nleft out: %s\n", plain(p.LeftOut))
			continue
		}
		a.printf(" %s", plain(previewLocation(&p)))
		if p.Routing != "" {
			a.printf(" (routing %s)", plain(p.Routing))
		}
		a.printf("\n")
		if p.Member != nil && p.Body == nil {
			continue
		} else if p.Body == nil {
			a.printf("the key is deleted when the document changes\n")
		} else if err := a.printJSON(p.Body); err != nil {
			return err
		}
	}
	return nil
}

func previewLocation(p *sync.Preview) string {
	text := strings.Join(append([]string{located(p.Index, p.Key)}, p.MoreKeys...), ", ")
	if p.Member != nil {
		text = *p.Member + " in " + text
	}
	if p.ExpiresAt != "" {
		text += " until " + p.ExpiresAt
	}
	return text
}
