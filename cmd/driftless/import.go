package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/monstache"
)

func (a *app) importCommand() *cobra.Command {
	const example = `  driftless import monstache monstache.toml
  driftless import monstache monstache.toml -c shop.yaml --json`
	var force bool
	from := &cobra.Command{
		Use:   "monstache FILE",
		Short: "Write a config from a Monstache TOML file",
		Long: `Convert the addresses, namespaces, mappings and drop settings of a Monstache config, and list every setting
that needs your attention, each with the way to do it in Driftless. Secrets are not copied: the config names variables
in their place. It contacts no server.

Monstache must never write to an index of Driftless. docs/monstache.md describes a cut-over with no gap.`,
		Example: example,
		Args:    cobra.ExactArgs(1),
		RunE:    func(_ *cobra.Command, args []string) error { return a.importMonstache(args[0], force) },
	}
	addForceFlag(from, &force)
	a.addJSONFlag(from)
	command := &cobra.Command{
		Use:     "import",
		Short:   "Write a config from that of another tool",
		Example: example,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to import: import monstache FILE")
		},
	}
	command.AddCommand(from)
	return command
}

func (a *app) importMonstache(path string, force bool) error {
	file, err := os.Open(path)
	if err != nil {
		return usagef("cannot read the Monstache config: %v", err)
	}
	defer func() { _ = file.Close() }()
	from, _ := file.Stat()
	if to, err := os.Stat(a.configFile()); err == nil && os.SameFile(from, to) {
		return usagef("%s is the file to convert: name another with --config", plain(a.configFile()))
	}
	// More than Import accepts, so that it is the one to name the limit.
	const maxBytes = 16 << 20
	source, err := io.ReadAll(io.LimitReader(file, maxBytes))
	if err != nil {
		return usagef("cannot read the Monstache config: %v", err)
	}
	converted, notes, err := monstache.Import(source)
	if err != nil {
		return usagef("%s: %v", plain(path), err)
	}
	if err := a.saveConfig(converted, force); err != nil {
		return err
	}
	if a.json {
		return a.printJSON(struct {
			Config string           `json:"config"`
			Notes  []monstache.Note `json:"notes"`
		}{a.configFile(), append([]monstache.Note{}, notes...)})
	}
	a.printf("Wrote %s, with %s:\n", plain(a.configFile()), counted(int64(len(notes)), "note"))
	var lines []string
	for _, note := range notes {
		lines = append(lines, note.String())
	}
	a.printNotes(lines)
	a.printf("Next: see to the notes, then run `%s`. docs/monstache.md describes the cut-over.\n",
		a.commandLine("check"))
	return nil
}
