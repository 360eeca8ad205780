package monstache

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"
)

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
