package monstache

import (
	"cmp"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/driftless-sync/driftless/internal/config/rawurl"
)

type search struct {
	URL      []string
	Username string                  `yaml:",omitempty"`
	Password string                  `yaml:",omitempty"`
	APIKey   string                  `yaml:"api_key,omitempty"`
	AWS      struct{ Region string } `yaml:",omitempty"`
	TLS      struct {
		CAFile   string `yaml:"ca_file,omitempty"`
		CertFile string `yaml:"cert_file,omitempty"`
		KeyFile  string `yaml:"key_file,omitempty"`
	} `yaml:",omitempty"`
}

func (c *converter) connections() {
	c.out.Source.URI = c.mongoURI()
	sink := &c.out.Sinks.Elasticsearch
	user, password := c.in.User, c.in.Password
	for _, address := range c.in.URLs {
		parts := rawurl.Split(address)
		if decoded, err := url.PathUnescape(parts.User); err == nil {
			parts.User = decoded
		}
		user, password = cmp.Or(user, parts.User), cmp.Or(password, parts.Password)
		sink.URL = append(sink.URL, parts.Start+parts.Rest)
	}
	if len(sink.URL) == 0 {
		sink.URL = []string{"http://localhost:9200"}
		c.note("elasticsearch-urls",
			"not in the file, so the default is written: correct it if a flag or a variable set it")
	}
	switch {
	case c.in.AWS.Region != "":
		sink.AWS.Region = c.in.AWS.Region
		c.note("aws-connect", "only the region is copied: credentials come from AWS_ACCESS_KEY_ID and "+
			"AWS_SECRET_ACCESS_KEY, from AWS_PROFILE, or from the machine's role")
	case c.in.APIKey != "":
		sink.APIKey = c.secret("elasticsearch-api-key", "ES_API_KEY", "the key", c.in.APIKey)
	case user != "" || password != "":
		sink.Username = cmp.Or(user, reference("ES_USERNAME"))
		if user == "" {
			c.note("elasticsearch-user", "not in the file: set the variable ES_USERNAME")
		}
		sink.Password = c.secret("elasticsearch-password", "ES_PASSWORD", "the password, not percent-encoded", password)
	}
	if sink.Username == "" && user+password != "" || sink.APIKey == "" && c.in.APIKey != "" {
		c.note("elasticsearch-user", "Driftless uses one way to sign in, so the other credentials are left out")
	}
	sink.TLS.CAFile = c.file("elasticsearch-pem-file", c.in.PEMFile)
	sink.TLS.CertFile = c.file("elasticsearch-pki-auth.cert-file", c.in.PKI.CertFile)
	sink.TLS.KeyFile = c.file("elasticsearch-pki-auth.key-file", c.in.PKI.KeyFile)
	if !c.in.ValidatePEM {
		c.note("elasticsearch-validate-pem-file", "not converted: certificates are always checked, so name the "+
			"server's CA under tls.ca_file")
	}
	if c.in.HTTP {
		c.out.HTTP.Listen = cmp.Or(c.in.HTTPAddress, ":8080")
		c.note("enable-http-server", "the paths are /healthz, /readyz, /metrics and /status.json; "+
			"pick another port while both tools run on one machine")
	}
	if c.in.Verbose {
		c.out.Log.Level = "debug"
	}
}

func (c *converter) mongoURI() string {
	uri := strings.TrimSpace(c.in.MongoURL)
	if uri == "" {
		c.note("mongo-url", "not in the file, so the default is written: correct it if a flag or a variable set it")
		return "mongodb://localhost:27017"
	}
	parts := rawurl.Split(uri)
	switch {
	case rawurl.HasSecretOption(uri):
		return c.secret("mongo-url", "MONGODB_URI", "the whole URL", uri)
	case parts.Password == "":
		return uri
	}
	password := c.secret("mongo-url", "MONGODB_PASSWORD", "the password, percent-encoded as in the URL", parts.Password)
	return parts.Start + parts.User + ":" + password + "@" + parts.Rest
}

// secret returns a reference that stands in for value.
func (c *converter) secret(setting, variable, what, value string) string {
	if isReference(value) {
		return value
	}
	c.note(setting, "the secret is not copied: set the variable "+variable+" to "+what)
	return reference(variable)
}

func (c *converter) file(setting, path string) string {
	if path != "" && !filepath.IsAbs(path) && !isReference(path) {
		c.note(setting, "the path %s is now relative to the config file, not to the working directory", quote(path))
	}
	return path
}

// A reference to a variable travels between two private-use characters, which keeps it apart from a literal ${.
var (
	templateVariable = regexp.MustCompile(`\{\{-?\s*(?:index\s+\.\s+"(\w+)"|\.(\w+))\s*-?\}\}`)
	marked           = regexp.MustCompile("\uE000(\\w+)\uE001")
)

func reference(variable string) string { return "\uE000" + variable + "\uE001" }

func isReference(text string) bool { return text != "" && marked.FindString(text) == text }

func withReferences(text string) string { return marked.ReplaceAllString(text, "$${$1}") }

// indexName is name in lower case, but for the variables in it.
func indexName(name string) string {
	references := marked.FindAllString(name, -1)
	return marked.ReplaceAllStringFunc(strings.ToLower(name), func(string) string {
		first := references[0]
		references = references[1:]
		return first
	})
}
