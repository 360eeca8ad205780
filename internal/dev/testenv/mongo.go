package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// MongoOptions describes a private MongoDB. The zero value is a one-node replica set with fail points enabled.
type MongoOptions struct {
	Version    string
	Standalone bool // no replica set
	Members    int  // of the replica set, or of each shard; default 1
	Shards     int  // above 0: that many shards, a config server and two mongos
	TinyOplog  bool // 1 MB, for RollOplog

	Auth              bool // require passwords; URI holds that of the user "root"
	TLS               *CA  // require TLS
	RequireClientCert bool

	CacheMB int      // default 256
	Plain   bool     // no tuning for tests, no fail points, and data on disk
	Args    []string // more arguments for each mongod
}

// MongoServer is a private MongoDB. Its Nodes are the mongod processes, set by set, and then the mongos.
type MongoServer struct {
	*group
	URI     string        // all that a client needs, the password and the TLS files too
	BareURI string        // without credentials and TLS options
	Client  *mongo.Client // connected through URI
	Routers []*Node       // the mongos, which URI lists all

	options  MongoOptions
	password string
	sets     []replicaSet // with shards, the config server comes first
}

type replicaSet struct {
	name    string
	role    string // mongod's flag for its part in a sharded cluster, if any
	members []*Node
}

// PrivateMongo starts a MongoDB that lasts as long as the test.
func PrivateMongo(tb testing.TB, options MongoOptions) *MongoServer {
	tb.Helper()
	needServer(tb)
	server, err := StartMongo(tb.Context(), options)
	Must(tb, err)
	tb.Cleanup(server.Close)
	return server
}

