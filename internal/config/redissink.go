package config

import (
	"cmp"
	"net"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

func (d *decoder) redisSink(n *node) *RedisSink {
	s := d.section(n)
	sink := &RedisSink{
		Cluster:          d.boolean(s.get("cluster")),
		Sentinel:         d.word(s.get("sentinel")),
		SentinelUsername: d.text(s.get("sentinel_username")),
		SentinelPassword: d.text(s.get("sentinel_password")),
		TLS:              d.tls(s.get("tls")),
	}
	d.secrets.add(sink.SentinelPassword)
	before := d.failures
	sink.URLs = d.redisURLs(s.get("url"), sink)
	if len(sink.URLs) == 0 && d.failures == before {
		s.missing["url"] = "give the server's address, such as redis://localhost:6379/0"
	}
	sink.Username, sink.Password = d.credentials(s, sink.URLs)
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
