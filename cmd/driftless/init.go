package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/scaffold"
)

func (a *app) initCommand() *cobra.Command {
	var opts scaffold.Options
	var force bool
	command := &cobra.Command{
		Use:   "init",
		Short: "Write a config from a live database",
		Long: `Write a commented config with a mapping for each collection of one database. Index mappings are suggested
from a sample of 1,000 documents each. It changes no server, and asks the search server only for its type of vector.

Without --elasticsearch and --redis, the sink is a search server at http://localhost:9200. A password in an address
is not written: the config names a variable in its place. An address may also be given as '${NAME}'.`,
		Example: `  driftless init --uri mongodb://localhost:27017/shop
  driftless init --uri '${MONGODB_URI}' --database shop --redis redis://localhost:6379/0
  driftless init --database shop --elasticsearch https://search:9200 -c shop.yaml`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if opts.File = a.configFile(); !force {
				if _, err := os.Lstat(opts.File); err == nil {
					return a.configExists()
				}
			}
			if opts.Search == "" && opts.Redis == "" {
				opts.Search = "http://localhost:9200"
			}
			draft, err := scaffold.Write(command.Context(), opts)
			if bad, ok := errors.AsType[scaffold.OptionError](err); ok {
				return usagef("%v", bad)
			}
			if err != nil {
				return err
			}
			if err := a.saveConfig(draft.Text, force); err != nil {
				return err
			}
			a.printf("Wrote %s, with %s:\n", plain(opts.File), counted(int64(len(draft.Mappings)), "mapping"))
			for _, m := range draft.Mappings {
				a.printf("  %s\n", plain(m))
			}
			a.printNotes(draft.Notes)
			a.printf("Next: read it, then run `%s` and `%s`.\n", a.commandLine("check"), a.commandLine("run"))
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVar(&opts.URI, "uri", "mongodb://localhost:27017", "MongoDB connection string")
	flags.StringVar(&opts.Database, "database", "", "the database to sync (default the one in the URI, or the only one)")
	flags.StringVar(&opts.Search, "elasticsearch", "", "sync to Elasticsearch or OpenSearch at this `URL`")
	flags.StringVar(&opts.Redis, "redis", "", "sync to Redis or Valkey at this `URL`")
	addForceFlag(command, &force)
	return command
}
