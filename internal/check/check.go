// Package check tests a config against its servers before anything runs. It only reads.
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
	"github.com/driftless-sync/driftless/snapshot"
)

// Level is how much a finding matters.
type Level string

// An Error stops a mapping from syncing, a Warning needs a decision, and a Note only informs.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Warning Level = "warning"
	Error   Level = "error"
)

// The topics of findings. Scripts match on them.
const (
	topicConfig      = "config"
	topicMongo       = "mongodb"
	topicRights      = "rights"
	topicOplog       = "oplog"
	topicImages      = "images"
	topicCollections = "collections"
	topicIndexes     = "indexes"
	topicSnapshots   = "snapshots"
	topicHolds       = "holds"
	topicSearch      = "elasticsearch"
	topicNames       = "names"
	topicTemplates   = "templates"
	topicTypes       = "types"
	topicRedis       = "redis"
	topicEviction    = "eviction"
)

const (
	// reachTimeout bounds the first request to a server, and stepTimeout any later group of requests.
	reachTimeout = 30 * time.Second
	stepTimeout  = 2 * time.Minute
)

// Finding is one outcome. Its texts may quote a server, so pass them through Redact before showing them.
type Finding struct {
	Level   Level  `json:"level"`
	Topic   string `json:"topic"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Report holds the findings in the order in which they were made, each once.
type Report struct {
	Errors   int       `json:"errors"`
	Warnings int       `json:"warnings"`
	Findings []Finding `json:"findings"`
}

func (r *Report) add(level Level, topic, message, fix string) {
	finding := Finding{Level: level, Topic: topic, Message: message, Fix: fix}
	if slices.Contains(r.Findings, finding) {
		return
	}
	r.Findings = append(r.Findings, finding)
	switch level {
	case Error:
		r.Errors++
	case Warning:
		r.Warnings++
	}
}

// Redact passes every text through redact.
func (r *Report) Redact(redact func(string) string) {
	for i, f := range r.Findings {
		r.Findings[i].Message, r.Findings[i].Fix = redact(f.Message), redact(f.Fix)
	}
}

// Rejected reports the problems of a config that does not load.
func Rejected(bad *config.Error) *Report {
	r := &Report{}
	for _, problem := range bad.Problems() {
		r.add(Error, topicConfig, problem.Error(), "edit "+problem.File)
	}
	return r
}

// Offline checks what needs no server. It fails with a *config.Error if a TLS file cannot be used.
func Offline(cfg *config.Config) (*Report, error) {
	files := []*config.TLS{cfg.Source.TLS, cfg.State.TLS}
	if sink := cfg.Sinks.Elasticsearch; sink != nil {
		files = append(files, sink.TLS)
	}
	if sink := cfg.Sinks.Redis; sink != nil {
		files = append(files, sink.TLS)
	}
	for _, tls := range files {
		if _, err := tls.Load(); err != nil {
			return nil, err
		}
	}
	r := &Report{}
	r.add(OK, topicConfig, fmt.Sprintf("%s is valid, and maps %s", cfg.File, some(cfg.MappingNames())), "")
	return r, nil
}

// target is one mapping in one sink.
type target struct {
	*mapping.Mapping
	name, sink string
	// runs is set once it is known that the source would not hold the target.
	runs bool
	// collections and samples stay empty if the source cannot be read.
	collections []snapshot.Collection
	samples     []sample
}

type checker struct {
	*Report
	*wiring.Deployment
	targets []*target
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

// step runs some requests under a time limit. A failure that it has no better words for is an error of its own.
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

// some lists the first few names.
func some(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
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
