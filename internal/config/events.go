package config

import (
	"cmp"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/braces"
)

// MaxEntries bounds those under events, each of which has a change stream of its own.
const MaxEntries = 50

// Entry is one under events, for one sink.
type Entry struct {
	Sink string
	events.Definition
}

// KafkaSink says how to reach Kafka. Mechanism is empty without SASL.
type KafkaSink struct {
	Brokers                       []string
	Mechanism, Username, Password string
	Compression                   string
}

func readKafkaSink(s Section, named *Sink) {
	const advice = `list one or more, as in ["localhost:9092"]`
	sink, before := &KafkaSink{}, s.failures
	for _, a := range s.addresses(s.require("brokers", advice)) {
		if strings.Contains(a.text, "://") {
			s.fail(a.node, "takes host:port, without a scheme: turn TLS and SASL on with tls and sasl")
		} else if u := s.url(a, "kafka", "host:9092"); u != nil {
			sink.Brokers = append(sink.Brokers, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "9092")))
		}
	}
	if len(sink.Brokers) == 0 && s.failures == before {
		s.missing["brokers"] = advice
	}
	if sasl := (Section{s.decoder.section(s.get("sasl"))}); sasl.node != nil {
		sasl.Text("mechanism", "give plain, scram-sha-256 or scram-sha-512")
		sink.Mechanism = s.choice(sasl.get("mechanism"), "plain", "scram-sha-256", "scram-sha-512")
		sink.Username, sink.Password = sasl.Text("username", "SASL needs one"), sasl.Text("password", "SASL needs one")
		s.secrets.add(sink.Password)
	}
	sink.Compression = s.choice(s.get("compression"), "none", "gzip", "snappy", "lz4", "zstd")
	named.Settings, named.TLS, named.Address = sink, s.TLS(), strings.Join(sink.Brokers, ",")
}

func readKafkaEvents(s Section, d events.Definition) events.Definition {
	d.Topic, d.Key = s.word(s.get("topic")), s.Text("key", "")
	if literal := braces.Replace(d.Topic, func(braces.Piece) string { return "x" }); !topicName.MatchString(literal) {
		s.fail(s.get("topic"), "may have only up to 249 of A-Z, a-z, 0-9, '.', '_' and '-'")
	}
	return d
}

var topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{0,249}$`)

func readRedisEvents(s Section, d events.Definition) events.Definition {
	d.Topic, d.Key = s.Text("stream", ""), s.Text("key", "")
	d.MaxLen = int64(s.integer(s.get("max_len"), 0, 1, math.MaxInt32))
	return d
}

func (d *decoder) events(n *node, cfg *Config) {
	if len(items(n)) > MaxEntries {
		d.failf(n, "has %d entries, and the limit is %d: let one take several collections", len(items(n)), MaxEntries)
		return
	}
	for _, item := range items(n) {
		s := d.section(item)
		shape := d.eventShape(s)
		d.keepOffState(s.get("collection"), shape.Collections, cfg)
		if shape.Name != "" && slices.Contains(cfg.mappingNames, shape.Name) {
			d.failf(cmp.Or(s.get("name"), item), "a mapping or another entry is also named %q: give each its own name",
				shape.Name)
		}
		cfg.mappingNames = append(cfg.mappingNames, shape.Name)
		s.needsSink = "this entry has no sink: add kafka with a topic, redis with a stream, or both"
		for _, kind := range d.types {
			if kind.ReadEvents == nil || s.get(kind.Name) == nil {
				continue
			}
			s.needsSink = ""
			target := Section{d.section(s.get(kind.Name))}
			definition := kind.ReadEvents(target, shape)
			vetted := definition
			if len(vetted.Collections) == 0 { // which has been reported
				vetted.Collections = []string{"db.collection"}
			}
			_, err := events.Compile(vetted)
			d.reportProblems(err, item, target.node, map[string]string{"topic": "stream"})
			for _, sink := range d.sinksOf(target, kind.Name, cfg.Sinks) {
				cfg.Entries = append(cfg.Entries, Entry{sink, definition})
			}
		}
	}
}

func (d *decoder) eventShape(s *section) events.Definition {
	source := d.documents(s)
	shape := events.Definition{
		Name: source.Name, Collections: source.Collections, Except: source.Except,
		Include: source.Include, Exclude: source.Exclude,
		Format:   events.Format(d.choice(s.get("format"), "json", "debezium", "mongo-kafka", "outbox")),
		Snapshot: d.choice(s.get("start"), "now", "snapshot") == "snapshot",
	}
	operations := s.get("operations")
	if d.someNames(operations, "list those to publish, or remove it for all") != nil {
		for _, item := range items(operations) {
			operation := d.choice(item, "insert", "update", "replace", "delete")
			shape.Operations = append(shape.Operations, events.Operation(operation))
		}
	}
	return shape
}
