package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const oneServer, wholeCluster = "One server", "Cluster"

// serverAndCluster makes a subject for the single Redis, and one for a cluster that it starts.
func (t *trial) serverAndCluster(products *source, build builder) ([]subject, *redis.ClusterClient, error) {
	t.result.describe(whole(products.documents)+" products into Redis, from the start of the process. The cluster has "+
		"three masters, and the keys have no hash tag. Redis's CPU is that of the single server.", rate, cpuPerDocument)
	t.result.want(ratio(wholeCluster, rate, oneServer).atLeast(0.7))
	server, err := testenv.StartRedis(t.ctx, testenv.RedisOptions{Cluster: true, Volatile: true})
	if err != nil {
		return nil, nil, err
	}
	t.later(func(context.Context) error { server.Close(); return nil })
	p, at := toRedis(products), t.addresses()
	p.at, p.cluster, at.redis = &at, server.Client.(*redis.ClusterClient), server.URL
	one, oneErr := build(oneServer, toRedis(products))
	three, err := build(wholeCluster, p)
	return []subject{one, three}, p.cluster, errors.Join(oneErr, err)
}

func clusterSnapshot(t *trial) error {
	const probeOne, probeThree = bareScript + ", one server", bareScript + ", cluster"
	products, err := t.products()
	if err != nil {
		return err
	}
	bodies, bodiesErr := buildBodies(products.documents)
	subjects, cluster, err := t.serverAndCluster(products, t.snapshotsOf(products))
	if err = errors.Join(bodiesErr, err); err != nil {
		return err
	}
	t.result.want(ratio(probeThree, rate, probeOne))
	return t.compare(t.options.Runs, nil, append(subjects, subject{name: probeOne, run: func() (sample, error) {
		return t.scriptAll(t.nameKeyspace(t.newName()), products, bodies)
	}}, subject{name: probeThree, run: func() (sample, error) {
		return t.scriptAll(t.wholeCluster(cluster, t.newName()), products, bodies)
	}})...)
}

func clusterBacklog(t *trial) error {
	products, err := t.products()
	if err != nil {
		return err
	}
	b := &backlog{t: t, source: products, passes: 1}
	subjects, _, err := t.serverAndCluster(products, b.ours)
	if err != nil {
		return err
	}
	return b.compare(subjects...)
}

func shardedBacklog(t *trial) error {
	server, err := testenv.StartMongo(t.ctx, testenv.MongoOptions{Shards: 2, Plain: true})
	if err != nil {
		return err
	}
	t.later(func(context.Context) error { server.Close(); return nil })
	sharded, servers := *t.lab, *t.servers
	sharded.servers, sharded.prefix, servers.MongoURI = &servers, t.prefix+"s", "mongodb://"+server.Routers[0].Addr
	sharded.serverPIDs = map[metric]int{redisCPU: t.serverPIDs[redisCPU]}
	if sharded.mongo, err = mongo.Connect(options.Client().ApplyURI(servers.MongoURI)); err != nil {
		return err
	}
	t.lab = &sharded
	t.later(t.mongo.Disconnect)

	db := t.newDatabase()
	err = t.mongo.Database("admin").RunCommand(t.ctx, bson.D{
		{Key: "shardCollection", Value: db.Name() + ".products"}, {Key: "key", Value: bson.M{"_id": "hashed"}},
	}).Err()
	products, loadErr := t.load(db, t.scaled(catalogueSize), shop.NewProduct)
	if err = errors.Join(err, loadErr); err != nil {
		return err
	}
	t.result.describe(fmt.Sprintf("One update to each of %s products on two shards, into Redis. The bare stream only "+
		"reads the events, which hold no documents unless it looks them up.", whole(products.documents)), rate,
		cpuPerDocument)
	const withDocuments, withReads = bareStream + " with documents", bareStream + " and reads by _id"
	t.result.want(ratio(driftless, rate, bareStream).atLeast(0.8), ratio(withReads, rate, bareStream),
		ratio(driftless, rate, withDocuments))
	b := &backlog{t: t, source: products, passes: 1}
	ours, err := b.ours(driftless, toRedis(products))
	if err != nil {
		return err
	}
	return b.compare(ours, subject{name: bareStream, run: func() (sample, error) {
		return t.readStream(products.Collection, b.since, b.updates, options.Default)
	}}, subject{name: withReads, run: func() (sample, error) {
		return t.readChanged(b)
	}}, subject{name: withDocuments, rival: true, run: func() (sample, error) {
		// The first tenth will do, at a query for each event.
		return t.readStream(products.Collection, b.since, b.updates/10, options.UpdateLookup)
	}})
}
