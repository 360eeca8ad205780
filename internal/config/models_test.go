package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestReadModelsAreReadOrRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	const head = `source: {uri: "mongodb://localhost"}
sinks: {redis: {url: "redis://localhost"}}
embedders: {small: {url: "http://localhost:1/v1/embeddings/", model: m, api_key: "Bearer sk-0123456789"}}
mappings:
  - collection: a.b
    `
	for mapping, want := range map[string]string{
		`redis: {key: top, type: zset, score: "{{n}}"}`:                           "",
		`redis: {key: top, type: zset}`:                                           "score is missing",
		`redis: {key: top, type: zset, score: "{{a}}{{b}}"}`:                      "redis.score: must be one field",
		`redis: {key: top, type: set, member: x}`:                                 "reads no field",
		`redis: {key: top, type: set, ttl: 1h}`:                                   "is only for the type string or hash or json",
		`redis: {key: top, type: set, mode: invalidate}`:                          "remove the type",
		`redis: {key: "{{a | each}}{{b | each}}", type: set}`:                     "only one field can have each",
		`redis: {key: "{{a | each}}"}`:                                            "only for the key of a Redis set",
		`redis: {key: "{{a | lower | each}}", type: set}`:                         "straight after a field",
		`redis: {key: "{{_id}}", type: hash, value: x}`:                           "is only for the type string",
		`redis: {key: "{{_id}}", value: "{{a"}`:                                   "redis.value",
		`redis: {key: "{{_id}}", ttl: 1h, expire_at: "{{a}}"}`:                    "not both",
		`redis: {key: "{{_id}}", expire_at: ends}`:                                "such as {{ends}}",
		`embed: {using: small, from: a, to: v}`:                                   "",
		`embed: {using: big, from: a, to: v}`:                                     "no embedder \"big\"",
		`embed: {using: small, to: v}`:                                            "from is missing",
		`embed: {using: small, from: a, to: v.w}`:                                 "without dots",
		`embed: {using: small, from: a, to: v, chunk: {size: 10, overlap: 6}}`:    "half its size",
		`embed: [{using: small, from: a, to: v}, {using: small, from: b, to: v}]`: "two entries write to",
		`embed: {using: small, from: a, to: v, chunk: 1000}`:                      "must be a map",
	} {
		if strings.HasPrefix(mapping, "embed") {
			mapping += "\n    redis: {key: \"{{_id}}\"}"
		}
		cfg, err := Parse("c.yaml", []byte(head+mapping), builtIn...)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", mapping, err, want)
		}
		if err == nil && (cfg.Embedders[0].URL != "http://localhost:1/v1" || cfg.Redact(cfg.Embedders[0].APIKey) != mask) {
			t.Errorf("got %+v", cfg.Embedders[0])
		}
	}
}
