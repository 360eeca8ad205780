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

// serverAndCluster makes subjects of Driftless and of a probe, for the single Redis and for a cluster that it starts.
func (t *trial) serverAndCluster(products *source, ours, probe builder) (subjects []subject, _ error) {
	t.result.describe(whole(products.documents)+" products into Redis, from the start of the process. The cluster has "+
		"three masters, and the keys have no hash tag. Redis's CPU is that of the single server.", rate, cpuPerDocument)
	server, err := testenv.StartRedis(t.ctx, testenv.RedisOptions{Cluster: true, Volatile: true})
	if err != nil {
		return nil, err
	}
	t.later(func(context.Context) error { server.Close(); return nil })
	p, at := toRedis(products), t.addresses()
	p.at, p.cluster, at.redis = &at, server.Client.(*redis.ClusterClient), server.URL
	for _, c := range []struct {
		name  string
		build builder
		bound float64
	}{{driftless, ours, 0.7}, {bareScript, probe, 0}} {
		one, oneErr := c.build(c.name+", one server", toRedis(products))
		three, err := c.build(c.name+", cluster", p)
		if err = errors.Join(oneErr, err); err != nil {
			return nil, err
		}
		t.result.want(ratio(three.name, rate, one.name).atLeast(c.bound))
		subjects = append(subjects, one, three)
	}
	return subjects, nil
}

func clusterSnapshot(t *trial) error {
	products, err := t.products()
	if err != nil {
		return err
	}
	subjects, err := t.serverAndCluster(products, t.snapshotsOf(products), t.bareSnapshotsOf(products))
	if err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, subjects...)
}

func clusterBacklog(t *trial) error {
	products, err := t.products()
	if err != nil {
		return err
	}
	b := &backlog{t: t, source: products, passes: 1}
	subjects, err := t.serverAndCluster(products, b.ours, b.bare)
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
	const withDocuments = bareStream + " with documents"
	t.result.want(ratio(driftless, rate, bareStream).atLeast(0.8), ratio(bareScript, rate, bareStream),
		ratio(driftless, rate, withDocuments))
	b := &backlog{t: t, source: products, passes: 1}
	ours, oursErr := b.ours(driftless, toRedis(products))
	probe, err := b.bare(bareScript, toRedis(products))
	if err = errors.Join(oursErr, err); err != nil {
		return err
	}
	return b.compare(ours, probe, subject{name: bareStream, run: func() (sample, error) {
		return t.readStream(products.Collection, b.since, b.updates, options.Default)
	}}, subject{name: withDocuments, rival: true, run: func() (sample, error) {
		// The first tenth will do, at a query for each event.
		return t.readStream(products.Collection, b.since, b.updates/10, options.UpdateLookup)
	}})
}
