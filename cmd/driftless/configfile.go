package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/config"
)

func (a *app) configFile() string {
	return cmp.Or(a.configPath, os.Getenv("DRIFTLESS_CONFIG"), "driftless.yaml")
}

func (a *app) loadConfig() (cfg *config.Config, err error) {
	if a.config == nil {
		a.config, err = config.Load(a.configFile())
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
