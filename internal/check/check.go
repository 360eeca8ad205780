// Package check tests a config against its servers before anything runs. It changes nothing.
//
// A server that cannot be reached is one finding, and the others are still checked. What the credentials do not allow
// us to look at is a note, never a silent pass. Every warning and error has a fix.
package check

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/mapping"
)

const (
	// reachTimeout bounds the first request to a server, and stepTimeout any later group of requests.
	reachTimeout = 30 * time.Second
	stepTimeout  = 2 * time.Minute
)

// Offline checks what needs no server. It fails with a *config.Error if a TLS file cannot be used.
func Offline(cfg *config.Config) (*Report, error) {
	if _, err := cfg.LoadCertificates(); err != nil {
		return nil, err
	}
	r := &Report{}
	r.add(OK, topicConfig, fmt.Sprintf("%s is valid, and maps %s", cfg.File, firstFew(cfg.MappingNames())), "")
	if sink := cfg.Sinks.Elasticsearch; sink != nil && sink.TLS != nil {
		for _, address := range sink.URLs {
			if address.Scheme == "http" {
				r.add(Warning, topicSearch, fmt.Sprintf("tls has no effect on %s, so nothing sent there is encrypted", address),
					"start sinks.elasticsearch.url with https://, or remove tls")
			}
		}
	}
	r.rollover(cfg)
	return r, nil
}

type checker struct {
	*Report
	*wiring.Deployment
	targets []*target
	// user is the source's, and is known once sourceRights has passed.
	user account
	// oplogRolled is set if the oplog is known to have lost its first entries.
	oplogRolled bool
}

// Servers adds what the deployment's servers show.
func (r *Report) Servers(ctx context.Context, d *wiring.Deployment) error {
	c := &checker{Report: r, Deployment: d}
	for _, sink := range []string{config.Elasticsearch, config.Redis} {
		for _, definition := range d.Config.Definitions(sink) {
			m, err := mapping.Compile(definition)
			if err != nil {
				return err
			}
			c.targets = append(c.targets, &target{Mapping: m, name: definition.Name, sink: sink})
		}
	}
	c.mongo(ctx)
	if d.Clients.Search != nil {
		c.search(ctx)
	}
	if d.Clients.Redis != nil {
		c.redis(ctx)
	}
	return ctx.Err()
}

// step runs some requests under a time limit. An error that they return becomes a finding with a general fix.
func (c *checker) step(ctx context.Context, topic, what string, run func(context.Context) error) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := run(ctx)
	if err != nil {
		c.add(Error, topic, fmt.Sprintf("cannot %s: %v", what, err),
			"see to the server, or to the rights in docs/privileges.md, then run `driftless check` again")
	}
	return err == nil
}

func (c *checker) targetsIn(sink string) []*target {
	return slices.DeleteFunc(slices.Clone(c.targets), func(t *target) bool { return t.sink != sink })
}

// atLeast compares the leading numbers of a version such as 8.0.23-rc1.
func atLeast(version string, want ...int) bool {
	var have []int
	for part := range strings.FieldsFuncSeq(version, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(part) // Only digits are left.
		have = append(have, n)
	}
	return slices.Compare(have, want) >= 0
}
