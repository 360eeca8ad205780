package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/driftless-sync/driftless/internal/config/textfile"
)

const (
	quoteTemplate = `a template must be quoted, as in "{{_id}}": YAML takes a bare { for the start of a map`
	oddSpace      = "this line has a no-break or invisible space: use plain spaces"
	loneKey       = "a key without a value: put a space after each colon, and quote a value that holds a comma"
	tooDeep       = "values are nested more than 100 deep"
	// maxSearchedBytes bounds the work of looking for the line of a syntax error.
	maxSearchedBytes = 256 << 10
)

// document returns the file's one document, or reports why there is none.
func (d *decoder) document(data []byte) *yaml.Node {
	if len(data) > maxFileBytes {
		d.report(0, "", "the file is over the limit of 4 MB")
		return nil
	}
	text, bad := textfile.Decode(data)
	if bad != nil {
		d.report(bad.Line, "", textfile.Reason)
		return nil
	}
	// The YAML parser refuses some of JSON's escapes.
	if json.Valid([]byte(text)) {
		reader := jsonReader{tokens: json.NewDecoder(strings.NewReader(text)), text: []byte(text), line: 1}
		reader.tokens.UseNumber()
		root, err := reader.value()
		if err != nil {
			d.report(0, "", "the file is not valid JSON")
		}
		return root
	}
	documents, err := parseYAML(text)
	comment := slashComment.FindStringIndex(text)
	switch {
	case comment != nil && (err != nil || len(documents) > 0 && comment[0] == 0):
		d.report(1+strings.Count(text[:comment[0]], "\n"), "", "a comment starts with #, not with // or /*")
	case err != nil:
		line, message := explain(text, err)
		d.report(line, "", message)
	case len(documents) == 0:
		d.report(0, "", "the file is empty: it needs source, sinks and mappings; `driftless init` writes them")
	case len(documents) > 1:
		d.report(documents[1].Line, "",
			"a second YAML document starts here, but a config is one document: remove the ---")
	default:
		return documents[0].Content[0]
	}
	return nil
}

// parseYAML returns the first two documents that are not empty.
func parseYAML(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	parser := yaml.NewDecoder(strings.NewReader(text))
	for len(documents) < 2 {
		document := new(yaml.Node)
		if err := parser.Decode(document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null" {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

var (
	parserPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	quotedText   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|(?:^|\s)#.*`)
	slashComment = regexp.MustCompile(`(?m)^[ \t]*/[/*]`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t`)
	oddColon     = regexp.MustCompile(`^[ -]*\w+:[\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]`)
	tomlLine     = regexp.MustCompile(`(?m)^[\w-]+ *= *\S`)
	specialStart = regexp.MustCompile("[:-] +[@`%*&!|>]\\S")
)

// explain turns a syntax error into a line and a cause. It quotes nothing from the file.
func explain(text string, err error) (int, string) {
	lines := strings.SplitAfter(text, "\n")
	number := failingLine(text, lines, err)
	reason := parserPrefix.ReplaceAllString(err.Error(), "")
	line := ""
	if number > 0 {
		line = lines[number-1]
	}
	bare := quotedText.ReplaceAllString(line, "")
	// A key whose colon lacks a plain space only fails at the next key.
	for i, earlier := range lines[:number] {
		if oddColon.MatchString(earlier) {
			return i + 1, oddSpace
		}
	}
	switch {
	case strings.HasPrefix(line, "```"):
		return number, "this is a Markdown fence: remove the lines that start with ```"
	case strings.Contains(reason, "exceeded max depth"):
		return number, tooDeep
	case strings.Contains(reason, "unknown anchor"):
		return number, "a value that starts with * is an alias, and no anchor above has this name: quote the value"
	case tabIndent.MatchString(line):
		return number, "this line is indented with a tab, which YAML forbids: use spaces"
	case strings.IndexFunc(bare, isOddSpace) >= 0:
		return number, oddSpace
	case strings.Contains(bare, "{{"):
		return number, quoteTemplate
	case strings.Contains(bare, "${") && strings.Contains(reason, "expected ','"):
		return number, `inside { } or [ ], a variable must be quoted, as in "${NAME}"`
	case specialStart.MatchString(bare):
		return number, "a value that starts with one of @ ` % * & ! | > must be quoted"
	case strings.Contains(reason, "escape"), strings.Contains(reason, "hexdecimal"):
		return number, "a backslash in double quotes starts an escape: double it, or use single quotes"
	case strings.Contains(reason, "end of stream"):
		return number, "a quote opens here and is never closed"
	case tomlLine.MatchString(text):
		return number, "this looks like TOML, not YAML: `driftless import monstache` converts a Monstache config"
	case strings.Contains(reason, "mapping values are not allowed"):
		return number, "not valid YAML: check the indentation and the colon on the line above, " +
			`and quote a value that holds ": "`
	case strings.Contains(reason, "expected key"), strings.Contains(reason, "expected '-'"):
		return number, "not valid YAML: check the indentation and the quotes of this line"
	}
	return number, "not valid YAML: " + reason
}

func isOddSpace(r rune) bool {
	return r > unicode.MaxASCII && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
}

// failingLine finds the first line with which the text fails as the whole does. The parser's own number is often
// that of the enclosing block.
func failingLine(text string, lines []string, failure error) int {
	if len(text) > maxSearchedBytes {
		number := 0
		if match := parserPrefix.FindStringSubmatch(failure.Error()); match != nil {
			number, _ = strconv.Atoi(match[1])
		}
		return min(number, len(lines))
	}
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, err := parseYAML(strings.Join(lines[:i+1], ""))
		return err != nil && err.Error() == failure.Error()
	})
}

// jsonReader reads valid JSON into the YAML parser's nodes.
type jsonReader struct {
	tokens *json.Decoder
	text   []byte
	// line is the line at offset.
	line, offset int
}

func (r *jsonReader) value() (*yaml.Node, error) {
	token, err := r.tokens.Token()
	if err != nil {
		return nil, err
	}
	end := int(r.tokens.InputOffset())
	r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
	r.offset = end

	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case string:
		n.Value, n.Style = token, yaml.DoubleQuotedStyle
	case json.Number:
		n.Value = token.String()
	case bool:
		n.Value = strconv.FormatBool(token)
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.tokens.More() {
			child, err := r.value()
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.tokens.Token()
	}
	return n, err
}
