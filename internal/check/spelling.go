package check

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/driftless-sync/driftless/mapping"
)

// literal spells a value for mongosh or a request body, so that a name stays data in a fix.
func literal(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Only plain data and valid JSON are given.
	return strings.TrimSpace(text.String())
}

var plainWord = regexp.MustCompile(`^[\w.,:/+@=-]+$`)

// shellWord spells one argument for a shell.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func inMongosh(ns mapping.Namespace) string {
	return "db.getSiblingDB(" + literal(ns.DB) + ").getCollection(" + literal(ns.Collection) + ")"
}

// firstFew lists the first few names, and counts the rest.
func firstFew(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
