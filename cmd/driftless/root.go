package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/drivers"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

// app is what the commands share.
type app struct {
	stdout, stderr io.Writer
	configPath     string
	json           bool
	patience       time.Duration
	// started is set once the command line has been accepted. Any error before that is one of usage.
	started bool
	config  *config.Config
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "driftless",
		Short: "Keep Elasticsearch indexes and Redis keys equal to MongoDB collections",
		Long: `Driftless copies MongoDB collections into Elasticsearch, OpenSearch and Redis, follows the change stream, and
copies again by itself whenever that is the only way to be exact. It also publishes changes to Kafka and Redis Streams.

A mapping says which collections go where. A sink is a server that is written to, and a target is one mapping's index
or keys in one sink. Where a command takes a mapping, most also take the name of an entry under events.

Results go to standard output, logs and progress to standard error. The exit status is 0 when done, 1 on failure,
2 for bad usage or a bad config, and 3 when verify found differences that remain.`,
		Example: `  driftless init --uri mongodb://localhost:27017/shop
  driftless check
  driftless run`,
		Version:          buildVersion(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.started = true },
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "",
		"config `FILE` (default $DRIFTLESS_CONFIG, then driftless.yaml)")
	root.AddCommand(
		a.runCommand(), a.resnapshotCommand(), a.verifyCommand(), a.deadLettersCommand(), a.statusCommand(),
		a.checkCommand(), a.previewCommand(), a.initCommand(), a.importCommand(), a.retireCommand(), a.versionCommand(),
		a.pauseCommand(), a.resumeCommand(), a.planCommand(), a.publishCommand(), a.explainCommand(), a.waitCommand(),
	)
	describeCompletion(root)
	return root
}

// describeCompletion gives cobra's own command our kind of help, and makes an unknown shell an error.
func describeCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		if command.Name() != "completion" {
			continue
		}
		command.Use, command.Short = "completion SHELL", "Print the completion script for a shell"
		command.Long = "Print the script that completes commands and flags in bash, zsh, fish or powershell."
		command.Example = `  source <(driftless completion bash)
  driftless completion zsh > "${fpath[1]}/_driftless"
  driftless completion fish > ~/.config/fish/completions/driftless.fish`
		command.RunE = func(*cobra.Command, []string) error {
			return usagef("name the shell: bash, zsh, fish or powershell")
		}
	}
}

func (a *app) addJSONFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
}

func (a *app) addPatienceFlag(command *cobra.Command) {
	command.Flags().DurationVar(&a.patience, "give-up-after", sync.DefaultPatience,
		"fail once a server has been down or refusing for this long")
}

func addSinkFlag(command *cobra.Command, sink *string) {
	command.Flags().StringVar(sink, "sink", "", "only the sink with this `NAME`, such as elasticsearch or redis")
}

// withDeployment runs work with the config's service.
func (a *app) withDeployment(command *cobra.Command, work func(context.Context, *wiring.Deployment) error) error {
	cfg, err := a.loadConfig()
	if err != nil {
		return err
	}
	opts := wiring.Options{OpenSink: drivers.All.Open, Log: wiring.NewLogger(cfg, a.stderr), Patience: a.patience}
	d, err := wiring.Open(command.Context(), cfg, opts)
	if err != nil {
		return err
	}
	defer d.Close()
	return work(command.Context(), d)
}

func (a *app) redact(text string) string {
	if a.config == nil {
		return text
	}
	return a.config.Redact(text)
}

func (a *app) configFile() string {
	return cmp.Or(a.configPath, os.Getenv("DRIFTLESS_CONFIG"), "driftless.yaml")
}

func (a *app) loadConfig() (cfg *config.Config, err error) {
	if a.config == nil {
		a.config, err = config.Load(a.configFile(), drivers.All.Types()...)
	}
	return a.config, err
}

// commandLine spells another command for the same config.
func (a *app) commandLine(name string) string {
	if a.configPath == "" {
		return "driftless " + name
	}
	return "driftless " + name + " -c " + plain(a.configPath)
}

func addForceFlag(command *cobra.Command, force *bool) {
	command.Flags().BoolVar(force, "force", false, "overwrite the config file")
}

func (a *app) configExists() error {
	return usagef("%s exists: name another file with --config, or overwrite it with --force", plain(a.configFile()))
}

func (a *app) saveConfig(text []byte, force bool) error {
	mode := os.O_EXCL
	if force {
		mode = os.O_TRUNC
	}
	file, err := os.OpenFile(a.configFile(), os.O_WRONLY|os.O_CREATE|mode, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return a.configExists()
	}
	if err == nil {
		_, err = file.Write(text)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot write the config: %w", err)
	}
	return nil
}
