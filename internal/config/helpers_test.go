package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// head takes lines 1 to 4, so that the first mapping is on line 5.
const head = `source: {uri: "mongodb://db"}
sinks: {elasticsearch: {url: "http://es:9200"}, redis: {url: "redis://cache"}}
name: shop
mappings:
`

// one is a mapping on lines 5 and 6.
const one = "  - collection: shop.products\n    elasticsearch: {index: products}\n"

type env map[string]string

func (e env) lookup(name string) (string, bool) {
	value, ok := e[name]
	return value, ok
}

func load(t *testing.T, text string, variables env) *Config {
	t.Helper()
	cfg, err := newDecoder("driftless.yaml", variables.lookup, builtIn).parse([]byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return cfg
}

func refusal(t *testing.T, text string, variables env) *Error {
	t.Helper()
	_, err := newDecoder("driftless.yaml", variables.lookup, builtIn).parse([]byte(text))
	bad, ok := errors.AsType[*Error](err)
	if !ok {
		t.Fatalf("got %v, want an *Error for:\n%.500s", err, text)
	}
	return bad
}

// withSinks is a config with the given sinks on line 2, and a mapping to the first of them.
func withSinks(sinks string) string {
	target := "elasticsearch: {index: a}"
	if strings.HasPrefix(sinks, "redis") {
		target = `redis: {key: "a:{{_id}}"}`
	}
	return fmt.Sprintf("source: {uri: db}\nsinks: {%s}\nmappings: {collection: a.b, %s}\n", sinks, target)
}

func withURI(uri string) string {
	return strings.Replace(head, `"mongodb://db"`, fmt.Sprintf("%q", uri), 1) + one
}

func canonical(t *testing.T, document bson.Raw) string {
	t.Helper()
	text, err := bson.MarshalExtJSON(document, true, false)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var builtIn = []*SinkType{SearchType, RedisType, KafkaType}

// settingsOf returns those of the first sink of a type.
func settingsOf[T any](cfg *Config) (settings T) {
	for _, sink := range cfg.Sinks {
		if settings, ok := sink.Settings.(T); ok {
			return settings
		}
	}
	return settings
}
