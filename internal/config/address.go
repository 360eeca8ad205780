package config

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/driftless-sync/driftless/internal/config/rawurl"
)

const encodePassword = "in a user name or password, percent-encode @ : / ? # % and spaces (@ is %40)"

// credentials reads username and password from the section or from its URLs, and takes them out of the URLs.
func (d *decoder) credentials(s *section, urls []*url.URL) (username, password string) {
	username, password = d.text(s.get("username")), d.text(s.get("password"))
	d.secrets.add(password)
	for _, u := range urls {
		name := u.User.Username()
		word, _ := u.User.Password()
		username, password = cmp.Or(username, name), cmp.Or(password, word)
		if name != "" && name != username || word != "" && word != password {
			d.fail(s.get("url"), "holds credentials that differ from the others given: give them once")
		}
		u.User = nil
	}
	if password != "" {
		d.secrets.add(base64.StdEncoding.EncodeToString([]byte(username + ":" + password)))
	}
	return username, password
}

// address is one server of a sink, as written.
type address struct {
	node *node
	text string
}

var commaBeforeScheme = regexp.MustCompile(`,\s*([a-z]+://)`)

// addresses reads a list, in which an item may hold several addresses between commas, as a variable would.
func (d *decoder) addresses(n *node) []address {
	var addresses []address
	for _, item := range items(n) {
		text := commaBeforeScheme.ReplaceAllString(d.word(item), "\n$1")
		// A password may hold a comma.
		if !strings.Contains(text, "@") {
			text = strings.ReplaceAll(text, ",", "\n")
		}
		for part := range strings.SplitSeq(text, "\n") {
			if part = strings.TrimSpace(part); part != "" {
				addresses = append(addresses, address{node: item, text: part})
			}
		}
	}
	return addresses
}

// url parses an address. It drops the parser's error, which quotes the address.
func (d *decoder) url(a address, fallbackScheme, example string) *url.URL {
	scheme, rest := rawurl.CutScheme(a.text, fallbackScheme)
	d.secrets.addEncoded(rawurl.Split(a.text).Password)
	u, err := url.Parse(scheme + "://" + rest)
	// An @ after the host means that a / ? or # in the password has cut it short.
	if err != nil || u.Hostname() == "" && scheme != "unix" || !validPort(u) || u.Fragment != "" ||
		strings.Contains(u.RawQuery, "@") || u.Host != "" && strings.Contains(u.Path, "@") {
		d.failf(a.node, "is not a URL like %s; %s", example, encodePassword)
		return nil
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u
}

func validPort(u *url.URL) bool {
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return err == nil && port > 0 || u.Port() == "" && !strings.HasSuffix(u.Host, ":")
}
