package bench

import (
	"fmt"

	"github.com/driftless-sync/driftless/internal/state"
)

var partitionCounts = []int{1, 2, 4}

// evenShare is how far, in percent, a process's share may be from 1/N.
const evenShare = 15

// inPartitions states what both rows want of N processes, and returns their name and plan.
func (t *trial) inPartitions(count int, products *source, skews ...metric) (string, plan) {
	name, p := fmt.Sprint("N = ", count), toRedis(products)
	p.partitions = count
	if count > 1 {
		for _, skew := range skews {
			t.result.want(value(name, skew).atMost(evenShare))
		}
	}
	return name, p
}

func partitionsSnapshot(t *trial) error {
	products, err := t.products()
	if err != nil {
		return err
	}
	t.result.describe(whole(products.documents)+" products into Redis, by N processes that share the machine. Skew is "+
		"the furthest that a share is from 1/N, in percent of 1/N.",
		rate, leastDocumentShare, mostDocumentShare, leastCPUShare, mostCPUShare)
	var subjects []subject
	for _, count := range partitionCounts {
		name, p := t.inPartitions(count, products, documentSkew, cpuSkew)
		if count > 1 {
			t.result.want(ratio(name, mongoCPU, "N = 1").atMost(2))
		}
		subjects = append(subjects, subject{name: name, run: func() (sample, error) {
			d, measured, err := t.deployAndSnapshot(p, products)
			if err != nil {
				return nil, err
			}
			copied, err := d.copiedByPartition(products.documents)
			if err != nil {
				return nil, err
			}
			measured.addShares(copied, leastDocumentShare, mostDocumentShare, documentSkew)
			return measured, nil
		}})
	}
	const probe = "Bare: hashing the ids 4 times, and one read"
	t.result.want(ratio(probe, mongoCPU, "N = 1"))
	return t.compare(t.options.Runs, nil,
		append(subjects, subject{name: probe, run: func() (sample, error) { return t.hashIDs(products, 4) }})...)
}

// copiedByPartition reads from the checkpoints how many documents each process copied.
func (d *deployment) copiedByPartition(total int) ([]float64, error) {
	lanes, err := state.NewStore(d.t.stateDatabase(), d.name).Lanes(d.t.ctx)
	if err != nil {
		return nil, err
	}
	copied, sum := make([]float64, d.partitions), 0
	for _, lane := range lanes {
		for _, part := range lane.Next.Copies {
			copied[lane.Partition] += float64(part.Documents)
			sum += int(part.Documents)
		}
	}
	if sum != total {
		return nil, fmt.Errorf("the partitions copied %v documents, which is not %d in all", copied, total)
	}
	return copied, nil
}

func partitionsBacklog(t *trial) error {
	products, err := t.products()
	if err != nil {
		return err
	}
	t.result.describe(fmt.Sprintf("One update to each of %s products, into Redis. Each process has a change stream of "+
		"its own.", whole(products.documents)), rate, leastCPUShare, mostCPUShare)
	b := &backlog{t: t, source: products, passes: 1}
	var subjects []subject
	for _, count := range partitionCounts {
		s, err := b.ours(t.inPartitions(count, products, cpuSkew))
		if err != nil {
			return err
		}
		if subjects = append(subjects, s); count > 1 {
			t.result.want(ratio(s.name, mongoCPU, "N = 1"))
		}
	}
	return b.compare(subjects...)
}
