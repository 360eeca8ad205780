package config

import (
	"log/slog"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

const (
	maxPartitions  = 1024
	maxParallelism = 256
	nameRule       = "must be up to 40 lower-case letters, digits, - and _, and start with a letter or digit"
)

var (
	deploymentName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,39}$`)
	databaseName   = regexp.MustCompile(`^[^/\\. "$*<>:|?\x00]{1,63}$`)
)

func (d *decoder) config(root *node) *Config {
	if root.kind != kindMap {
		d.fail(root, "the file must be a YAML map with the keys source, sinks and mappings; "+
			"`driftless init` writes one, and `driftless import monstache` converts TOML")
		return nil
	}
	s := d.section(root)
	cfg := &Config{
		File:       d.file,
		Name:       d.name(s.get("name")),
		Source:     d.source(s.require("source", "add source: {uri: mongodb://localhost:27017}")),
		Partitions: d.integer(s.get("partitions"), 1, 1, maxPartitions),
		Snapshot:   d.snapshot(s.get("snapshot")),
		State:      d.state(s.get("state")),
		HTTP:       d.http(s.get("http")),
		Log:        d.log(s.get("log")),
		Verify:     d.verify(s.get("verify")),
		Sinks:      d.sinks(s.require("sinks", "add elasticsearch, redis or both under it, each with a url")),
		Embedders:  d.embedders(s.get("embedders")),
	}
	hasEvents := len(items(root.child("events"))) > 0
	if !hasEvents {
		s.require("mappings", "list the collections to sync under it")
	}
	d.mappings(s.get("mappings"), cfg, hasEvents)
	d.events(s.get("events"), cfg)
	return cfg
}

func (d *decoder) name(n *node) string {
	name := d.word(n)
	if name == "" {
		return "default"
	}
	if !deploymentName.MatchString(name) {
		d.fail(n, nameRule)
	}
	return name
}

func (d *decoder) source(n *node) Source {
	s := d.section(n)
	uri := s.requireText("uri", "give a connection string such as mongodb://localhost:27017")
	return Source{
		URI:          d.mongoURI(s.get("uri"), uri),
		EnableImages: d.boolean(s.get("enable_images")),
		TLS:          d.tls(s.get("tls")),
	}
}

func (d *decoder) snapshot(n *node) Snapshot {
	s := d.section(n)
	settings := Snapshot{
		Parallelism: d.integer(s.get("parallelism"), 4, 1, maxParallelism),
		Rate:        d.integer(s.get("rate"), 0, 0, math.MaxInt32),
	}
	// The driver knows each of the choices.
	mode, _ := readpref.ModeFromString(d.choice(s.get("read_preference"),
		"primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"))
	settings.ReadPreference, _ = readpref.New(mode)
	return settings
}

func (d *decoder) state(n *node) State {
	s := d.section(n)
	before := d.failures
	state := State{
		URI:      d.mongoURI(s.get("uri"), d.text(s.get("uri"))),
		Database: d.word(s.get("database")),
		Lease:    d.duration(s.get("lease"), 10*time.Second, time.Second),
		TLS:      d.tls(s.get("tls")),
	}
	switch name := state.Database; {
	case name == "":
		state.Database = "driftless"
	case !databaseName.MatchString(name):
		d.fail(s.get("database"), `must be up to 63 characters, without spaces or any of /\."$*<>:|?`)
	case IsServerDatabase(name):
		d.fail(s.get("database"), "must not be one of MongoDB's own databases")
	}
	if state.TLS != nil && state.URI == "" && d.failures == before {
		d.fail(s.get("tls"), "needs state.uri: without it the state uses the source's connection")
	}
	return state
}

// IsServerDatabase reports whether a database is one of MongoDB's own, which can be neither a source nor the state.
func IsServerDatabase(name string) bool {
	return name == "admin" || name == "config" || name == "local"
}

func (d *decoder) http(n *node) HTTP {
	s := d.section(n)
	return HTTP{Listen: d.listen(s.get("listen")), MaxLag: d.duration(s.get("max_lag"), time.Minute, time.Millisecond)}
}

func (d *decoder) listen(n *node) string {
	address := strings.TrimSuffix(strings.TrimPrefix(d.word(n), "http://"), "/")
	if address == "" {
		return ""
	}
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	_, port, splitErr := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || splitErr != nil {
		d.fail(n, "must be host:port, such as 127.0.0.1:9480, or :9480 for every interface")
	}
	return address
}

func (d *decoder) log(n *node) Log {
	s := d.section(n)
	var level slog.Level
	_ = level.UnmarshalText([]byte(d.choice(s.get("level"), "info", "debug", "warn", "error"))) // slog knows each
	return Log{Level: level, Format: d.choice(s.get("format"), "text", "json")}
}

func (d *decoder) verify(n *node) Verify {
	s := d.section(n)
	return Verify{
		Every:  d.duration(s.get("every"), 0, time.Second),
		Rate:   d.integer(s.get("rate"), 1000, 0, math.MaxInt32),
		Repair: d.boolean(s.get("repair")),
	}
}
