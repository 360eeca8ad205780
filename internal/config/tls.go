package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"strings"
)

const maxPEMBytes = 8 << 20

// TLS names the PEM files of one connection. Any of them may be empty, but KeyFile is set whenever CertFile is.
type TLS struct {
	CAFile   string
	CertFile string
	KeyFile  string
	// ServerName, if set, is what the server's certificate must be for, whatever address is dialled.
	ServerName string

	// place is where the settings stand, without a message.
	place Problem
}

func (d *decoder) tls(n *node) *TLS {
	if n == nil || n.kind == kindNull {
		return nil
	}
	settings := &TLS{place: Problem{File: d.file, Line: n.line, Key: n.path}}
	if n.kind == kindScalar {
		if d.boolean(n) {
			return settings
		}
		return nil
	}
	s := d.section(n)
	if settings.ServerName = d.word(s.get("server_name")); !isHost(settings.ServerName) {
		d.fail(s.get("server_name"), "must be only a host name, such as cache.example.com, with no scheme, port or *")
	}
	before := d.failures
	settings.CAFile = d.pemPath(s.get("ca_file"))
	settings.CertFile = d.pemPath(s.get("cert_file"))
	settings.KeyFile = d.pemPath(s.get("key_file"))
	switch {
	case settings.KeyFile == "":
		settings.KeyFile = settings.CertFile
	case settings.CertFile == "" && d.failures == before:
		s.missing["cert_file"] = "key_file needs its certificate"
	}
	return settings
}

func isHost(name string) bool { return !strings.ContainsAny(name, ":/*@ ") || net.ParseIP(name) != nil }

func (d *decoder) pemPath(n *node) string {
	path := d.word(n)
	if strings.Contains(path, "-----BEGIN") {
		d.fail(n, "must be the path of a PEM file, not its content")
		return ""
	}
	return d.resolve(path)
}

// Certificates holds the TLS settings of each connection, and nil for one that has none.
type Certificates struct {
	Source, State *tls.Config
	// These are by name.
	Sinks, Embedders map[string]*tls.Config
}

// LoadCertificates reads the PEM files. It fails with an *Error that lists every one that cannot be used.
func (c *Config) LoadCertificates() (Certificates, error) {
	var problems []Problem
	load := func(settings *TLS) *tls.Config {
		loaded, more := settings.load()
		problems = append(problems, more...)
		return loaded
	}
	certs := Certificates{Source: load(c.Source.TLS), State: load(c.State.TLS), Sinks: map[string]*tls.Config{}}
	for _, sink := range c.Sinks {
		certs.Sinks[sink.Name] = load(sink.TLS)
	}
	certs.Embedders = map[string]*tls.Config{}
	for _, e := range c.Embedders {
		certs.Embedders[e.Name] = load(e.TLS)
	}
	if len(problems) > 0 {
		return Certificates{}, NewError(problems...)
	}
	return certs, nil
}

func (t *TLS) load() (loaded *tls.Config, problems []Problem) {
	if t == nil {
		return nil, nil
	}
	fail := func(format string, args ...any) {
		problem := t.place
		problem.Message = fmt.Sprintf(format, args...)
		problems = append(problems, problem)
	}
	read := func(key, path string) ([]byte, bool) {
		data, err := readAtMost(path, maxPEMBytes)
		if err != nil {
			fail("cannot read %s %s: %v", key, path, err)
		}
		return bytes.TrimPrefix(data, []byte("\uFEFF")), err == nil
	}

	loaded = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CAFile != "" {
		loaded.RootCAs = x509.NewCertPool()
		if pem, ok := read("ca_file", t.CAFile); ok && !loaded.RootCAs.AppendCertsFromPEM(pem) {
			fail("ca_file %s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" {
		cert, certRead := read("cert_file", t.CertFile)
		key, keyRead := cert, certRead
		if t.KeyFile != t.CertFile {
			key, keyRead = read("key_file", t.KeyFile)
		}
		pair, err := tls.X509KeyPair(cert, key)
		switch {
		case !certRead || !keyRead:
		case err != nil && bytes.Contains(key, []byte("ENCRYPTED")):
			fail("the key in %s is encrypted: decrypt it with `openssl pkey`", t.KeyFile)
		case err != nil:
			fail("cert_file and key_file are not a PEM certificate and its key: %v", err)
		}
		loaded.Certificates = []tls.Certificate{pair}
	}
	return loaded, problems
}
