package testenv

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

var errNoServers = errors.New("no way to start the servers: install micromamba (or mamba, conda, or Docker with " +
	"Compose), or set " + MongoVariable + ", " + SearchVariable + " and " + RedisVariable)

// startContainers runs the missing servers from deploy/compose.yaml.
func (s *Servers) startContainers(ctx context.Context, _ ServersOptions) error {
	if exec.CommandContext(ctx, "docker", "compose", "ls").Run() != nil { // needs both the plugin and an engine
		return errNoServers
	}
	root, err := ModuleRoot()
	if err != nil {
		return err
	}
	g, err := newGroup(true)
	if err != nil {
		return err
	}
	compose := []string{"compose", "-p", "driftless-" + uniqueName(), "-f", filepath.Join(root, "deploy", "compose.yaml")}
	s.closers = append(s.closers, func() {
		g.Stop()
		_ = exec.Command("docker", slices.Concat(compose, []string{"down", "--volumes"})...).Run()
		g.Close()
	})
	node, err := g.addNode("docker compose")
	if err != nil {
		return err
	}
	// Compose stays attached, so that SIGTERM at our death stops the containers.
	node.command = slices.Concat([]string{"docker"}, compose, []string{"up"})
	node.orphanSignal = syscall.SIGTERM
	node.patience = 15 * time.Minute // the first run pulls the images

	var checks []func(context.Context) error
	for _, service := range []struct {
		url                    *string
		name, variable, format string
		ready                  func(context.Context, string) error
	}{
		{&s.MongoURI, "mongodb", "MONGODB_PORT", "mongodb://127.0.0.1:%d/?replicaSet=rs0", mongoWritable},
		{&s.SearchURL, "opensearch", "SEARCH_PORT", "http://127.0.0.1:%d", searchReady(nil)},
		{&s.RedisURL, "redis", "REDIS_PORT", "redis://127.0.0.1:%d/0", redisReady},
	} {
		if *service.url != "" {
			continue
		}
		port, err := g.reservePort()
		if err != nil {
			return err
		}
		*service.url = fmt.Sprintf(service.format, port)
		node.command = append(node.command, service.name)
		node.env = append(node.env, fmt.Sprintf("%s=%d", service.variable, port))
		checks = append(checks, func(ctx context.Context) error { return service.ready(ctx, *service.url) })
	}
	node.ready = func(ctx context.Context) error {
		for _, check := range checks {
			if err := check(ctx); err != nil {
				return err
			}
		}
		return nil
	}
	return g.Restart(ctx)
}
