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

// subjectsOf has a row's plans made into subjects, which compareSnapshots or compareBacklogs times.
type subjectsOf func(*trial, *source, func(name string, p plan) (subject, error)) ([]subject, error)

func compareSnapshots(of subjectsOf) func(*trial) error {
	return func(t *trial) error {
		products, err := t.products()
		if err != nil {
			return err
		}
		subjects, err := of(t, products, func(name string, p plan) (subject, error) {
			return t.snapshotTo(name, func(*source) plan { return p }, products), nil
		})
		if err != nil {
			return err
		}
		return t.compare(t.options.Runs, nil, subjects...)
	}
}

func compareBacklogs(of subjectsOf) func(*trial) error {
	return func(t *trial) error {
		products, err := t.products()
		if err != nil {
			return err
		}
		b := &backlog{t: t, source: products, passes: 1}
		subjects, err := of(t, products, b.ours)
		if err != nil {
			return err
		}
		return b.compare(subjects...)
	}
}

func (t *trial) serverAndCluster(products *source, build func(string, plan) (subject, error)) ([]subject, error) {
	const single, clustered = "One server", "Cluster"
	t.result.describe(whole(products.documents)+" products into Redis, from the start of the process. The cluster has "+
		"three masters, and the keys have no hash tag. Redis's CPU is that of the single server.", rate, cpuPerDocument)
	t.result.want(ratio(clustered, rate, single).atLeast(0.7))
	server, err := testenv.StartRedis(t.ctx, testenv.RedisOptions{Cluster: true, Volatile: true})
	if err != nil {
		return nil, err
	}
	t.later(func(context.Context) error { server.Close(); return nil })
	p, at := toRedis(products), t.addresses()
	p.at, p.cluster, at.redis = &at, server.Client.(*redis.ClusterClient), server.URL
	one, err := build(single, toRedis(products))
	if err != nil {
		return nil, err
	}
	three, err := build(clustered, p)
	return []subject{one, three}, err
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
		"reads the events, which hold no documents.", whole(products.documents)), rate, cpuPerDocument)
	t.result.want(ratio(driftless, rate, bareStream).atLeast(0.8))
	b := &backlog{t: t, source: products, passes: 1}
	ours, err := b.ours(driftless, toRedis(products))
	if err != nil {
		return err
	}
	return b.compare(ours, subject{name: bareStream, run: func() (sample, error) {
		return t.readStream(products.Collection, b.since, b.updates)
	}})
}
