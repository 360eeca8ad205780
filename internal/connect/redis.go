package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/driftless-sync/driftless/internal/config"
)

// The library logs to standard error what it also returns, and its logger is global.
var silenceRedis = sync.OnceFunc(logging.Disable)

// Redis is the Opener of Redis and Valkey.
func Redis(sink *config.RedisSink, certs *tls.Config) (redis.UniversalClient, func(context.Context) error, error) {
	client, err := openRedis(sink, certs)
	return client, func(context.Context) error { return client.Close() }, err
}

func openRedis(sink *config.RedisSink, certs *tls.Config) (redis.UniversalClient, error) {
	silenceRedis()
	var addresses, hosts []string
	var first *redis.Options
	for _, u := range sink.URLs {
		parsed, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, err
		}
		if first == nil {
			first = parsed
		}
		addresses, hosts = append(addresses, parsed.Addr), append(hosts, u.Hostname())
	}
	if certs == nil && first.TLSConfig != nil {
		certs = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	opts := &redis.UniversalOptions{
		Addrs:            addresses,
		DB:               first.DB,
		Username:         sink.Username,
		Password:         sink.Password,
		MasterName:       sink.Sentinel,
		SentinelUsername: sink.SentinelUsername,
		SentinelPassword: sink.SentinelPassword,
		TLSConfig:        certs,

		ClientName:   first.ClientName,
		Protocol:     first.Protocol,
		DialTimeout:  first.DialTimeout,
		ReadTimeout:  first.ReadTimeout,
		WriteTimeout: first.WriteTimeout,
		PoolSize:     first.PoolSize,

		MaxRetries:            -1,
		DialerRetries:         1, // counts the first attempt
		ContextTimeoutEnabled: true,
		// Both would send commands that a least-privilege user may not run.
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if certs != nil && certs.ServerName == "" {
		opts.Dialer = dialWithAnyName(certs, hosts, cmp.Or(first.DialTimeout, dialTimeout))
	}
	switch {
	case sink.Cluster:
		return redis.NewClusterClient(opts.Cluster()), nil
	case sink.Sentinel != "":
		return redis.NewFailoverClient(opts.Failover()), nil
	}
	single := opts.Simple()
	single.Network = first.Network
	return redis.NewClient(single), nil
}

// dialWithAnyName accepts a certificate for the node's own address or for one of the configured hosts. Clusters and
// sentinels announce IP addresses as a rule, which certificates seldom list.
func dialWithAnyName(
	certs *tls.Config, hosts []string, timeout time.Duration,
) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		own, _, _ := net.SplitHostPort(address)
		others := slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return host == own })
		names := append([]string{own}, others...)
		if net.ParseIP(own) != nil {
			names = append(others, own) // The likelier names first, since each try costs a handshake.
		}
		for _, name := range names {
			dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: certs.Clone()}
			dialer.Config.ServerName = name
			if conn, err = dialer.DialContext(ctx, network, address); !errors.As(err, &x509.HostnameError{}) {
				break
			}
		}
		return conn, err
	}
}
