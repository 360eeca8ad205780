package config

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const mask = "***"

// Redact removes every configured secret from text, and the password from any URL in it.
//
// A secret that could be part of a word is only removed where it stands alone. One that could be an ordinary word is
// only removed where it stands as a credential: masking it everywhere would garble the text and so give it away.
func (c *Config) Redact(text string) string { return c.secrets.remove(text) }

// secrets is sorted longest first, so that a secret which holds another is removed whole.
type secrets []secret

type secret struct {
	text string
	// context matches the secret between two groups that are kept. It is nil if the secret is removed anywhere.
	context *regexp.Regexp
}

var (
	urlPassword = regexp.MustCompile(`(://[^\s:/@"]*:)[^\s/"]+@`)
	// commonWords are default passwords that our messages also use as words.
	commonWords = []string{
		"admin", "default", "driftless", "elastic", "elasticsearch", "mongo", "mongodb", "opensearch", "password",
		"redis", "search", "valkey",
	}
)

// add registers secrets, with the spellings that they take in URLs, JSON and quoted strings.
func (s *secrets) add(texts ...string) {
	for _, text := range texts {
		if strings.TrimSpace(text) == "" {
			continue
		}
		quoted := strconv.Quote(text)
		inJSON, _ := json.Marshal(text) //nolint:errchkjson // A string always encodes.
		for _, spelling := range []string{
			text, url.QueryEscape(text), url.UserPassword("", text).String()[1:],
			quoted[1 : len(quoted)-1], string(inJSON[1 : len(inJSON)-1]),
		} {
			if !slices.ContainsFunc(*s, func(known secret) bool { return known.text == spelling }) {
				*s = append(*s, secret{text: spelling, context: contextOf(spelling)})
			}
		}
	}
	slices.SortStableFunc(*s, func(a, b secret) int { return len(b.text) - len(a.text) })
}

// addEncoded registers a secret that was written inside a URL.
func (s *secrets) addEncoded(text string) {
	asPath, _ := url.PathUnescape(text)
	asQuery, _ := url.QueryUnescape(text)
	s.add(text, asPath, asQuery)
}

func contextOf(text string) *regexp.Regexp {
	const alwaysSecret, mixedSecret, shortestWord = 14, 8, 5
	mixed := strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) })
	if len(text) >= alwaysSecret || mixed && len(text) >= mixedSecret {
		return nil
	}
	literal, end := regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD")), `($|[^\pL\pN])`
	if len(text) >= shortestWord && !slices.Contains(commonWords, strings.ToLower(text)) {
		return regexp.MustCompile(`(^|[^\pL\pN])` + literal + end)
	}
	return regexp.MustCompile(`((?i:pass(?:word)?|pwd|api_?key)["']?(?: *[:=] *["']?| ["']))` + literal + end)
}

func (s secrets) remove(text string) string {
	for _, secret := range s {
		switch {
		case !strings.Contains(text, secret.text):
		case secret.context == nil:
			text = strings.ReplaceAll(text, secret.text, mask)
		default:
			text = strings.ReplaceAll(text, ":"+secret.text+"@", ":"+mask+"@")
			// Twice, since neighbours share the character between them.
			for range 2 {
				text = secret.context.ReplaceAllString(text, "${1}"+mask+"${2}")
			}
		}
	}
	if !strings.Contains(text, "@") {
		return text
	}
	return urlPassword.ReplaceAllString(text, "${1}"+mask+"@")
}
