package mapping

import (
	"strings"
	"unicode"
)

// chunks cuts a text into pieces of at most size characters. Each repeats the words that fit into the last overlap
// characters of the one before.
func chunks(whole string, size, overlap int) (all []string) {
	text := []rune(strings.TrimSpace(whole))
	for start, end := 0, 0; end < len(text); {
		// Each piece must bring something new.
		for unicode.IsSpace(text[end]) {
			end++
		}
		for start = max(start, end+1-size); unicode.IsSpace(text[start]); {
			start++
		}
		if from := end; start+size < len(text) {
			end = bestCut(text, from, start+size)
		} else {
			end = len(text)
		}
		all = append(all, strings.TrimSpace(string(text[start:end])))
		start = overlapStart(text, max(end-overlap, start+1), end)
	}
	return all
}

// The places to cut, from the worst to the best.
const (
	insideWord = iota
	afterWord
	afterSentence
	afterParagraph
)

// bestCut returns the last of the best places after from, and no later than limit, which is inside the text.
func bestCut(text []rune, from, limit int) (best int) {
	for at, bestKind := from+1, insideWord; at <= limit; at++ {
		if kind := kindOfCut(text, at); kind >= bestKind {
			best, bestKind = at, kind
		}
	}
	return best
}

func kindOfCut(text []rune, at int) int {
	if unicode.IsSpace(text[at-1]) {
		return insideWord // the place before the space stands for it
	}
	spaces, breaks := 0, 0
	for ; unicode.IsSpace(text[at+spaces]); spaces++ {
		if text[at+spaces] == '\n' {
			breaks++
		}
	}
	switch last := text[at-1]; {
	case breaks > 1:
		return afterParagraph
	case breaks == 1, spaces > 0 && strings.ContainsRune(".!?…।؟", last), strings.ContainsRune("。！？", last):
		return afterSentence
	case spaces > 0:
		return afterWord
	}
	return insideWord
}

// overlapStart moves on to the start of a word, unless there is none, as in a script without spaces.
func overlapStart(text []rune, from, end int) int {
	for at := from; at < end; at++ {
		if unicode.IsSpace(text[at-1]) {
			return at
		}
	}
	if end < len(text) && unicode.IsSpace(text[end]) {
		return end
	}
	return from
}
