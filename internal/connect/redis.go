package connect

import (
	"crypto/tls"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/driftless-sync/driftless/internal/config"
)

// The library logs to standard error what it also returns, and its logger is global.
var silenceRedis = sync.OnceFunc(logging.Disable)

func openRedis(sink *config.RedisSink, certs *tls.Config) (redis.UniversalClient, error) {
	silenceRedis()
	var addresses []string
	var first *redis.Options
	for _, u := range sink.URLs {
		parsed, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, err
		}
		if first == nil {
			first = parsed
		}
		addresses = append(addresses, parsed.Addr)
	}
	if certs == nil && first.TLSConfig != nil {
		// Without a ServerName, each node is checked against its own address.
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
