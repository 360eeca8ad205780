package bench

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

func joinFanout(t *trial) error {
	few, many := t.scaled(25_000), t.scaled(100_000)
	parents := [][]int{span(0, few), span(few, few+many)} // by brand
	products, err := t.loadWithBrands(few+many, func(id int) shop.Product {
		product := shop.NewProduct(id)
		product.BrandID = min(1, id/few)
		return product
	})
	if err != nil {
		return err
	}
	t.result.describe("A brand is renamed, and `run --once` rebuilds its products in Redis.", peakMemory, seconds, rate)
	p := toRedis(products)
	p.shape = withBrand
	d, _, err := t.deployAndSnapshot(p, products)
	if err != nil {
		return err
	}
	var subjects []subject
	for brand, ids := range parents {
		subjects = append(subjects, subject{name: whole(len(ids)) + " parents", run: func() (sample, error) {
			return t.renameBrand(d, products, shop.Brand{ID: brand, Name: t.newName()}, ids)
		}})
	}
	t.result.want(ratio(subjects[1].name, peakMemory, subjects[0].name).atMost(flatMemory))
	return t.compare(t.options.Runs, nil, subjects...)
}

func (t *trial) renameBrand(d *deployment, products *source, renamed shop.Brand, parents []int) (sample, error) {
	brands := products.Database().Collection("brands")
	if _, err := brands.ReplaceOne(t.ctx, bson.M{"_id": renamed.ID}, renamed); err != nil {
		return nil, err
	}
	watch := t.startWatch()
	p, err := d.command("run", "--once")
	if err != nil {
		return nil, err
	}
	if err := (processes{p}).succeed(t.ctx); err != nil {
		return nil, err
	}
	measured := watch.read(processes{p}, len(parents))
	for page := range slices.Chunk(parents, redisPage) {
		err := t.each(d.keys, page, func(_ int, got *document) bool { return len(got.Brand) == 1 && got.Brand[0] == renamed })
		if err != nil {
			return nil, err
		}
	}
	return measured, nil
}
