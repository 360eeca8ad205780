package bench

import (
	"errors"
	"fmt"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

// flatMemory is how much more memory still counts as the same.
const flatMemory = 1.2

func snapshotSearch(t *trial) error {
	products, err := t.products()
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	t.result.describe(fmt.Sprintf("%s products of about 900 bytes, from the start of the process. The prebuilt bulks "+
		"have 4 MB and go over three connections. They, Driftless and a tuned peer write with refreshes off.",
		whole(products.documents)), rate, cpuPerDocument, peakMemory)
	t.result.Charted = t.result.Columns
	t.result.want(ratio(driftless, rate, prebuiltBulks).atLeast(0.9), ratio(driftless, rate, peerDefault).atLeast(1.5),
		ratio(driftless, rate, peerTuned), ratio(driftless, searchCPU, prebuiltBulks),
		value(driftless, peakMemory).atMost(150))
	subjects := []subject{
		{name: prebuiltBulks, run: func() (sample, error) {
			return t.fill(t.nameIndex(t.newName()), t.bulks, products.documents)
		}},
		t.snapshotTo(driftless, toSearch, products),
	}
	for _, with := range t.tunings(forThroughput, throughputNote) {
		t.result.want(ratio(driftless, cpuPerDocument, with.name).atMost(0.08),
			ratio(driftless, peakMemory, with.name).atMost(0.25))
		subjects = append(subjects, subject{with.name, true, func() (sample, error) {
			return t.peerSnapshot(with, products)
		}})
	}
	if err := t.rehearse(subjects...); err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, subjects...)
}

func (t *trial) deployAndSnapshot(p plan, of *source) (*deployment, sample, error) {
	d, err := t.deploy(p)
	if err != nil {
		return nil, nil, err
	}
	measured, err := d.snapshot(of)
	return d, measured, err
}

func (t *trial) snapshotTo(name string, sink func(*source) plan, of *source) subject {
	return subject{name: name, run: func() (sample, error) {
		_, measured, err := t.deployAndSnapshot(sink(of), of)
		return measured, err
	}}
}

// builder makes a subject of a plan.
type builder func(name string, p plan) (subject, error)

func (t *trial) snapshotsOf(of *source) builder {
	return func(name string, p plan) (subject, error) {
		return t.snapshotTo(name, func(*source) plan { return p }, of), nil
	}
}

func snapshotRedis(t *trial) error {
	products, err := t.products()
	if err != nil {
		return err
	}
	bodies, bodiesErr := buildBodies(products.documents)
	probe, err := t.bareSnapshotsOf(products)(bareScript, toRedis(products))
	if err = errors.Join(bodiesErr, err); err != nil {
		return err
	}
	t.result.describe(whole(products.documents)+" products. The ceiling sends ready values, 1,000 at a time over three "+
		"connections. The bare script also reads the source, and makes a versioned write's calls.",
		rate, cpuPerDocument, peakMemory, ledgerBytes)
	t.result.Charted = []metric{rate}
	t.result.want(ratio(driftless, rate, pipelinedSet).atLeast(0.4), ratio(bareScript, rate, pipelinedSet))
	return t.compare(t.shortRuns(), nil,
		subject{name: pipelinedSet, run: func() (sample, error) { return t.setAll(bodies) }},
		probe,
		subject{name: driftless, run: func() (sample, error) {
			d, measured, err := t.deployAndSnapshot(toRedis(products), products)
			if err != nil {
				return nil, err
			}
			size, err := t.redis.MemoryUsage(t.ctx, d.keys.ledger(), 0).Result()
			measured[ledgerBytes] = float64(size) / float64(products.documents)
			return measured, err
		}})
}

// snapshotAndVerify measures one snapshot, and then verify on its result.
func (t *trial) snapshotAndVerify(variant string, p plan, of *source, verifications int) error {
	defer t.cleanUpTo(len(t.cleanups))
	d, err := t.deploy(p)
	if err != nil {
		return err
	}
	if !t.runOnce(subject{name: "Snapshot, " + variant, run: func() (sample, error) { return d.snapshot(of) }}) {
		return nil
	}
	return t.compare(verifications, nil,
		subject{name: "Verify, " + variant, run: func() (sample, error) { return d.verify(of) }})
}

func verifyCost(t *trial) error {
	products, err := t.products()
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	t.result.describe(whole(products.documents)+" products: one snapshot, and then `verify` with no service running.",
		seconds, peakMemory)
	t.result.want(ratio("Verify, search", seconds, "Snapshot, search").atMost(1),
		ratio("Verify, search", subjectCPU, "Snapshot, search").atMost(1.5),
		ratio("Verify, Redis", seconds, "Snapshot, Redis").atMost(1))
	const sending, fetching = "Bare read and bulks", "Bare read and _mget"
	t.result.want(ratio(fetching, subjectCPU, sending))
	return errors.Join(t.snapshotAndVerify("search", toSearch(products), products, t.options.Runs),
		t.snapshotAndVerify("Redis", toRedis(products), products, t.options.Runs),
		t.compare(1, nil, subject{name: sending, run: func() (sample, error) {
			x := t.nameIndex(t.newName())
			return t.moveBytes(products, func() error { return errors.Join(x.create(t.ctx), t.sendBulks(x, t.bulks)) })
		}}, subject{name: fetching, run: func() (sample, error) {
			return t.moveBytes(products, func() error { return t.fetchAll(t.seed, products.documents) })
		}}))
}

func memory(t *trial) error {
	few, err := t.products()
	if err != nil {
		return err
	}
	small, large := whole(few.documents), whole(10*few.documents)
	t.result.describe("Snapshots to search, and one snapshot and one `verify` of each size in Redis.", peakMemory, rate)
	t.logf("loading %s products", large)
	many, err := t.load(t.newDatabase(), 10*few.documents, shop.NewProduct)
	if err != nil {
		return err
	}
	for _, work := range []string{"Snapshot, search, ", "Snapshot, Redis, ", "Verify, Redis, "} {
		t.result.want(ratio(work+large, peakMemory, work+small).atMost(flatMemory))
	}
	return errors.Join(
		t.compare(t.options.Runs, nil,
			t.snapshotTo("Snapshot, search, "+small, toSearch, few), t.snapshotTo("Snapshot, search, "+large, toSearch, many)),
		t.snapshotAndVerify("Redis, "+small, toRedis(few), few, 1),
		t.snapshotAndVerify("Redis, "+large, toRedis(many), many, 1))
}
