package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

const (
	documentsPerMapping = 10
	// With a command for each update, the writers do not reach their rate beside a hundred busy indexes.
	updatesPerCommand = 25
)

// dealProducts deals documentsPerMapping products to each of so many collections, in turn.
func (t *trial) dealProducts(db *mongo.Database, count int) (collections []*mongo.Collection, names []string, _ error) {
	for i := range count {
		c := db.Collection(fmt.Sprint("other", i))
		withImages := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true})
		err := errors.Join(db.CreateCollection(t.ctx, c.Name(), withImages),
			shop.Load(t.ctx, c, documentsPerMapping, func(n int) shop.Product { return shop.NewProduct(n*count + i) }))
		if err != nil {
			return nil, nil, err
		}
		collections, names = append(collections, c), append(names, db.Name()+"."+c.Name())
	}
	return collections, names, nil
}

func mappingsStart(t *trial) error {
	few := max(2, t.scaled(30))
	t.result.describe(fmt.Sprintf("Each mapping takes %d products into an index of its own. "+
		"Timed until all are published.", documentsPerMapping), seconds, mongoTraffic, peakMemory)
	first, err := t.load(t.newDatabase(), documentsPerMapping, shop.NewProduct)
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	_, names, err := t.dealProducts(first.Database(), 10*few-1)
	if err != nil {
		return err
	}
	starting := func(count int) subject {
		return subject{name: whole(count) + " mappings", run: func() (sample, error) {
			return t.startMappings(first, names[:count-1])
		}}
	}
	small, large := starting(few), starting(10*few)
	for _, m := range t.result.Columns {
		t.result.want(ratio(large.name, m, small.name).atMost(12))
	}
	if err := t.rehearse(small); err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, small, large)
}

func (t *trial) startMappings(first *source, others []string) (sample, error) {
	p := toSearch(first)
	p.others = others
	d, err := t.deploy(p)
	if err != nil {
		return nil, err
	}
	before, err := t.mongoStatus(t.ctx)
	if err != nil {
		return nil, err
	}
	measured, err := d.snapshot(first)
	if err != nil {
		return nil, err
	}
	after, err := t.mongoStatus(t.ctx)
	was, is := before.Network, after.Network
	measured[mongoTraffic] = float64(is.BytesIn+is.BytesOut-was.BytesIn-was.BytesOut) / 1e6
	return measured, errors.Join(err, d.othersHold(tally{documents: len(others) * documentsPerMapping}))
}

// othersHold checks the sum over the indexes of the other mappings.
func (d *deployment) othersHold(want tally) error {
	all := &index{d.t.servers, d.name + "-*"}
	if err := all.expose(d.t.ctx); err != nil {
		return err
	}
	got, err := all.tally(d.t.ctx, want.documents)
	if err == nil && got != want {
		return fmt.Errorf("%w: the indexes have %+v, and the source %+v", errNotYet, got, want)
	}
	return err
}

// crowd is a deployment of a hundred mappings. The first joins one brand to all its products, and the others get the
// writes.
type crowd struct {
	*deployment
	products    *source
	collections []*mongo.Collection
	tally
}

func mappingsDisturbed(t *trial) error {
	const others, window, longer = 99, 8 * time.Second, 5
	parents := t.scaled(100_000)
	t.result.describe(fmt.Sprintf("1,000 updates a second, %d to a command, go round %d mappings into search for %s. "+
		"Their collections have images, and their indexes are refreshed every 30 s. "+
		"1 in %d is timed until a read by id returns it. In the disturbed runs one of their indexes is write-blocked, "+
		"and is not timed, while the hundredth mapping follows the renaming of a brand with %s products.",
		updatesPerCommand, others, t.window(window), flood.probeEvery, whole(parents)),
		p99Delay, medianDelay, writeRate, peakMemory)
	products, err := t.loadWithBrands(parents, func(id int) shop.Product {
		product := shop.NewProduct(id)
		product.BrandID = 0
		return product
	})
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	c, p := &crowd{products: products, tally: tally{documents: others * documentsPerMapping}}, toSearch(products)
	p.shape = withBrand
	if c.collections, p.others, err = t.dealProducts(products.Database(), others); err != nil {
		return err
	}
	if c.deployment, _, err = t.deployAndSnapshot(p, products); err != nil {
		return err
	}
	calm := subject{name: "Undisturbed", run: func() (sample, error) { return c.measure(window, false) }}
	disturbed := subject{name: "Disturbed", run: func() (sample, error) { return c.measure(window, true) }}
	long := subject{fmt.Sprintf("Disturbed %d times as long", longer), true, func() (sample, error) {
		return c.measure(longer*window, true)
	}}
	t.result.want(ratio(disturbed.name, p99Delay, calm.name).atMost(3),
		ratio(long.name, peakMemory, disturbed.name).atMost(flatMemory), value(disturbed.name, writeRate).atLeast(950))
	if err := t.rehearse(calm); err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, calm, disturbed, long)
}

func (c *crowd) measure(window time.Duration, disturbed bool) (sample, error) {
	t, load := c.t, flood
	load.documents, load.together = c.documents, updatesPerCommand
	indexOf := func(id int) *index { return c.other(id % len(c.collections)) }
	path := writePath{
		made:  &c.revisions,
		fetch: func(ctx context.Context, ids []int) ([]*document, error) { return c.index.fetchFrom(ctx, ids, indexOf) },
		update: func(ctx context.Context, ids []int) error {
			var writes []mongo.ClientBulkWrite
			for _, id := range ids {
				to := c.collections[id%len(c.collections)]
				writes = append(writes, mongo.ClientBulkWrite{Database: to.Database().Name(), Collection: to.Name(),
					Model: mongo.NewClientUpdateOneModel().SetFilter(bson.M{"_id": id}).SetUpdate(nextRevision)})
			}
			_, err := t.mongo.BulkWrite(ctx, writes)
			return err
		},
		untimed: func(id int) bool { return id%len(c.collections) == 0 },
	}
	setBlock := func(blocked bool) error {
		return c.other(0).call(t.ctx, http.MethodPut, "/_settings", object{"blocks.write": blocked}, nil)
	}
	running, err := c.start()
	if err != nil {
		return nil, err
	}
	if _, _, err := t.observe(load, path, c.documents); err != nil {
		return nil, running.explain(err)
	}
	watch, renamed := t.startWatch(), shop.Brand{Name: t.newName()}
	if disturbed {
		_, err := c.products.Database().Collection("brands").ReplaceOne(t.ctx, bson.M{"_id": renamed.ID}, renamed)
		if err = errors.Join(err, setBlock(true)); err != nil {
			return nil, err
		}
	}
	delays, achieved, err := t.observe(load, path, int(t.window(window)/load.interval))
	measured := watch.read(running, 0)
	measured[medianDelay], measured[p99Delay] = quantile(delays, 0.5), quantile(delays, 0.99)
	measured[writeRate] = achieved
	if err = errors.Join(err, setBlock(false)); err != nil {
		return nil, running.explain(err)
	}
	err = t.await(running, time.Second, func() error {
		var sampled []int
		for id := c.products.documents - 1; disturbed && id >= 0; id -= 1 + c.products.documents/100 {
			sampled = append(sampled, id)
		}
		if err := c.othersHold(c.tally); err != nil || !disturbed {
			return err
		}
		return t.each(c.index, sampled, func(_ int, d *document) bool { return len(d.Brand) == 1 && d.Brand[0] == renamed })
	})
	return measured, errors.Join(err, running.stop(t.ctx))
}