// StartMongo starts a MongoDB and waits until it takes writes.
func StartMongo(ctx context.Context, options MongoOptions) (*MongoServer, error) {
	if options.Standalone && (options.Members > 1 || options.Shards > 0 || options.TinyOplog) {
		return nil, errors.New("a standalone MongoDB has no members, shards or oplog")
	}
	if options.Auth && options.Shards > 0 {
		return nil, errors.New("the options Auth and Shards cannot be combined")
	}
	release, err := chooseRelease(options.Version, "DRIFTLESS_TEST_MONGODB_VERSION", MongoDB8, MongoDB7, MongoDB6)
	if err != nil {
		return nil, err
	}
	mongod, err := release.program(ctx, "mongodb", "mongod")
	if err != nil {
		return nil, err
	}
	g, err := newGroup(options.Plain)
	if err != nil {
		return nil, err
	}
	m := &MongoServer{group: g, options: options}
	if err = m.plan(mongod); err == nil {
		err = m.boot(ctx)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// plan lays out the nodes and their commands.
func (m *MongoServer) plan(mongod string) error {
	m.sets = []replicaSet{{name: "rs0"}}
	if m.options.Shards > 0 {
		m.sets = []replicaSet{{name: "config", role: "--configsvr"}}
		for i := range m.options.Shards {
			m.sets = append(m.sets, replicaSet{name: "shard" + strconv.Itoa(i), role: "--shardsvr"})
		}
	}
	if m.options.Auth {
		if err := os.WriteFile(filepath.Join(m.dir, "keyfile"), []byte(rand.Text()), 0o600); err != nil {
			return err
		}
	}
	for i := range m.sets {
		set := &m.sets[i]
		for len(set.members) == 0 || len(set.members) < m.options.Members && set.role != "--configsvr" {
			node, err := m.addMongoNode(mongod)
			if err != nil {
				return err
			}
			node.command = slices.Concat(node.command, m.mongodArgs(node, set), m.options.Args)
			set.members = append(set.members, node)
		}
	}
	if m.options.Shards == 0 {
		return nil
	}
	for range 2 {
		router, err := m.addMongoNode(filepath.Join(filepath.Dir(mongod), "mongos"))
		if err != nil {
			return err
		}
		router.command = append(router.command, "--configdb", m.sets[0].seeds(),
			"--setParameter", "mongosShutdownTimeoutMillisForSignaledShutdown=0")
		m.Routers = append(m.Routers, router)
	}
	return nil
}

// addMongoNode adds a node with the arguments that mongod and mongos share.
func (m *MongoServer) addMongoNode(program string) (*Node, error) {
	node, err := m.addNode(filepath.Base(program))
	if err != nil {
		return nil, err
	}
	args := []string{program, "--bind_ip", "127.0.0.1", "--port", strconv.Itoa(node.port), "--nounixsocket"}
	if !m.options.Plain {
		args = append(args, "--quiet", "--slowms", "10000",
			"--setParameter", "enableTestCommands=1", "--setParameter", "diagnosticDataCollectionEnabled=false")
	}
	if m.options.Auth {
		args = append(args, "--keyFile", filepath.Join(m.dir, "keyfile"))
	}
	if ca := m.options.TLS; ca != nil {
		args = append(args, "--tlsMode", "requireTLS", "--tlsCAFile", ca.File,
			"--tlsCertificateKeyFile", ca.Server.BundleFile)
		if !m.options.RequireClientCert {
			args = append(args, "--tlsAllowConnectionsWithoutCertificates")
		}
	}
	node.command = args
	node.ready = func(ctx context.Context) error { return m.Command(ctx, node, bson.D{{Key: "ping", Value: 1}}, nil) }
	return node, nil
}

func (m *MongoServer) mongodArgs(node *Node, set *replicaSet) []string {
	args := []string{"--dbpath", node.dir, "--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"}
	if !m.options.Plain {
		args = append(args, "--wiredTigerCacheSizeGB", fmt.Sprint(float64(cmp.Or(m.options.CacheMB, 256))/1024),
			// By default each server claims 200 MB of journal files at its start.
			"--wiredTigerEngineConfigString", "log=(prealloc=false,file_max=10MB)")
	}
	if m.options.Standalone {
		return args
	}
	args = append(args, "--replSet", set.name)
	if set.role != "" {
		args = append(args, set.role)
	}
	switch {
	case m.options.TinyOplog && set.role != "--configsvr":
		args = append(args, "--oplogSize", "1", "--syncdelay", "1") // truncation waits for a checkpoint
	case !m.options.Plain:
		args = append(args, "--oplogSize", "990")
	}
	return args
}

func (s replicaSet) seeds() string { return s.name + "/" + strings.Join(addrs(s.members), ",") }

// boot starts the nodes for the first time and joins them together.
func (m *MongoServer) boot(ctx context.Context) error {
	if err := startNodes(ctx, m.Nodes[:len(m.Nodes)-len(m.Routers)]); err != nil {
		return err
	}
	for _, set := range m.sets {
		if err := m.initiate(ctx, set); err != nil {
			return fmt.Errorf("initiate %s: %w", set.name, err)
		}
	}
	if err := m.AwaitMembers(ctx); err != nil {
		return err
	}
	if m.options.Auth {
		if err := m.createRoot(ctx); err != nil {
			return err
		}
	}
	if m.Routers != nil {
		if err := m.Routers[0].Restart(ctx); err != nil {
			return err
		}
		for _, shard := range m.sets[1:] {
			if err := m.Command(ctx, m.Routers[0], bson.D{{Key: "addShard", Value: shard.seeds()}}, nil); err != nil {
				return fmt.Errorf("add %s: %w", shard.name, err)
			}
		}
		// A mongos of 6.0 that was already running would take up to half a minute to learn of the shards.
		if err := startNodes(ctx, m.Routers[1:]); err != nil {
			return err
		}
	}
	m.setURIs()
	var err error
	m.Client, err = mongo.Connect(options.Client().ApplyURI(m.URI))
	return err
}

func (m *MongoServer) initiate(ctx context.Context, set replicaSet) error {
	if m.options.Standalone {
		return nil
	}
	var members bson.A
	for i, node := range set.members {
		members = append(members, bson.M{"_id": i, "host": node.Addr})
	}
	config := bson.M{"_id": set.name, "members": members, "configsvr": set.role == "--configsvr"}
	if len(members) > 1 {
		config["settings"] = bson.M{"electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500}
	}
	return m.Command(ctx, set.members[0], bson.D{{Key: "replSetInitiate", Value: config}}, nil)
}

// createRoot uses MongoDB's leave to make the first user from loopback without a password.
func (m *MongoServer) createRoot(ctx context.Context) error {
	primary, err := m.Primary(ctx)
	if err != nil {
		return err
	}
	password := rand.Text()
	err = m.Command(ctx, primary, bson.D{
		{Key: "createUser", Value: "root"}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{"root"}},
		{Key: "writeConcern", Value: bson.M{"w": len(m.Nodes)}},
	}, nil)
	m.password = password
	return err
}

func (m *MongoServer) setURIs() {
	uri := url.URL{Scheme: "mongodb", Host: strings.Join(addrs(m.Nodes), ","), Path: "/"}
	query := url.Values{}
	if m.Routers != nil {
		uri.Host = strings.Join(addrs(m.Routers), ",")
	} else if !m.options.Standalone {
		query.Set("replicaSet", m.sets[0].name)
	}
	uri.RawQuery = query.Encode()
	m.BareURI = uri.String()
	if m.options.Auth {
		uri.User = url.UserPassword("root", m.password)
	}
	if ca := m.options.TLS; ca != nil {
		query.Set("tls", "true")
		query.Set("tlsCAFile", ca.File)
		query.Set("tlsCertificateKeyFile", ca.Client.BundleFile)
	}
	uri.RawQuery = query.Encode()
	m.URI = uri.String()
}

// Restart stops the nodes that run, starts all on the same ports and data, and waits until the server takes writes.
func (m *MongoServer) Restart(ctx context.Context) error {
	if err := m.group.Restart(ctx); err != nil {
		return err
	}
	return m.AwaitMembers(ctx)
}

// Close kills every node and deletes the data.
func (m *MongoServer) Close() {
	if m.Client != nil {
		disconnect(m.Client)
	}
	m.group.Close()
}

// disconnect closes a client without waiting for a server that may be down.
func disconnect(client *mongo.Client) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = client.Disconnect(ctx)
}

func mongoWritable(ctx context.Context, uri string) error {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		return err
	}
	defer disconnect(client)
	return client.Ping(ctx, nil)
}
