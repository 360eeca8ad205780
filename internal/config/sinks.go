package config

import (
	"cmp"
	"encoding/base64"
	"net"
	"net/url"
	"strings"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/config/rawurl"
)

func readSearchSink(s Section, named *Sink) {
	sink := s.searchSink(s)
	if named.Settings, named.TLS = sink, sink.TLS; len(sink.URLs) > 0 {
		named.Address = sink.URLs[0].String()
	}
}

func readRedisSink(s Section, named *Sink) {
	sink := s.redisSink(s)
	if named.Settings, named.TLS = sink, sink.TLS; len(sink.URLs) > 0 {
		named.Address = sink.URLs[0].String() + " " + sink.Sentinel
	}
}

func (d *decoder) searchSink(s Section) *SearchSink {
	sink := &SearchSink{TLS: s.TLS()}
	before := d.failures
	sink.URLs = d.searchURLs(s.get("url"), sink.TLS != nil)
	switch cloud := d.cloudURL(s.get("cloud_id")); {
	case cloud != nil && len(sink.URLs) > 0:
		d.fail(s.get("cloud_id"), "give url or cloud_id, not both")
	case cloud != nil:
		sink.URLs = []*url.URL{cloud}
	case len(sink.URLs) == 0 && d.failures == before:
		s.missing["url"] = "give the server's address, such as http://localhost:9200, or a cloud_id"
	}

	before = d.failures
	sink.Username, sink.Password = d.credentials(s.section, sink.URLs)
	if (sink.Username == "") != (sink.Password == "") && d.failures == before {
		if sink.Username == "" {
			s.missing["username"] = "a password needs one"
		} else {
			s.missing["password"] = "a username needs one; quote it if it starts with # or &"
		}
	}
	sink.APIKey = d.apiKey(s.get("api_key"))
	if aws := s.get("aws"); aws != nil {
		region := d.section(aws).requireText("region", "name the domain's region, such as eu-west-1")
		sink.AWS = &AWS{Region: strings.TrimSpace(region)}
	}
	if basic, key := sink.Username != "", sink.APIKey != ""; basic && key || sink.AWS != nil && (basic || key) {
		d.fail(s.node, "give only one of username and password, api_key and aws")
	}
	return sink
}

func (d *decoder) searchURLs(n *node, secure bool) []*url.URL {
	scheme := "http"
	if secure {
		scheme = "https"
	}
	var urls []*url.URL
	for _, address := range d.addresses(n) {
		fallback := scheme
		if host, _, _ := strings.Cut(address.text, "/"); strings.HasSuffix(host, ":443") {
			fallback = "https"
		}
		switch u := d.url(address, fallback, "https://user:password@host:9200"); {
		case u == nil:
		case u.Scheme != "http" && u.Scheme != "https":
			d.fail(address.node, "must start with http:// or https://")
		case u.RawQuery != "":
			d.fail(address.node, "must not have a query (?...)")
		default:
			if u.Port() == "" && fallback == "http" && rawurl.Split(address.text).Start == "" {
				u.Host = net.JoinHostPort(u.Hostname(), "9200")
			}
			urls = append(urls, u)
		}
	}
	return urls
}

// cloudURL decodes an Elastic Cloud id: a label, a colon, and base64 of domain[:port]$cluster[:port]$kibana.
func (d *decoder) cloudURL(n *node) *url.URL {
	id := d.word(n)
	if id == "" {
		return nil
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(id[strings.LastIndexByte(id, ':')+1:], "="))
	if parts := strings.Split(string(decoded), "$"); err == nil && len(parts) >= 2 {
		domain, domainPort, _ := strings.Cut(parts[0], ":")
		cluster, clusterPort, _ := strings.Cut(parts[1], ":")
		host := strings.TrimSuffix(cluster+"."+domain+":"+cmp.Or(clusterPort, domainPort), ":")
		if u, err := url.Parse("https://" + host); err == nil && u.Host == host && domain != "" && cluster != "" {
			return u
		}
	}
	d.fail(n, "is not a cloud id: copy it whole from the deployment's page, or give url instead")
	return nil
}

// apiKey takes the encoded key, or id:key.
func (d *decoder) apiKey(n *node) string {
	key := strings.TrimPrefix(d.word(n), "ApiKey ")
	d.secrets.add(key)
	if strings.ContainsFunc(key, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		d.fail(n, "must be one line without spaces")
	}
	if _, secret, ok := strings.Cut(key, ":"); ok {
		key = base64.StdEncoding.EncodeToString([]byte(key))
		d.secrets.add(secret, key)
	}
	return key
}

func (d *decoder) redisSink(s Section) *RedisSink {
	sink := &RedisSink{
		Cluster:          d.boolean(s.get("cluster")),
		Sentinel:         d.word(s.get("sentinel")),
		SentinelUsername: s.Text("sentinel_username", ""),
		SentinelPassword: s.Secret("sentinel_password"),
		TLS:              s.TLS(),
	}
	before := d.failures
	sink.URLs = d.redisURLs(s.get("url"), sink)
	if len(sink.URLs) == 0 && d.failures == before {
		s.missing["url"] = "give the server's address, such as redis://localhost:6379/0"
	}
	sink.Username, sink.Password = d.credentials(s.section, sink.URLs)
	switch {
	case sink.Cluster && sink.Sentinel != "":
		d.fail(s.get("sentinel"), "give cluster or sentinel, not both")
	case strings.EqualFold(sink.Sentinel, "true"), strings.EqualFold(sink.Sentinel, "false"):
		d.fail(s.get("sentinel"), "must be the name of the master, such as mymaster")
	case len(sink.URLs) > 1 && !sink.Cluster && sink.Sentinel == "":
		d.fail(s.get("url"), "several addresses need cluster: true or sentinel: MASTER_NAME")
	case s.get("sentinel") == nil && sink.SentinelUsername+sink.SentinelPassword != "":
		s.missing["sentinel"] = "sentinel_username and sentinel_password need the name of the master"
	}
	return sink
}

func (d *decoder) redisURLs(n *node, sink *RedisSink) []*url.URL {
	var urls []*url.URL
	var first *redis.Options
	for _, address := range d.addresses(n) {
		u := d.url(address, "redis", "redis://user:password@host:6379/0")
		if u == nil {
			continue
		}
		u.Scheme = strings.Replace(u.Scheme, "valkey", "redis", 1)
		if u.Port() == "" && sink.Sentinel != "" {
			u.Host = net.JoinHostPort(u.Hostname(), "26379")
		}
		switch options, err := redis.ParseURL(u.String()); {
		case u.Scheme != "redis" && u.Scheme != "rediss" && u.Scheme != "unix":
			d.fail(address.node, "must start with redis://, rediss:// or unix://")
		case err != nil:
			d.fail(address.node, "may only have a database number after the host, such as /0, and go-redis options")
		case u.Scheme == "unix" && (sink.Cluster || sink.Sentinel != "" || sink.TLS != nil):
			d.fail(address.node, "a unix socket cannot be used with cluster, sentinel or tls")
		case sink.Cluster && options.DB != 0:
			d.fail(address.node, "a cluster only has database 0")
		case first != nil && (options.DB != first.DB && options.DB != 0 || u.Scheme != urls[0].Scheme):
			d.fail(address.node, "must have the same scheme and database as the first address")
		default:
			first = cmp.Or(first, options)
			urls = append(urls, u)
		}
	}
	return urls
}
