package bench

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

// backlog is a source that changes while its subjects are stopped. In each round all of them drain the same updates,
// each from its own position and into its own copy.
type backlog struct {
	t      *trial
	source *source
	passes int
	// field is the one that is updated, by default the revision.
	field string

	// These describe the present round.
	since   bson.Timestamp
	updates int
}

func (b *backlog) compare(subjects ...subject) error {
	return b.t.compare(b.t.options.Runs, func() (err error) {
		if b.since, err = b.t.nextTime(); err == nil {
			b.updates, err = b.source.revise(b.t.ctx, cmp.Or(b.field, "revision"), b.passes)
		}
		return err
	}, subjects...)
}

// drain measures from the start of the processes until readers see the last update.
func (b *backlog) drain(into replica, start func() (processes, error)) (sample, processes, error) {
	t := b.t
	before, err := t.mongoStatus(t.ctx)
	if err != nil {
		return nil, nil, err
	}
	watch := t.startWatch()
	running, err := start()
	if err != nil {
		return nil, nil, err
	}
	// Asking for one marker costs the server less than asking for all.
	for _, ids := range [][]int{{markers - 1}, span(0, markers)} {
		err := t.await(running, 50*time.Millisecond, func() error {
			return t.each(into, ids, func(_ int, d *document) bool { return d.Revision == b.source.markerRevision })
		})
		if err != nil {
			return nil, nil, err
		}
	}
	measured, err := t.finish(watch, running, into, b.source.tally, b.updates)
	if err != nil {
		return nil, nil, err
	}
	after, err := t.mongoStatus(t.ctx)
	was, is := before.Metrics.Commands, after.Metrics.Commands
	measured[queries] = float64(is.Find.Total+is.Aggregate.Total-was.Find.Total-was.Aggregate.Total) * 1000 /
		float64(b.updates)
	return measured, running, err
}

// ours brings a deployment up to date, and returns it as a subject.
func (b *backlog) ours(name string, p plan) (subject, error) {
	d, _, err := b.t.deployAndSnapshot(p, b.source)
	written := b.source.documents
	return subject{name: name, run: func() (sample, error) {
		measured, running, err := b.drain(d.replica(), d.start)
		if err == nil && p.search {
			before := written
			written, err = d.index.writes(b.t.ctx)
			measured[indexWrites] = float64(written - before)
		}
		if err == nil && p.shape["pipeline"] != nil {
			err = b.t.each(d.replica(), span(0, markers), func(id int, got *document) bool {
				return len(got.Brand) == 1 && got.Brand[0] == shop.NewBrand(shop.NewProduct(id).BrandID)
			})
		}
		if err != nil {
			return nil, err
		}
		return measured, running.stop(b.t.ctx)
	}}, err
}

// besidePeer has Driftless and the peer drain into the search server.
func (b *backlog) besidePeer(method string, wanted float64, ceilings ...subject) error {
	t := b.t
	t.result.describe(method+" Timed from the start of the process until searchable.", rate, cpuPerDocument, peakMemory)
	t.result.Charted = []metric{rate}
	ours, err := b.ours(driftless, toSearch(b.source))
	if err != nil {
		return err
	}
	subjects := append(ceilings, ours)
	for _, with := range t.tunings(forThroughput, throughputNote) {
		x, err := t.filledIndex(b.source)
		if err != nil {
			return err
		}
		t.result.want(ratio(driftless, rate, with.name).atLeast(wanted))
		subjects = append(subjects, subject{with.name, true, func() (sample, error) {
			measured, _, err := b.drain(x, func() (processes, error) { return t.startPeer(with, b.source, x, b.since) })
			return measured, err
		}})
	}
	return b.compare(subjects...)
}

func backlogDistinct(t *trial) error {
	const probe = "Bulks beside a bare stream"
	products, err := t.products()
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	x, err := t.filledIndex(products)
	if err != nil {
		return err
	}
	t.result.want(ratio(driftless, rate, prebuiltBulks).atLeast(0.9), ratio(driftless, searchCPU, peerDefault).atMost(1),
		ratio(probe, rate, prebuiltBulks), ratio(driftless, searchCPU, prebuiltBulks))
	b := &backlog{t: t, source: products, passes: 1}
	return b.besidePeer(fmt.Sprintf("One update to each of %s products. The prebuilt bulks replace every document, "+
		"with refreshes on.", whole(products.documents)), 1.7,
		subject{name: prebuiltBulks, run: func() (sample, error) { return t.refill(x) }},
		subject{name: probe, run: func() (sample, error) { return t.refillBesideStream(x, b) }})
}

func backlogHot(t *trial) error {
	const hot = 1000
	products, err := t.load(t.newDatabase(), hot+markers, shop.NewProduct)
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	b := &backlog{t: t, source: products, passes: t.scaled(catalogueSize / hot)}
	return b.besidePeer(fmt.Sprintf("%s updates to %s products, in a collection of their own.",
		whole(b.passes*hot), whole(hot)), 3)
}

var withBrand = object{"pipeline": []object{
	{"$lookup": object{"from": "brands", "localField": "brand_id", "foreignField": "_id", "as": "brand"}},
}}

func backlogShaped(t *trial) error {
	const plain, filtered, joined = "Plain", "Filtered", "Joined"
	products, err := t.loadWithBrands(max(2*markers, t.scaled(50_000)), shop.NewProduct)
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	t.result.describe(fmt.Sprintf("One update to each of %s products, into search. Every product passes the filter, "+
		"and the join is one `$lookup` by `_id`.", whole(products.documents)), rate, queries, cpuPerDocument, peakMemory)
	t.result.want(ratio(joined, rate, plain).atLeast(0.5), ratio(filtered, rate, plain),
		value(filtered, queries).atMost(100), value(joined, queries).atMost(100))
	shapes := map[string]object{filtered: {"filter": object{"stock": object{"$gte": 0}}}, joined: withBrand}
	b := &backlog{t: t, source: products, passes: 1}
	var subjects []subject
	for _, name := range []string{plain, filtered, joined} {
		p := toSearch(products)
		p.shape = shapes[name]
		s, err := b.ours(name, p)
		if err != nil {
			return err
		}
		subjects = append(subjects, s)
	}
	return b.compare(subjects...)
}

func backlogUnused(t *trial) error {
	const used, unused = "Used field", "Unused field"
	products, err := t.loadWithBrands(max(2*markers, t.scaled(50_000)), shop.NewProduct)
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	t.result.describe(fmt.Sprintf("One update to the stock of each of %s products with a join, into search. One mapping "+
		"excludes the stock. The last %d updates, which show the end, are to a field that both use.",
		whole(products.documents), markers), rate, indexWrites)
	t.result.want(ratio(unused, rate, used).atLeast(3), value(unused, indexWrites).atMost(markers))
	b := &backlog{t: t, source: products, passes: 1, field: "stock"}
	var subjects []subject
	for _, name := range []string{used, unused} {
		p := toSearch(products)
		if p.shape = withBrand; name == unused {
			p.shape = object{"pipeline": withBrand["pipeline"], "exclude": []string{"stock"}}
		}
		s, err := b.ours(name, p)
		if err != nil {
			return err
		}
		subjects = append(subjects, s)
	}
	return b.compare(subjects...)
}
