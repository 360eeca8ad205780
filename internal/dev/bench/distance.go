package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

const roundTrip = 20 * time.Millisecond

// addresses are where a subject reaches the servers.
type addresses struct{ mongo, search, redis string }

// atDistance puts a relay before each server, which adds to every round trip and leaves the bandwidth as it is.
func (t *trial) atDistance(added time.Duration) (*addresses, error) {
	a := t.addresses()
	for _, address := range []*string{&a.mongo, &a.search, &a.redis} {
		u, err := url.Parse(*address)
		if err != nil {
			return nil, err
		}
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		t.later(func(context.Context) error { return listener.Close() })
		go relay(listener, u.Host, added/2)
		if u.Host = listener.Addr().String(); address == &a.mongo {
			u.Path, u.RawQuery = "/", "directConnection=true" // or else the driver goes around the relay
		}
		*address = u.String()
	}
	return &a, nil
}

func relay(listener net.Listener, target string, delay time.Duration) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			_ = client.Close()
			continue
		}
		go passOn(client, server, delay)
		go passOn(server, client, delay)
	}
}

// passOn goes on reading while earlier bytes are under way, as a long cable does.
func passOn(from, to net.Conn, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan piece, 4096)
	go func() {
		defer close(underWay)
		for room := []byte(nil); ; {
			if len(room) < 64<<10 {
				room = make([]byte, 256<<10)
			}
			n, err := from.Read(room)
			if err != nil {
				return
			}
			underWay <- piece{room[:n], time.Now().Add(delay)}
			room = room[n:]
		}
	}()
	for p := range underWay {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
	_ = to.Close()
}

// nearAndFar makes a subject of a plan at a distance, and one of the same on loopback. Both go through relays, which
// take CPU.
func (t *trial) nearAndFar(name string, p plan, bound float64, build builder) (subjects []subject, err error) {
	t.result.want(ratio(name+", far", rate, name+", near").atLeast(bound))
	for i, added := range []time.Duration{0, roundTrip} {
		if p.at, err = t.atDistance(added); err != nil {
			return nil, err
		}
		s, err := build(name+[]string{", near", ", far"}[i], p)
		if err != nil {
			return nil, err
		}
		subjects = append(subjects, s)
	}
	return subjects, nil
}

func (t *trial) describeDistance(work string) {
	t.result.describe(fmt.Sprintf("%s, from the start of the process. Every server is behind a relay, which for the far "+
		"subjects adds %s to each round trip.", work, roundTrip), rate, seconds, peakMemory)
}

func distanceSnapshot(t *trial) error {
	few, err := t.products()
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	many, err := t.load(t.newDatabase(), 5*few.documents, shop.NewProduct)
	if err != nil {
		return err
	}
	t.describeDistance(fmt.Sprintf("%s products, and into Redis, where those take hardly longer than starting does, "+
		"also %s", whole(few.documents), whole(many.documents)))
	search, searchErr := t.nearAndFar("Search", toSearch(few), 0.8, t.snapshotsOf(few))
	short, shortErr := t.nearAndFar("Redis, "+whole(few.documents), toRedis(few), 0, t.snapshotsOf(few))
	long, err := t.nearAndFar("Redis, "+whole(many.documents), toRedis(many), 0.8, t.snapshotsOf(many))
	if err = errors.Join(searchErr, shortErr, err); err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, slices.Concat(search, short, long)...)
}

func distanceBacklog(t *trial) error {
	products, err := t.products()
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	t.describeDistance("One update to each of " + whole(products.documents) + " products")
	b := &backlog{t: t, source: products, passes: 1}
	search, searchErr := t.nearAndFar("Search", toSearch(products), 0.8, b.ours)
	redis, redisErr := t.nearAndFar("Redis", toRedis(products), 0.8, b.ours)
	probe, err := t.nearAndFar(bareScript, toRedis(products), 0, b.bare)
	if err = errors.Join(searchErr, redisErr, err); err != nil {
		return err
	}
	return b.compare(slices.Concat(search, redis, probe)...)
}

func distanceDelay(t *trial) error {
	const bareRelay = "Ten bare reads and writes"
	// One change is through before the next is made.
	load := traffic{documents: 100, interval: 151 * time.Millisecond, probeEvery: 1, together: 1}
	t.result.describe(fmt.Sprintf("An update every %s into search, with %s of round trip to every server. It is timed "+
		"from MongoDB's acknowledgement until a read by id returns it from every index, both without that distance.",
		load.interval, roundTrip), roundTrips, medianDelay, p99Delay)
	near, nearErr := t.atDistance(0)
	far, err := t.atDistance(roundTrip)
	if err = errors.Join(nearErr, err, t.warmSearch()); err != nil {
		return err
	}
	filter := object{"filter": object{"stock": object{"$gte": 0}}}
	var subjects []subject
	for _, c := range []struct {
		name   string
		shape  object
		others int
		at     *addresses
		bound  float64
	}{
		{"From images", nil, 0, far, 1.5}, {"Filter", filter, 0, far, 2.5}, {"Join", withBrand, 0, far, 2.5},
		{"Ten filtered mappings", filter, 9, far, 2.5}, {bareRelay, nil, 9, far, 0},
		{"The same with no distance", filter, 9, near, 0},
	} {
		t.result.want(value(c.name, roundTrips).atMost(c.bound))
		subjects = append(subjects, subject{name: c.name, run: func() (sample, error) {
			products, err := t.loadWithBrands(load.documents, shop.NewProduct)
			if err != nil {
				return nil, err
			}
			p := toSearch(products)
			p.at, p.images, p.shape, p.shapeOfOthers = c.at, true, c.shape, c.shape
			for range c.others {
				p.others = append(p.others, products.namespace())
			}
			return t.delayInRoundTrips(load, products, p, c.name == bareRelay)
		}})
	}
	if err := t.rehearse(subjects[len(subjects)-1]); err != nil {
		return err
	}
	return t.compare(t.options.Runs, nil, subjects...)
}

func (t *trial) delayInRoundTrips(load traffic, products *source, p plan, bare bool) (sample, error) {
	d, err := t.deploy(p)
	if err != nil {
		return nil, err
	}
	var running processes
	if bare {
		err = d.relayChanges(products)
	} else {
		running, err = d.publish()
	}
	if err != nil {
		return nil, err
	}
	measured, err := t.delays(load, products, d.index, running, d.fetchOldest)
	if err == nil {
		measured[roundTrips] = measured[medianDelay] / float64(roundTrip.Milliseconds())
	}
	return measured, err
}

// fetchOldest returns each document as the index has it that is furthest behind.
func (d *deployment) fetchOldest(ctx context.Context, ids []int) ([]*document, error) {
	indexes, asked := d.indexes(), 0
	all := slices.Repeat(ids, len(indexes))
	found, err := d.index.fetchFrom(ctx, all, func(int) *index { asked++; return indexes[(asked-1)/len(ids)] })
	if err != nil {
		return nil, err
	}
	for i, one := range found {
		if oldest := &found[i%len(ids)]; one == nil || *oldest != nil && one.Revision < (*oldest).Revision {
			*oldest = one
		}
	}
	return found[:len(ids)], nil
}
