package check

import (
	"slices"
	"strings"
)

// reachFix says what to do when the server of a config section cannot be reached. It reads the error's text, since
// MongoDB's driver does not wrap the cause.
func reachFix(err error, section, otherwise string) string {
	says := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(err.Error(), part) })
	}
	switch {
	case says("unknown authority", "certificate is not trusted"):
		return "name the PEM file of the server's CA as " + section + ".tls.ca_file"
	case says("certificate is valid for", "cannot validate certificate for"):
		return "connect by a name that the server's certificate lists, or give one as " + section + ".tls.server_name"
	case says("certificate required", "bad certificate", "unknown certificate"):
		return "name a client certificate that the server trusts as " + section + ".tls.cert_file, with its key_file"
	case says("does not look like a TLS handshake", "HTTP response to HTTPS client"):
		return "the server has no TLS there: correct the port, or turn TLS off in " + section
	case says("EOF", "connection reset"):
		return "the server hung up, as one does that wants TLS: correct the address and tls in " + section
	}
	return otherwise
}
