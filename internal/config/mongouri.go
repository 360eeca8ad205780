package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/driftless-sync/driftless/internal/config/rawurl"
)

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
