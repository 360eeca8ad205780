package glob

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// words lists every text over the alphabet, up to a length.
func words(alphabet string, length int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < length; i++ {
		for _, letter := range alphabet {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	names := words("ab", 6)
	for _, pattern := range words("ab*", 5) {
		expression := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$")
		for _, name := range names {
			if got := Match(pattern, name); got != expression.MatchString(name) {
				t.Errorf("Match(%q, %q) is %v", pattern, name, got)
			}
		}
	}
}

func TestPatternsOverlapJustIfANameFitsBoth(t *testing.T) {
	patterns, names := words("ab*", 4), words("ab", 6)
	for _, a := range patterns {
		for _, b := range patterns {
			want := slices.ContainsFunc(names, func(name string) bool { return Match(a, name) && Match(b, name) })
			if got := Overlap(a, b); got != want {
				t.Errorf("Overlap(%q, %q) is %v", a, b, got)
			}
		}
	}
}
