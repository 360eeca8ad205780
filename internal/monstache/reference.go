package monstache

import (
	"regexp"
	"strings"
)

// A reference to a variable travels between two private-use characters, which keeps it apart from a literal ${.
var (
	templateVariable = regexp.MustCompile(`\{\{-?\s*(?:index\s+\.\s+"(\w+)"|\.(\w+))\s*-?\}\}`)
	quotedMarks      = strings.NewReplacer(`\ue000`, "\uE000", `\ue001`, "\uE001")
	marked           = regexp.MustCompile("\uE000(\\w+)\uE001")
)

func reference(variable string) string { return "\uE000" + variable + "\uE001" }

func isReference(text string) bool { return text != "" && marked.FindString(text) == text }

func withReferences(text string) string { return marked.ReplaceAllString(text, "$${$1}") }

// indexName is name in lower case, but for the variables in it.
func indexName(name string) string {
	references := marked.FindAllString(name, -1)
	return marked.ReplaceAllStringFunc(strings.ToLower(name), func(string) string {
		first := references[0]
		references = references[1:]
		return first
	})
}
