package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
)

const bareScript = "Bare script"

// leastScript makes the calls of a versioned write: fence, versions, values and count. It decides nothing.
var leastScript = redis.NewScript(`
redis.call('HGET', KEYS[1], 'term')
redis.call('HMGET', KEYS[1], unpack(KEYS, 2))
local versions, values = {}, {}
for i = 1, #ARGV do
  versions[2 * i - 1], versions[2 * i], values[2 * i - 1], values[2 * i] = KEYS[i + 1], '1', KEYS[i + 1], ARGV[i]
end
redis.call('HSET', KEYS[1], unpack(versions))
redis.call('MSET', unpack(values))
return redis.call('HINCRBY', KEYS[1], 'calls', 1)`)

// scriptedKeys returns a new keyspace in a plan's Redis, which knows leastScript.
func (t *trial) scriptedKeys(p plan) (*keyspace, error) {
	keys := t.keyspaceOf(p, t.newName())
	if p.cluster == nil && p.at != nil {
		o, err := redis.ParseURL(p.at.redis)
		if err != nil {
			return nil, err
		}
		keys.client = redis.NewClient(o)
		t.later(func(context.Context) error { return keys.client.Close() })
	}
	return keys, leastScript.Load(t.ctx, keys.client).Err()
}

// script writes ready values through leastScript. A script takes keys of one hash slot, so in a cluster each key has a
// call of its own.
func (k *keyspace) script(ctx context.Context, ids []int, bodies [][]byte) error {
	perCall, tag := redisPage/4, func(int) string { return "" }
	if _, clustered := k.client.(*redis.ClusterClient); clustered {
		perCall, tag = 1, func(id int) string { return "{" + strconv.Itoa(id%16384) + "}" }
	}
	pipe := k.client.Pipeline()
	for some := range slices.Chunk(ids, perCall) {
		names, values := []string{k.ledger() + tag(some[0])}, []any{}
		for _, id := range some {
			names, values = append(names, k.prefix+tag(id)+strconv.Itoa(id)), append(values, bodies[id])
		}
		leastScript.EvalSha(ctx, pipe, names, values...)
	}
	_, err := pipe.Exec(ctx)
	return err
}

// scriptAll writes every document, while it reads the source and throws that away.
func (t *trial) scriptAll(keys *keyspace, of *source, bodies [][]byte) (sample, error) {
	watch := t.startWatch()
	sending, ctx := errgroup.WithContext(t.ctx)
	sending.SetLimit(ceilingConnections)
	for ids := range slices.Chunk(span(0, len(bodies)), redisPage) {
		sending.Go(func() error {
			return errors.Join(readPage(ctx, of.Collection, bson.M{"$gte": ids[0], "$lte": ids[len(ids)-1]}),
				keys.script(ctx, ids, bodies))
		})
	}
	err := sending.Wait()
	return watch.read(nil, len(bodies)), err
}

// bareSnapshotsOf is snapshotsOf for scriptAll.
func (t *trial) bareSnapshotsOf(of *source) builder {
	bodies, err := buildBodies(of.documents)
	return func(name string, p plan) (subject, error) {
		return subject{name: name, run: func() (sample, error) {
			keys, err := t.scriptedKeys(p)
			if err != nil {
				return nil, err
			}
			return t.scriptAll(keys, of, bodies)
		}}, err
	}
}

// bare is ours for a probe. It reads the events, and then reads and writes each page of their documents. It keeps no
// order and no position, and has no start.
func (b *backlog) bare(name string, p plan) (subject, error) {
	// Enough that the distance keeps no server waiting.
	const pagesAtOnce = 16
	t := b.t
	bodies, bodiesErr := buildBodies(b.source.documents)
	products, reachErr := t.reach(b.source, p)
	keys, err := t.scriptedKeys(p)
	if err = cmp.Or(bodiesErr, reachErr, err); err == nil {
		_, err = t.scriptAll(keys, b.source, bodies)
	}
	return subject{name: name, run: func() (sample, error) {
		watch := t.startWatch()
		sending, ctx := errgroup.WithContext(t.ctx)
		sending.SetLimit(pagesAtOnce)
		send := func(ids []int) {
			sending.Go(func() error {
				return errors.Join(readPage(ctx, products, bson.M{"$in": ids}), keys.script(ctx, ids, bodies))
			})
		}
		var page []int
		from := options.ChangeStream().SetStartAtOperationTime(&b.since).SetBatchSize(10 * redisPage)
		err := t.eachEvent(products, from, b.updates, func(event bson.Raw) {
			if len(page) == redisPage {
				send(page)
				page = nil
			}
			page = append(page, int(event.Lookup("documentKey", "_id").AsInt64()))
		})
		send(page)
		err = errors.Join(err, sending.Wait())
		return watch.read(nil, b.updates), err
	}}, err
}
