package check

import (
	"slices"

	"github.com/driftless-sync/driftless/internal/config"
)

// Level is how much a finding matters.
type Level string

// An Error keeps a mapping from being exact, a Warning needs a decision, and a Note only informs.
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
	topicFields      = "fields"
	topicIndexes     = "indexes"
	topicSnapshots   = "snapshots"
	topicHolds       = "holds"
	topicSearch      = "elasticsearch"
	topicNames       = "names"
	topicTemplates   = "templates"
	topicTypes       = "types"
	topicVectors     = "vectors"
	topicRedis       = "redis"
	topicKafka       = "kafka"
	topicEviction    = "eviction"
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
