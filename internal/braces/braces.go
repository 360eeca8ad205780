// Package braces reads the syntax of a template: literal text, and {{...}} with words between bars. What the words mean
// is for package mapping to say.
package braces

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Piece is literal text, or else one {{...}}.
type Piece struct {
	Literal string
	// Groups holds the words between the bars: first a field or a variable, and then each function with its argument.
	Groups [][]Word
}

// Word is without its quotes.
type Word struct {
	Text   string
	Quoted bool
}

// Name returns the field or the variable of a {{...}}.
func (p Piece) Name() string {
	if len(p.Groups) == 0 || len(p.Groups[0]) == 0 {
		return ""
	}
	return p.Groups[0][0].Text
}

// Calls reports whether a {{...}} applies the function.
func (p Piece) Calls(function string) bool {
	return len(p.Groups) > 0 && slices.ContainsFunc(p.Groups[1:], func(call []Word) bool {
		return len(call) > 0 && call[0].Text == function
	})
}

// Split cuts a template into its pieces.
func Split(template string) (pieces []Piece, err error) {
	for {
		literal, inside, found := cutLiteral(template)
		if literal != "" {
			pieces = append(pieces, Piece{Literal: literal})
		}
		if !found {
			return pieces, nil
		}
		var action Piece
		if action.Groups, template, err = splitAction(inside); err != nil {
			return nil, err
		}
		pieces = append(pieces, action)
	}
}

// Replace puts other text in the place of each {{...}}. It leaves a template that cannot be split as it is.
func Replace(template string, with func(Piece) string) string {
	pieces, err := Split(template)
	if err != nil {
		return template
	}
	var text strings.Builder
	for _, p := range pieces {
		if text.WriteString(p.Literal); p.Groups != nil {
			text.WriteString(with(p))
		}
	}
	return text.String()
}

// Normalize spells a template without the spaces that mean nothing.
func Normalize(template string) string {
	return Replace(template, func(p Piece) string {
		groups := make([]string, len(p.Groups))
		for i, words := range p.Groups {
			for _, w := range words {
				if w.Quoted {
					w.Text = strconv.Quote(w.Text)
				}
				groups[i] += w.Text
			}
		}
		return "{{" + strings.Join(groups, "|") + "}}"
	})
}

// Static reports whether a template has no {{...}}.
func Static(template string) bool { return !strings.Contains(template, "{{") }

// Prefix returns the literal text of a template before its first {{...}}.
func Prefix(template string) string {
	literal, _, _ := cutLiteral(template)
	return literal
}

// cutLiteral cuts at the first {{. In a longer run of braces that is the last two, so {{{_id}}} is {, the id and }.
func cutLiteral(text string) (literal, inside string, found bool) {
	i := strings.Index(text, "{{")
	if i < 0 {
		return text, "", false
	}
	for strings.HasPrefix(text[i+2:], "{") {
		i++
	}
	return text[:i], text[i+2:], true
}

// splitAction reads up to the closing }}, and returns the words between the bars.
func splitAction(text string) (groups [][]Word, rest string, err error) {
	var group []Word
	for {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
		switch {
		case strings.HasPrefix(text, "}}"):
			return append(groups, group), text[2:], nil
		case text == "" || text[0] == '{' || text[0] == '}':
			return nil, "", errors.New("a {{ is not closed: end it with }}")
		case text[0] == '|':
			groups, group, text = append(groups, group), nil, text[1:]
		case text[0] == '"':
			quoted, err := strconv.QuotedPrefix(text)
			unquoted, _ := strconv.Unquote(quoted)
			if err != nil || !utf8.ValidString(unquoted) {
				return nil, "", errors.New(`a quoted text is not closed, or has a bad escape: ` +
					`write \" for " and \\ for \`)
			}
			group, text = append(group, Word{Text: unquoted, Quoted: true}), text[len(quoted):]
		default:
			end := strings.IndexFunc(text, func(r rune) bool {
				return unicode.IsSpace(r) || strings.ContainsRune(`{}|"`, r)
			})
			if end < 0 {
				end = len(text)
			}
			group, text = append(group, Word{Text: text[:end]}), text[end:]
		}
	}
}
