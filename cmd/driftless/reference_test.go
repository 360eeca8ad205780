package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const regenerate = "go test ./cmd/driftless -run Reference -update"

func newRoot() *cobra.Command { return (&app{stdout: io.Discard, stderr: io.Discard}).root() }

// commands lists what a user can run below a command.
func commands(parent *cobra.Command) (all []*cobra.Command) {
	for _, command := range parent.Commands() {
		switch {
		case !command.IsAvailableCommand():
		case command.HasSubCommands() && command.Name() != "completion":
			all = append(all, commands(command)...)
		default:
			all = append(all, command)
		}
	}
	return all
}

func reference() string {
	root := newRoot()
	var page strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&page, format+"\n\n", args...) }
	add("# Commands\n\n<!-- Generated from the help texts by: %s -->", regenerate)
	add("%s\n\nEvery command takes:\n\n```\n%s```", root.Long, root.PersistentFlags().FlagUsages())
	page.WriteString("| Command | Does |\n|---|---|\n")
	for _, c := range commands(root) {
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", strings.TrimPrefix(c.CommandPath(), "driftless "),
			strings.ReplaceAll(c.CommandPath(), " ", "-"), c.Short)
	}
	for _, c := range commands(root) {
		description := c.Long
		if description == "" {
			description = c.Short + "."
			if c.Parent() != root {
				description += " " + c.Parent().Long
			}
		}
		add("\n## %s\n\n%s", c.CommandPath(), description)
		add("```\n%s\n%s```", c.Parent().CommandPath()+" "+c.Use, c.LocalNonPersistentFlags().FlagUsages())
		fmt.Fprintf(&page, "```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(c.Example), "\n  ", "\n"))
	}
	return page.String()
}

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/commands.md"
	if *update {
		testenv.Must(t, os.WriteFile(path, []byte(reference()), 0o644))
	}
	saved, err := os.ReadFile(path)
	testenv.Must(t, err)
	if diff := cmp.Diff(string(saved), reference()); diff != "" {
		t.Errorf("docs/commands.md is stale: run %s\n%s", regenerate, diff)
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, c := range append(commands(newRoot()), newRoot()) {
		if c.Example == "" {
			t.Errorf("%s has no example", c.CommandPath())
		}
		for line := range strings.Lines(c.Example) {
			_, example, _ := strings.Cut(line, "driftless ")
			command, rest, err := newRoot().Find(words(example))
			if err == nil {
				err = command.ParseFlags(rest)
			}
			if err == nil {
				err = command.ValidateArgs(command.Flags().Args())
			}
			if err != nil || example == "" {
				t.Errorf("the example %q is wrong: %v", line, err)
			}
		}
	}
}

// words splits a command line as a shell would, up to a pipe, a redirection or a comment.
func words(line string) (all []string) {
	for i, part := range strings.Split(line, "'") {
		if i%2 == 1 {
			all = append(all, part)
		} else if end := strings.IndexAny(part, "|>#)"); end >= 0 {
			return append(all, strings.Fields(part[:end])...)
		} else {
			all = append(all, strings.Fields(part)...)
		}
	}
	return all
}
