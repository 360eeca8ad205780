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

	"github.com/driftless-sync/driftless/events"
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
	for _, sink := range cfg.Sinks {
		search, ok := sink.Settings.(*config.SearchSink)
		if !ok {
			continue
		}
		for _, address := range search.URLs {
			if sink.TLS != nil && address.Scheme == "http" {
				r.add(Warning, topicSearch, fmt.Sprintf("tls has no effect on %s, so nothing sent there is encrypted", address),
					"start sinks."+sink.Name+".url with https://, or remove tls")
			}
		}
		r.rollover(cfg.Definitions(sink.Name))
	}
	return r, nil
}

// Checker tests one deployment.
type Checker struct {
	*Report
	*wiring.Deployment
	// Sink is the one that is being tested, if any.
	Sink    wiring.Sink
	targets []*target
	entries []*entry
	// user is the source's, and is known once sourceRights has passed.
	user account
	// oplogRolled is set if the oplog is known to have lost its first entries.
	oplogRolled bool
	// vectorLengths has an entry for each model that has answered.
	vectorLengths map[mapping.Model]int
	// isOpenSearch is about the sink that is being tested.
	isOpenSearch bool
}

// Servers adds what the deployment's servers show. checkSink is drivers.List.Check.
func (r *Report) Servers(ctx context.Context, d *wiring.Deployment, checkSink func(context.Context, *Checker)) error {
	c := &Checker{Report: r, Deployment: d}
	for _, sink := range d.Sinks {
		for _, definition := range d.Config.Definitions(sink.Name) {
			m, err := mapping.Compile(definition)
			if err != nil {
				return err
			}
			c.targets = append(c.targets, &target{Mapping: m, name: definition.Name, sink: sink.Name, kind: "mapping"})
		}
	}
	for _, e := range d.Config.Entries {
		compiled, err := events.Compile(e.Definition)
		if err != nil {
			return err
		}
		t := &target{Mapping: compiled.Source, name: e.Name, sink: e.Sink, kind: "entry"}
		c.entries = append(c.entries, &entry{t, compiled, map[string]int{}})
	}
	c.mongo(ctx)
	c.embedders(ctx)
	for _, c.Sink = range d.Sinks {
		checkSink(ctx, c)
	}
	return ctx.Err()
}

// Add records a finding. One about a sink with a name of its own begins with that.
func (c *Checker) Add(level Level, topic, message, fix string) {
	if c.Sink.Name != c.Sink.Type {
		message = c.Sink.Name + ": " + message
	}
	c.add(level, topic, message, fix)
}

// key is that of the sink's section in the config.
func (c *Checker) key() string { return "sinks." + c.Sink.Name }

// step runs some requests under a time limit. An error that they return becomes a finding with a general fix.
func (c *Checker) step(ctx context.Context, topic, what string, run func(context.Context) error) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := run(ctx)
	if err != nil {
		c.Add(Error, topic, fmt.Sprintf("cannot %s: %v", what, err),
			"see to the server, or to the rights in docs/privileges.md, then run `driftless check` again")
	}
	return err == nil
}

func (c *Checker) targetsIn(sink string) []*target {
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
