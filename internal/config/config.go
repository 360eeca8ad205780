// Package config reads and vets a config file. It contacts no server.
//
// A Config that Load or Parse returns has its defaults filled in, and every mapping in it compiles. Any failure is an
// *Error, which lists all problems with their lines and never quotes a secret.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/mapping"
)

// The names of the types of sinks.
const (
	Elasticsearch = "elasticsearch"
	Redis         = "redis"
	Kafka         = "kafka"
)

const (
	maxFileBytes = 4 << 20
	// maxDepth is MongoDB's own limit on nesting.
	maxDepth = 100
	// maxValues and maxTextBytes bound the config after aliases and variables are expanded.
	maxValues    = 500_000
	maxTextBytes = 16 << 20
)

// Config is one vetted config file.
type Config struct {
	// File is the name that the config was loaded under.
	File       string
	Name       string
	Source     Source
	Partitions int
	Snapshot   Snapshot
	State      State
	HTTP       HTTP
	Log        Log
	Verify     Verify
	// Sinks and Embedders are in the order of their names.
	Sinks     []Sink
	Embedders []Embedder
	Entries   []Entry

	mappingNames []string
	definitions  map[string][]mapping.Definition
	secrets      secrets
}

// Source is the MongoDB deployment that is read.
type Source struct {
	URI          string
	EnableImages bool
	TLS          *TLS
}

// Snapshot tunes the copy, per sink and partition.
type Snapshot struct {
	Parallelism int
	// Rate is in documents per second; 0 is unlimited.
	Rate           int
	ReadPreference *readpref.ReadPref
}

// State says where leases, checkpoints and dead letters are kept.
type State struct {
	// URI is empty when the state lives on the source.
	URI      string
	Database string
	Lease    time.Duration
	TLS      *TLS
}

// HTTP configures the metrics, health and status endpoints, which are off when Listen is empty.
type HTTP struct {
	Listen string
	MaxLag time.Duration
}

// Log configures logging. Format is "text" or "json".
type Log struct {
	Level  slog.Level
	Format string
}

// Verify schedules verification in the service, which is off when Every is 0.
type Verify struct {
	Every time.Duration
	// Rate is in documents per second; 0 is unlimited.
	Rate   int
	Repair bool
}

// SearchSink says how to reach Elasticsearch or OpenSearch. It has at most one of Username, APIKey and AWS.
type SearchSink struct {
	// URLs have a scheme, and neither credentials nor a trailing slash. A cloud id is resolved into them.
	URLs     []*url.URL
	Username string
	Password string
	APIKey   string
	AWS      *AWS
	TLS      *TLS
}

// AWS asks for requests to be signed with SigV4.
type AWS struct {
	Region string
}

// RedisSink says how to reach Redis.
type RedisSink struct {
	// URLs have a scheme and no credentials, and redis.ParseURL accepts them. They name the sentinels if Sentinel is
	// set. There is more than one only with Cluster or Sentinel.
	URLs     []*url.URL
	Username string
	Password string
	Cluster  bool
	// Sentinel is the name of the master.
	Sentinel         string
	SentinelUsername string
	SentinelPassword string
	TLS              *TLS
}

// Load reads the config file at path, whose sinks must be of the given types.
func Load(path string, types ...*SinkType) (*Config, error) {
	data, err := readAtMost(path, maxFileBytes+1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, NewError(Problem{
			File: path, Message: "no such file: name the config with --config, or write one with `driftless init`",
		})
	}
	if err != nil {
		return nil, NewError(Problem{File: path, Message: fmt.Sprintf("cannot read the config: %v", err)})
	}
	return Parse(path, data, types...)
}

// Parse reads a config from data. Problems are reported under name, and relative paths start at its directory.
func Parse(name string, data []byte, types ...*SinkType) (*Config, error) {
	return newDecoder(name, os.LookupEnv, types).parse(data)
}

// Definitions returns what the mappings put into the named sink, in the order of the file.
func (c *Config) Definitions(sink string) []mapping.Definition {
	return slices.Clone(c.definitions[sink])
}

// MappingNames returns the name of every mapping and then of every entry, in the order of the file.
func (c *Config) MappingNames() []string { return slices.Clone(c.mappingNames) }

// Reload reads the file again, and returns the definitions by sink. It fails if anything but the mappings has changed.
func (c *Config) Reload(types ...*SinkType) (map[string][]mapping.Definition, error) {
	next, err := Load(c.File, types...)
	if err != nil {
		return nil, err
	}
	var changed []string
	for key, was := range c.fixedSections() {
		if next.fixedSections()[key] != was {
			changed = append(changed, key)
		}
	}
	if slices.Sort(changed); len(changed) > 0 {
		return nil, fmt.Errorf("a change of %s needs a restart: only mappings are reloaded", strings.Join(changed, ", "))
	}
	return next.definitions, nil
}

// fixedSections spells the values of all but the mappings, without the lines on which they stand.
func (c *Config) fixedSections() map[string]string {
	spelt := map[string]string{}
	for key, value := range map[string]any{
		"name": c.Name, "source": c.Source, "partitions": c.Partitions, "state": c.State, "http": c.HTTP, "log": c.Log,
		"snapshot": []any{c.Snapshot, c.Snapshot.ReadPreference.String()}, "verify": c.Verify, "sinks": c.Sinks,
		"embedders": c.Embedders, "events": c.Entries,
	} {
		text, _ := json.Marshal(value) // all are plain data
		spelt[key] = string(text)
	}
	return spelt
}

// readAtMost leaves the path out of its error, since the caller's message names it.
func readAtMost(path string, limit int64) (data []byte, err error) {
	file, err := os.Open(path) //nolint:gosec // The user names the file.
	if err == nil {
		defer func() { _ = file.Close() }()
		data, err = io.ReadAll(io.LimitReader(file, limit))
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return data, err
}
