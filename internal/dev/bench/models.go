package bench

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func snapshotSortedSet(t *trial) error {
	const asStrings, asMembers = "Strings", "One sorted set"
	products, err := t.products()
	if err != nil {
		return err
	}
	t.result.describe(whole(products.documents)+" products, scored by price.", rate, cpuPerDocument, peakMemory)
	t.result.want(ratio(asMembers, rate, asStrings).atLeast(1))
	return t.compare(t.shortRuns(), nil, t.snapshotTo(asStrings, toRedis, products),
		subject{name: asMembers, run: func() (sample, error) {
			p := toRedis(products)
			p.location, p.inRedis = "top", object{"type": "zset", "score": "{{price}}"}
			d, err := t.deploy(p)
			if err != nil {
				return nil, err
			}
			watch := t.startWatch()
			running, err := d.publish()
			if err != nil {
				return nil, err
			}
			measured := watch.read(running, products.documents)
			if count, err := t.redis.ZCard(t.ctx, d.keys.prefix+"top").Result(); int(count) != products.documents {
				return nil, errors.Join(err, fmt.Errorf("the set has %d members", count))
			}
			return measured, running.stop(t.ctx)
		}})
}

func embeddings(t *trial) error {
	const (
		dimensions, batch, parallelism, callTime = 384, 32, 4, 50 * time.Millisecond
		allowed, first                           = "What the model allows", "First snapshot"
		rebuild, inSource                        = "Rebuild with the same texts", "Vectors in the source"
	)
	documents := t.scaled(30_000)
	t.result.describe(fmt.Sprintf("%s products to Redis, each with a text of its own and a vector of %d numbers. "+
		"The model is a fake that takes %s for each of %d calls at once, with %d texts in a call.",
		whole(documents), dimensions, callTime, parallelism, batch), rate, modelCalls, peakMemory)
	t.result.want(ratio(first, rate, allowed).atLeast(0.8), ratio(rebuild, rate, inSource).atLeast(0.5),
		value(rebuild, modelCalls))
	model := testenv.StartFakeModel(dimensions)
	defer model.Close()
	model.Delay = callTime
	products, err := t.load(t.newDatabase(), documents, shop.NewProduct)
	if err != nil {
		return err
	}
	withVectors := &source{Collection: t.newDatabase().Collection("products"), tally: products.tally}
	type vectored struct {
		Product shop.Product `bson:",inline"`
		Vector  []float64
	}
	if err := shop.Load(t.ctx, withVectors.Collection, documents, func(id int) vectored {
		return vectored{shop.NewProduct(id), testenv.FakeVector("fake", strconv.Itoa(id), dimensions)}
	}); err != nil {
		return err
	}

	p := toRedis(products)
	p.embedders = object{"fake": object{"url": model.URL + "/v1", "model": "fake"}}
	p.shape = object{"embed": object{"using": "fake", "from": []string{"sku", "description"}, "to": "vector"}}
	counted := func(d *deployment) (sample, error) {
		before := model.Calls.Load()
		measured, err := d.snapshot(products)
		if err == nil {
			measured[modelCalls] = float64(model.Calls.Load() - before)
		}
		return measured, err
	}
	embedded, err := t.deploy(p)
	if err == nil {
		_, err = counted(embedded)
	}
	if err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil,
		subject{name: allowed, run: func() (sample, error) {
			return sample{rate: batch * parallelism / callTime.Seconds()}, nil
		}},
		subject{name: first, run: func() (sample, error) {
			d, err := t.deploy(p)
			if err != nil {
				return nil, err
			}
			return counted(d)
		}},
		subject{name: rebuild, run: func() (sample, error) {
			p.shape["exclude"] = t.newName() // no such field, but another definition
			if err := embedded.writeConfig(); err != nil {
				return nil, err
			}
			measured, err := counted(embedded)
			if err == nil && measured[modelCalls] > 0 {
				err = fmt.Errorf("it made %v calls", measured[modelCalls])
			}
			return measured, err
		}},
		t.snapshotTo(inSource, toRedis, withVectors))
}
