package testenv

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// SentinelMaster is the name under which a sentinel knows its master.
const SentinelMaster = "main"

// RedisOptions describes a private Redis or Valkey. The zero value is one node whose keys survive a restart.
type RedisOptions struct {
	Version  string
	Cluster  bool // three masters
	Sentinel bool // a master, a replica and a sentinel
	Volatile bool // a restart loses every key

	Password          string // of the default user
	TLS               *CA    // require TLS
	RequireClientCert bool

	// Args are more arguments for each data node, such as "--maxmemory", "5mb", or for an ACL
	// "--user", "sync", "on", ">secret", "~shop:*", "+@all".
	Args []string
}

// RedisServer is a private Redis. With a sentinel, its Nodes are the first master, its replica and the sentinel.
type RedisServer struct {
	*group
	URLs   []string              // of the node, the cluster's masters or the sentinel; with the password
	URL    string                // the first of them
	Client redis.UniversalClient // follows slot moves and failovers

	options RedisOptions
}

// PrivateRedis starts a Redis that lasts as long as the test.
func PrivateRedis(tb testing.TB, options RedisOptions) *RedisServer {
	tb.Helper()
	needServer(tb)
	server, err := StartRedis(tb.Context(), options)
	Must(tb, err)
	tb.Cleanup(server.Close)
	return server
}

// StartRedis starts a Redis and waits until it takes writes.
func StartRedis(ctx context.Context, options RedisOptions) (*RedisServer, error) {
	if options.Cluster && options.Sentinel {
		return nil, errors.New("the options Cluster and Sentinel cannot be combined")
	}
	release, err := chooseRelease(options.Version, "DRIFTLESS_TEST_REDIS_VERSION", Redis8, Redis7, Valkey)
	if err != nil {
		return nil, err
	}
	program, err := release.program(ctx, release.product+"-server", release.product+"-server")
	if err != nil {
		return nil, err
	}
	g, err := newGroup(false)
	if err != nil {
		return nil, err
	}
	r := &RedisServer{group: g, options: options}
	switch {
	case options.Cluster:
		err = r.bootCluster(ctx, program)
	case options.Sentinel:
		err = r.bootSentinel(ctx, program)
	default:
		if err = r.addDataNode(program); err == nil {
			err = r.Restart(ctx)
		}
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	r.publish()
	return r, nil
}

func (r *RedisServer) addDataNode(program string, config ...string) error {
	config = append(config, `save ""`, "appendfsync no", "repl-diskless-sync-delay 0",
		fmt.Sprintf("masterauth %q", r.options.Password))
	if !r.options.Volatile {
		config = append(config, "appendonly yes")
	}
	return r.addRedisNode(program, config, r.options.Args)
}

// addRedisNode puts the settings in a file, where a sentinel can record a failover for the next start.
func (r *RedisServer) addRedisNode(program string, config, args []string) error {
	node, err := r.addNode(filepath.Base(program))
	if err != nil {
		return err
	}
	port := strconv.Itoa(node.port)
	config = append(config, "bind 127.0.0.1", fmt.Sprintf("requirepass %q", r.options.Password))
	if ca := r.options.TLS; ca == nil {
		config = append(config, "port "+port)
	} else {
		config = append(config, "port 0", "tls-port "+port, "tls-cluster yes", "tls-replication yes",
			fmt.Sprintf("tls-ca-cert-file %q\ntls-cert-file %q\ntls-key-file %q",
				ca.File, ca.Server.CertFile, ca.Server.KeyFile))
		if !r.options.RequireClientCert {
			config = append(config, "tls-auth-clients no")
		}
	}
	file := filepath.Join(node.dir, "redis.conf")
	node.command = append([]string{program, file}, args...)
	node.ready = func(ctx context.Context) error {
		_, err := r.Command(ctx, node, "PING")
		return err
	}
	return os.WriteFile(file, []byte(strings.Join(config, "\n")+"\n"), 0o600)
}

// publish sets the fields through which clients reach the server.
func (r *RedisServer) publish() {
	settings := &redis.UniversalOptions{
		Addrs: addrs(r.Nodes), Password: r.options.Password, TLSConfig: r.options.TLS.ClientConfig(),
	}
	if r.options.Sentinel {
		settings.Addrs, settings.MasterName = []string{r.sentinel().Addr}, SentinelMaster
		settings.SentinelPassword = r.options.Password
	}
	r.Client = redis.NewUniversalClient(settings)
	for _, addr := range settings.Addrs {
		u := url.URL{Scheme: "redis", Host: addr, Path: "/0"}
		if r.options.TLS != nil {
			u.Scheme = "rediss"
		}
		if r.options.Password != "" {
			u.User = url.UserPassword("", r.options.Password)
		}
		r.URLs = append(r.URLs, u.String())
	}
	r.URL = r.URLs[0]
}

// Command runs a command on one node.
func (r *RedisServer) Command(ctx context.Context, node *Node, args ...any) (*redis.Cmd, error) {
	if err := accepting(ctx, node.Addr); err != nil {
		return nil, err
	}
	client := redis.NewClient(&redis.Options{
		Addr: node.Addr, Password: r.options.Password, TLSConfig: r.options.TLS.ClientConfig(),
		Protocol: 2, MaxRetries: -1,
	})
	defer client.Close()
	reply := client.Do(ctx, args...)
	if err := reply.Err(); err != nil {
		return nil, fmt.Errorf("%v on %s: %w", args[0], node.Addr, err)
	}
	return reply, nil
}

// Restart stops the nodes that run, starts all on the same ports and data, and waits until the server takes writes.
func (r *RedisServer) Restart(ctx context.Context) error {
	if err := r.group.Restart(ctx); err != nil {
		return err
	}
	switch {
	case r.options.Cluster:
		return r.awaitCluster(ctx)
	case r.options.Sentinel:
		return r.awaitReplica(ctx)
	}
	return nil
}

// Close kills every node and deletes the data.
func (r *RedisServer) Close() {
	if r.Client != nil {
		_ = r.Client.Close()
	}
	r.group.Close()
}

func redisReady(ctx context.Context, url string) error {
	settings, err := redis.ParseURL(url)
	if err != nil {
		return err
	}
	if err := accepting(ctx, settings.Addr); err != nil {
		return err
	}
	client := redis.NewClient(settings)
	defer client.Close()
	return client.Ping(ctx).Err()
}
