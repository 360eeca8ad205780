package check

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/mapping"
)

// literal spells a value for mongosh or a request body, so that a name stays data in a fix.
func literal(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Only strings and lists of them are given.
	return strings.TrimSpace(text.String())
}

var plainWord = regexp.MustCompile(`^[\w.,:/+@=-]+$`)

// word spells one argument for a shell.
func word(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func inShell(ns mapping.Namespace) string {
	return "db.getSiblingDB(" + literal(ns.DB) + ").getCollection(" + literal(ns.Collection) + ")"
}

// placeholder finds the {{...}} of a template. Braces around one are literal.
var placeholder = regexp.MustCompile(`\{\{\s*([^{}|]+?)\s*(\|(?:"(?:[^"\\]|\\.)*"|[^"}])*)?\}\}`)

// patterns returns what a template can render over the target's collections, with * for what only a document tells.
func (t *target) patterns(template string) []string {
	sources := slices.Clone(t.Patterns())
	if listed := t.sources(); len(listed) > 0 {
		sources = listed
	}
	var patterns []string
	for _, ns := range sources {
		patterns = append(patterns, placeholder.ReplaceAllStringFunc(template, func(text string) string {
			match := placeholder.FindStringSubmatch(text)
			value, known := map[string]string{"$db": ns.DB, "$collection": ns.Collection}[match[1]]
			switch {
			case !known:
				return "*"
			case t.Definition().Format == mapping.FormatSearch || strings.Contains(match[2], "lower"):
				return strings.ToLower(value)
			}
			return value
		}))
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

func (t *target) sources() (sources []mapping.Namespace) {
	for _, c := range t.collections {
		if c.Source && c.Watchable() {
			sources = append(sources, c.Namespace)
		}
	}
	return sources
}
