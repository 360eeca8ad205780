// Package rawurl finds the scheme and the secrets in a server's address as somebody typed it. Unlike a URL parser it
// takes any text, since a password must stay hidden above all when it has made the address malformed.
package rawurl

import (
	"regexp"
	"strings"
)

var (
	schemePrefix = regexp.MustCompile(`^\s*([A-Za-z][A-Za-z0-9+-]*)://`)
	secretOption = regexp.MustCompile(`(?i)[?&;](\w*password|authMechanismProperties)=`)
)

// CutScheme returns the scheme in lower case, or fallback if there is none, and what follows the ://.
func CutScheme(address, fallback string) (scheme, rest string) {
	if match := schemePrefix.FindStringSubmatch(address); match != nil {
		return strings.ToLower(match[1]), address[len(match[0]):]
	}
	return fallback, address
}

// Parts is an address, cut around its credentials. Nothing in it is decoded.
type Parts struct {
	// Start is the scheme with its ://, if there is one.
	Start          string
	User, Password string
	// Rest starts with the host.
	Rest string
}

// Split cuts at the last @, so that no part of a malformed password is taken for the host.
func Split(address string) Parts {
	p := Parts{Start: schemePrefix.FindString(address)}
	p.Rest = address[len(p.Start):]
	if at := strings.LastIndexByte(p.Rest, '@'); at >= 0 {
		p.User, p.Password, _ = strings.Cut(p.Rest[:at], ":")
		p.Rest = p.Rest[at+1:]
	}
	return p
}

// HasSecretOption reports whether an option of a MongoDB connection string may hold a secret. The text may be a part
// of one, as long as the option keeps the ?, & or ; before it.
func HasSecretOption(text string) bool { return secretOption.MatchString(text) }
