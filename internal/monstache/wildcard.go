package monstache

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
)

// maxWildcards bounds what one regular expression may expand to.
const maxWildcards = 200

// Marks in a spelling, until it becomes a pattern.
const (
	markStart   = "\x01"
	markEnd     = "\x02"
	markAnyOne  = "\x03"
	markAnySome = "\x04"
)

// wildcards returns the database.collection patterns that say what a regular expression says, if there are any.
// loose reports that a bare . was read as the dot between database and collection.
func wildcards(expression string) (patterns []string, loose, ok bool) {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, false, false
	}
	spellings, ok := spell(parsed)
	if !ok {
		return nil, false, false
	}
	for _, spelling := range spellings {
		text := strings.NewReplacer("*"+markStart, "", markEnd+"*", "").Replace("*" + spelling + "*")
		if !strings.Contains(text, ".") && strings.Contains(text, markAnyOne) {
			text, loose = strings.Replace(text, markAnyOne, ".", 1), true
		}
		// A whole name is never empty, so there .+ says the same as .*.
		database, collection, dotted := strings.Cut(text, ".")
		if dotted {
			text = wholeName.ReplaceAllString(database, "*") + "." + wholeName.ReplaceAllString(collection, "*")
		}
		if strings.ContainsAny(text, markStart+markEnd+markAnyOne+markAnySome) {
			return nil, false, false
		}
		patterns = append(patterns, splitGlob(stars.ReplaceAllString(text, "*"))...)
	}
	return patterns, loose, true
}

var (
	stars     = regexp.MustCompile(`\*+`)
	wholeName = regexp.MustCompile(`^\**` + markAnySome + `\**$`)
)

// splitGlob places the dot between database and collection, which without a literal one may be under any *.
func splitGlob(text string) []string {
	if strings.Contains(text, ".") {
		return []string{text}
	}
	var patterns []string
	for i, c := range text {
		if c == '*' {
			patterns = append(patterns, text[:i]+"*.*"+text[i+1:])
		}
	}
	return patterns
}

// spell lists every text that the expression can match, with * for any run of characters.
func spell(re *syntax.Regexp) ([]string, bool) {
	switch re.Op { //nolint:exhaustive // No wildcard says what the others do.
	case syntax.OpEmptyMatch:
		return []string{""}, true
	case syntax.OpBeginText:
		return []string{markStart}, true
	case syntax.OpEndText:
		return []string{markEnd}, true
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return []string{markAnyOne}, true
	case syntax.OpLiteral:
		return []string{string(re.Rune)}, re.Flags&syntax.FoldCase == 0 && !slices.Contains(re.Rune, '*')
	case syntax.OpCharClass:
		return spellClass(re.Rune)
	case syntax.OpCapture:
		return spell(re.Sub[0])
	case syntax.OpQuest:
		spellings, ok := spell(re.Sub[0])
		return append(spellings, ""), ok
	case syntax.OpStar:
		return []string{"*"}, isAny(re.Sub[0])
	case syntax.OpPlus:
		return []string{markAnySome}, isAny(re.Sub[0])
	case syntax.OpAlternate, syntax.OpConcat:
		return combine(re)
	}
	return nil, false
}

func isAny(re *syntax.Regexp) bool {
	return re.Op == syntax.OpAnyChar || re.Op == syntax.OpAnyCharNotNL
}

func spellClass(ranges []rune) ([]string, bool) {
	const largest = 10
	var spellings []string
	for bounds := range slices.Chunk(ranges, 2) {
		for r := bounds[0]; r <= bounds[1]; r++ {
			if spellings = append(spellings, string(r)); len(spellings) > largest || r == '*' {
				return nil, false
			}
		}
	}
	return spellings, true
}

func combine(re *syntax.Regexp) ([]string, bool) {
	var all []string
	if re.Op == syntax.OpConcat {
		all = []string{""}
	}
	for _, sub := range re.Sub {
		parts, ok := spell(sub)
		if !ok {
			return nil, false
		}
		if re.Op == syntax.OpAlternate {
			all = append(all, parts...)
		} else {
			var longer []string
			for _, start := range all {
				for _, part := range parts {
					longer = append(longer, start+part)
				}
			}
			all = longer
		}
		if len(all) > maxWildcards {
			return nil, false
		}
	}
	return all, true
}

// covers reports whether a database.collection pattern takes in all of another.
func covers(wide, narrow string) bool {
	wideDB, wideCollection, _ := strings.Cut(wide, ".")
	database, collection, _ := strings.Cut(narrow, ".")
	return glob.Match(wideDB, database) && glob.Match(wideCollection, collection)
}

func anyCovers(patterns []string, narrow string) bool {
	return slices.ContainsFunc(patterns, func(wide string) bool { return covers(wide, narrow) })
}
