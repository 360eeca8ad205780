// Package monstache converts a Monstache TOML file into a Driftless config.
//
// Nothing is dropped silently: each setting that is on is converted or named in a Note. No secret is copied, into the
// config, a note or an error. The config refers to variables instead, and loads once they are set.
package monstache

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/config/textfile"
)

const (
	maxFileBytes = 4 << 20
	maxSettings  = 10_000
	header       = "# Converted from a Monstache config. Run `driftless check` before the first start.\n"
)

// settings holds the Monstache settings that are converted, or whose values a note needs.
type settings struct {
	MongoURL    string   `toml:"mongo-url"`
	URLs        []string `toml:"elasticsearch-urls"`
	User        string   `toml:"elasticsearch-user"`
	Password    string   `toml:"elasticsearch-password"`
	APIKey      string   `toml:"elasticsearch-api-key"`
	PEMFile     string   `toml:"elasticsearch-pem-file"`
	ValidatePEM bool     `toml:"elasticsearch-validate-pem-file"`
	PKI         struct {
		CertFile string `toml:"cert-file"`
		KeyFile  string `toml:"key-file"`
	} `toml:"elasticsearch-pki-auth"`
	AWS struct{ Region string } `toml:"aws-connect"`

	DirectReads       []string `toml:"direct-read-namespaces"`
	DirectReadInclude string   `toml:"direct-read-dynamic-include-regex"`
	DirectReadExclude string   `toml:"direct-read-dynamic-exclude-regex"`
	Streams           []string `toml:"change-stream-namespaces"`
	NoStreams         bool     `toml:"disable-change-events"`
	Include           string   `toml:"namespace-regex"`
	Exclude           string   `toml:"namespace-exclude-regex"`
	DropDatabases     bool     `toml:"dropped-databases"`
	DropCollections   bool     `toml:"dropped-collections"`

	OwnDatabase string `toml:"config-database-name"`

	HTTP        bool   `toml:"enable-http-server"`
	HTTPAddress string `toml:"http-server-addr"`
	Verbose     bool

	Mapping                  []struct{ Namespace, Index, Pipeline string }
	Script, Filter, Pipeline []struct{ Namespace string }
	Relate                   []relation
}

// output is the part of a Driftless config that an import can fill.
type output struct {
	Source struct{ URI string }
	HTTP   struct{ Listen string } `yaml:",omitempty"`
	Log    struct{ Level string }  `yaml:",omitempty"`
	Sinks  struct{ Elasticsearch search }

	Mappings []*entry
}

type converter struct {
	in    settings
	out   output
	notes []draftNote
	// views has the collection behind each view.
	views map[string]string
	// unclear holds the wildcards that a regular expression narrows in a way that no wildcard can say.
	unclear []unclear
}

// Import converts the text of a Monstache config.
func Import(source []byte) (converted []byte, notes []Note, err error) {
	if len(source) > maxFileBytes {
		return nil, nil, errors.New("the file is over the limit of 4 MB")
	}
	text, bad := textfile.Decode(source)
	if bad != nil {
		return nil, nil, bad
	}
	templated := templateVariable.MatchString(text)
	text = templateVariable.ReplaceAllString(text, reference("${1}${2}"))

	c := converter{in: settings{ValidatePEM: true, DropDatabases: true, DropCollections: true}}
	meta, err := toml.Decode(text, &c.in)
	if err != nil {
		return nil, nil, explain(text, err)
	}
	if max(len(meta.Keys()), len(c.in.DirectReads), len(c.in.Streams)) > maxSettings {
		return nil, nil, errors.New("the file is over the limit of 10,000 settings or namespaces")
	}
	if !isMonstache(meta) {
		return nil, nil, errors.New("the file holds no Monstache setting, such as mongo-url or elasticsearch-urls")
	}
	c.connections()
	if err := c.mappings(); err != nil {
		return nil, nil, err
	}
	c.listCode()
	c.listJoins()
	var values map[string]any
	_, _ = toml.Decode(text, &values) // It was decoded above.
	c.listRest(meta, values)

	draft := bytes.NewBufferString(header)
	encoder := yaml.NewEncoder(draft)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(c.out), encoder.Close()); err != nil {
		return nil, nil, fmt.Errorf("writing YAML: %w", err)
	}
	escaped := strings.ReplaceAll(draft.String(), "${", "$${")
	// What a template's variables will hold is not known here.
	if !templated {
		if err := vet(marked.ReplaceAllString(escaped, "secret")); err != nil {
			return nil, nil, err
		}
	}
	return []byte(withReferences(escaped)), c.finishNotes(), nil
}

func vet(draft string) error {
	_, err := config.Parse("", []byte(draft), config.SearchType)
	bad, ok := errors.AsType[*config.Error](err)
	if !ok {
		return err
	}
	var lines []string
	for _, problem := range bad.Problems() {
		lines = append(lines, problem.Key+": "+problem.Message)
	}
	return errors.New("the settings do not make a valid config:\n  " + strings.Join(lines, "\n  "))
}

var typeMismatch = regexp.MustCompile(`line (\d+) \(last key "([\w.-]+)"\): (incompatible types: .*|type mismatch.*)`)

// explain leaves out the parser's words for a syntax error, which quote the value.
func explain(text string, err error) error {
	if match := typeMismatch.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("line %s: %s has the wrong type: text goes in quotes, a list in [ ], and true or false bare",
			match[1], match[2])
	}
	syntax, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return errors.New("the file is not a Monstache config in TOML")
	}
	cause := "each setting is key = value, with text in straight quotes, and true or false in lower case"
	lines := strings.Split(text, "\n")
	switch line := lines[min(max(syntax.Position.Line, 1), len(lines))-1]; {
	case strings.HasPrefix(line, "```"):
		cause = "this is a Markdown fence: remove the lines that start with ```"
	case strings.Contains(line, "\u00a0"):
		cause = "the line has a no-break space: use plain spaces"
	case strings.Contains(line, "{{"), strings.Contains(line, "\uE000"):
		cause = "of a template, only a variable inside quotes can be converted: fill in the rest first"
	case strings.Contains(syntax.Message, "already been"):
		cause = "the key is set twice"
	case strings.Contains(syntax.Message, "escape"), strings.Contains(syntax.Message, "hexadecimal"):
		cause = "a backslash in double quotes starts an escape: use single quotes"
	}
	return fmt.Errorf("line %d: not valid TOML: %s", syntax.Position.Line, cause)
}
