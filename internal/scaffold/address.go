package scaffold

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/config/rawurl"
)

var reference = regexp.MustCompile(`^\$\{(\w+|file:[^{}]+)\}$`)

// databaseIn returns the database of a vetted connection string, unless it is only there for the login.
func databaseIn(uri string) string {
	_, rest := rawurl.CutScheme(uri, "")
	base, _, _ := strings.Cut(rest, "?")
	_, path, _ := strings.Cut(base, "/")
	name, err := url.PathUnescape(path)
	if err != nil || config.IsServerDatabase(name) {
		return ""
	}
	return name
}

func (p *page) hidePasswords() {
	p.opts.URI = p.hide(p.opts.URI, "--uri", "MONGODB_PASSWORD", "MONGODB_URI")
	p.opts.Search = p.hide(p.opts.Search, "--elasticsearch", "ES_PASSWORD", "ES_URL")
	p.opts.Redis = p.hide(p.opts.Redis, "--redis", "REDIS_PASSWORD", "REDIS_URL")
}

// hide puts a variable in the place of an address's password, or of the whole address if it may hold more secrets.
func (p *page) hide(address, flag, passwordVariable, wholeVariable string) string {
	credentials, hosts, found := strings.Cut(address, "@")
	if rawurl.HasSecretOption(address) || strings.Contains(hosts, "@") || found && strings.HasPrefix(address, "${") {
		p.notes = append(p.notes, fmt.Sprintf("set %s to the value of %s, which holds a secret", wholeVariable, flag))
		return "${" + wholeVariable + "}"
	}
	// In a list, the credentials are those of the address that the @ is in.
	start := 0
	if i := strings.LastIndex(credentials, "://"); i >= 0 {
		start = i + len("://")
	}
	user, password, _ := strings.Cut(credentials[start:], ":")
	if !found || password == "" || reference.MatchString(password) {
		return address
	}
	p.notes = append(p.notes, fmt.Sprintf("set %s to the password in %s, spelled as in the URL", passwordVariable, flag))
	return credentials[:start] + user + ":${" + passwordVariable + "}@" + hosts
}
