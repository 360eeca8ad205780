package config

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

const schemaFile = "../../config.schema.json"

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// knownKeys returns the path of every key that the code reads, and fails if the full sample leaves a section out.
func knownKeys(t *testing.T) []string {
	t.Helper()
	d := newDecoder("full.yaml", env{}.lookup, builtIn)
	if _, err := d.parse([]byte(read(t, "testdata/full.yaml"))); err != nil {
		t.Fatal(err)
	}
	var keys []string
	for _, s := range d.sections {
		if s.node == nil {
			t.Fatalf("testdata/full.yaml lacks the section with the keys %v", s.known)
		}
		for _, key := range s.known {
			keys = append(keys, join(regexp.MustCompile(`\[\d+\]|\.small`).ReplaceAllString(s.node.path, ""), key))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

type schemaNode struct {
	Ref                     string `json:"$ref"`
	Properties, Definitions map[string]schemaNode
	AnyOf                   []schemaNode
	AdditionalProperties    json.RawMessage
}

func (n schemaNode) keys(root schemaNode, path string) []string {
	if n.Ref != "" {
		return root.Definitions[strings.TrimPrefix(n.Ref, "#/definitions/")].keys(root, path)
	}
	var keys []string
	if path == "embedders" && json.Unmarshal(n.AdditionalProperties, &n) == nil {
		return n.keys(root, path)
	}
	for _, choice := range n.AnyOf {
		keys = append(keys, choice.keys(root, path)...)
	}
	for key, child := range n.Properties {
		keys = append(append(keys, join(path, key)), child.keys(root, join(path, key))...)
	}
	return keys
}

func TestSchemaHasExactlyTheKeysOfTheCode(t *testing.T) {
	t.Parallel()
	var root schemaNode
	if err := json.Unmarshal([]byte(read(t, schemaFile)), &root); err != nil {
		t.Fatal(err)
	}
	equal(t, knownKeys(t), slices.Sorted(slices.Values(root.keys(root, ""))))
}

func TestReferenceNamesEveryKey(t *testing.T) {
	t.Parallel()
	reference, keys := read(t, "../../docs/config.md"), knownKeys(t)
	heading := regexp.MustCompile(`^(.*\.tls|sinks\.\w+|embedders|mappings\.embed(\.chunk)?|mappings|events)\.`)
	for _, key := range keys {
		isSection := slices.ContainsFunc(keys, func(other string) bool { return strings.HasPrefix(other, key+".") })
		if short := heading.ReplaceAllString(key, ""); !isSection && !strings.Contains(reference, "`"+short+"`") {
			t.Errorf("docs/config.md does not name %s", key)
		}
	}
}

func TestShippedConfigsLoadAndFitTheSchema(t *testing.T) {
	t.Parallel()
	validate := schemaValidator(t)
	samples := []string{read(t, "../../config.example.yaml"), read(t, "testdata/full.yaml")}
	for page, want := range map[string]int{"config.md": 1, "changing.md": 1, "events.md": 2, "recipes.md": 8} {
		blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/"+page), -1)
		if len(blocks) < want {
			t.Errorf("%s has %d configs, want %d", page, len(blocks), want)
		}
		for _, block := range blocks {
			samples = append(samples, block[1])
		}
	}
	for _, sample := range samples {
		load(t, sample, nil)
		if err := validate(sample); err != nil {
			t.Errorf("%v\n%s", err, sample)
		}
	}
}

func TestSchemaAndCodeAgreeOnValues(t *testing.T) {
	t.Parallel()
	validate := schemaValidator(t)
	for setting, valid := range map[string]bool{
		"partitions: 1024": true, "partitions: 1025": false, "partitions: 0": false, "partitions: ${N:-2}": true,
		"snapshot: {parallelism: 256}": true, "snapshot: {parallelism: 257}": false,
		"snapshot: {read_preference: nearest}": true, "snapshot: {read_preference: any}": false,
		"verify: {every: 3600, repair: yes}": true, "verify: {every: daily}": false, "verify: {repair: maybe}": false,
		"log: {format: xml}": false, "http:": true, "x-anything: 1": true, "anything: 1": false,
		"    on_drop: keep": true, "    on_drop: drop": false, "    redis: {}": false,
		"    max_shrink: 2.5%": true, "    max_shrink: 100%": true, "    max_shrink: 101%": false, "    max_shrink: 0.5": false,
		"    publish: manual": true, "    publish: later": false, "    keep_previous: 1h": true, "    keep_previous: yes": false,
	} {
		text := head + one + setting
		_, err := newDecoder("f", env{}.lookup, builtIn).parse([]byte(text))
		if schemaErr := validate(text); (err == nil) != valid || (schemaErr == nil) != valid {
			t.Errorf("%s: the code says %v, the schema says %v", setting, err, schemaErr)
		}
	}
}

func schemaValidator(t *testing.T) func(string) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
}
