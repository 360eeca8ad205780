// Package glob matches names against patterns in which * stands for any run of characters, the empty one too. No other
// character is special, and none can be escaped.
package glob

import "strings"

// IsWild reports whether a pattern can match more than itself.
func IsWild(pattern string) bool { return strings.Contains(pattern, "*") }

// Match reports whether the whole of name fits the pattern.
func Match(pattern, name string) bool {
	piece, pattern, more := strings.Cut(pattern, "*")
	if !more {
		return piece == name
	}
	name, ok := strings.CutPrefix(name, piece)
	for ok {
		if piece, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(name, piece)
		}
		_, name, ok = strings.Cut(name, piece)
	}
	return false
}

// Overlap reports whether some name fits both patterns.
func Overlap(a, b string) bool {
	if !IsWild(a) || !IsWild(b) {
		return Match(a, b) || Match(b, a)
	}
	// Each has a * that can take in the middle of the other, so only the ends can disagree.
	startA, endA := ends(a)
	startB, endB := ends(b)
	return (strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)) &&
		(strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}

// Intersect returns the pattern for the names that fit both, which is empty for none. sure is false if it cannot tell.
func Intersect(a, b string) (common string, sure bool) {
	switch {
	case Match(a, b):
		return b, true
	case Match(b, a):
		return a, true
	}
	return "", !Overlap(a, b)
}

func ends(pattern string) (start, end string) {
	return pattern[:strings.IndexByte(pattern, '*')], pattern[strings.LastIndexByte(pattern, '*')+1:]
}
