package config

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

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

var (
	fileOption = regexp.MustCompile(`(?i)^(tls|ssl)\w*file$`)
	optionName = regexp.MustCompile(`^[A-Za-z]{1,40}$`)
)

// mongoURI vets and tidies a connection string. The driver's messages quote parts of a malformed one, so they are
// only passed on once the part that holds the credentials has been found sound.
func (d *decoder) mongoURI(n *node, uri string) string {
	uri = strings.TrimSpace(uri)
	if uri == "" {
		return ""
	}
	scheme, rest := rawurl.CutScheme(uri, "mongodb")
	if scheme != "mongodb" && scheme != "mongodb+srv" {
		d.fail(n, "must start with mongodb:// or mongodb+srv://")
		return ""
	}
	base, query, _ := strings.Cut(rest, "?")
	d.secrets.addEncoded(rawurl.Split(base).Password)
	if !strings.Contains(base, "/") && query != "" {
		base += "/"
	}
	// Parsing mongodb+srv:// would ask DNS.
	probe := "mongodb://" + base
	// The driver would take an @ among the options for the end of the credentials.
	strayAt := strings.Contains(query, "@") && !strings.Contains(base, "@")
	if _, err := connstring.Parse(probe); err != nil || strayAt {
		d.fail(n, "is not a connection string like mongodb://user:password@host:27017/?replicaSet=rs0; "+encodePassword)
		return ""
	}
	if host := mongoHosts(probe); scheme == "mongodb+srv" && (len(host) != 1 || strings.Contains(host[0], ":")) {
		d.fail(n, "mongodb+srv:// takes one host name and no port")
		return ""
	}
	if query == "" {
		return scheme + "://" + base
	}
	return scheme + "://" + base + "?" + d.mongoOptions(n, probe, query)
}

// mongoOptions vets the options, and makes the paths among them relative to the config file.
func (d *decoder) mongoOptions(n *node, probe, query string) string {
	options := strings.FieldsFunc(query, func(r rune) bool { return r == '&' || r == ';' })
	var probed []string
	before := d.failures
	for i, option := range options {
		name, value, _ := strings.Cut(option, "=")
		if rawurl.HasSecretOption("?" + name + "=") {
			d.secrets.addEncoded(value)
			if _, token, ok := strings.Cut(value, "AWS_SESSION_TOKEN:"); ok {
				token, _, _ = strings.Cut(token, ",")
				d.secrets.addEncoded(token)
			}
		}
		if path, err := url.QueryUnescape(value); err == nil && fileOption.MatchString(name) &&
			d.resolve(path) != path {
			options[i] = name + "=" + url.QueryEscape(d.resolve(path))
		}
		if strings.HasPrefix(strings.ToLower(name), "srv") {
			continue
		}
		probed = append(probed, option)
		if _, err := connstring.Parse(probe + "?" + option); err == nil {
			continue
		}
		if optionName.MatchString(name) && value != "" {
			d.failf(n, "the option %s has a value that MongoDB's driver refuses", name)
		} else {
			d.fail(n, "each option after the ? must be name=value")
		}
	}
	if d.failures == before {
		if _, err := connstring.ParseAndValidate(probe + "?" + strings.Join(probed, "&")); err != nil {
			d.fail(n, strings.TrimPrefix(err.Error(), "error validating uri: "))
		}
	}
	return strings.Join(options, "&")
}

// mongoHosts returns the sorted hosts of a vetted connection string.
func mongoHosts(uri string) []string {
	_, rest := rawurl.CutScheme(uri, "")
	rest, _, _ = strings.Cut(rest, "/")
	hosts := strings.Split(strings.ToLower(rawurl.Split(rest).Rest), ",")
	slices.Sort(hosts)
	return hosts
}
