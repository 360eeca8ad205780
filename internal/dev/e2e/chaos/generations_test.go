package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// stage is a generation's, as the state stores it. Each is recorded before its work starts.
type stage int

const (
	planned stage = iota
	copying
	publishing
	sweeping
	serving
)

type catalog struct {
	Sink           string
	LastGeneration int `bson:"last_generation"`
	Targets        []storedTarget
}

type storedTarget struct {
	Definition struct {
		Name          string
		ManualPublish bool `bson:"manual_publish"`
	}
	Requested   bson.M
	Hold        string
	Generations []generation
}

type generation struct {
	Number      int
	Stage       stage
	Hold        string
	Awaits      bson.M
	Reason, Gap struct{ Cause, Text string }
}

func (w *world) readCatalogs() (catalogs []catalog, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	cursor, err := w.StateDB.Collection("driftless_catalogs").Find(ctx, bson.M{})
	if err == nil {
		err = cursor.All(ctx, &catalogs)
	}
	return catalogs, err
}

func (w *world) catalogs() (catalogs []catalog) {
	w.Eventually(func() (err error) {
		catalogs, err = w.readCatalogs()
		return err
	})
	return catalogs
}

// lastCatalogs is for the report of a failure, when MongoDB may be down.
func (w *world) lastCatalogs() any {
	catalogs, err := w.readCatalogs()
	if err != nil {
		return err
	}
	return catalogs
}

// numbers holds the number of the last generation that was started in each sink.
type numbers struct{ search, redis int }

func (n numbers) String() string {
	return fmt.Sprintf("%d in search and %d in Redis", n.search, n.redis)
}

func (w *world) lastGenerations() (last numbers) {
	for _, c := range w.catalogs() {
		if c.Sink == inSearch {
			last.search = c.LastGeneration
		} else {
			last.redis = c.LastGeneration
		}
	}
	return last
}

// awaitServing waits until every target has one finished generation, and no reason for another.
func (w *world) awaitServing() {
	w.Eventually(func() error {
		finished := 0
		for _, c := range w.catalogs() {
			for _, target := range c.Targets {
				all := target.Generations
				if len(all) != 1 || all[0].Stage != serving || all[0].Gap.Cause != "" || target.Requested != nil {
					return fmt.Errorf("a target in %s is not simply serving: %+v", c.Sink, target)
				}
				finished++
			}
		}
		if finished != targetCount() {
			return fmt.Errorf("only %d targets are known", finished)
		}
		return nil
	})
}

func (w *world) newest(sink, mapping string) generation {
	all := w.target(sink, mapping).Generations
	return all[len(all)-1]
}

func (w *world) target(sink, mapping string) storedTarget {
	for _, c := range w.catalogs() {
		for _, target := range c.Targets {
			if c.Sink == sink && target.Definition.Name == mapping {
				return target
			}
		}
	}
	w.t.Fatalf("the state lacks %s in %s", mapping, sink)
	return storedTarget{}
}

// crashAt asks for a new generation, and kills a leader while the state shows the stage.
func crashAt(at stage) func(*world, *rand.Rand) (string, bool) {
	// A stage can be over in a millisecond. With MongoDB this slow, recording the next takes four times as long.
	const delay = 15 * time.Millisecond
	return func(w *world, random *rand.Rand) (string, bool) {
		sink, mapping := oneOf(random, inSearch, inRedis), oneOf(random, shop.Mappings...)
		// The kill falls before, during or after the stage's work in the sink.
		linger := time.Duration(random.Int64N(int64(3 * delay)))
		partition := 0 // which takes every step but the others' shares of the copy
		if at == copying && mapping != "by-sku" {
			partition, linger = random.IntN(w.partitions), 8*linger
		}
		w.awaitServing()
		w.leader(partition) // or else the command would lead
		old := w.newest(sink, mapping).Number
		command := w.Start("resnapshot", mapping, "--sink", sink)
		defer command.Kill()

		var g generation
		for deadline := time.Now().Add(w.Patience); g.Number <= old || g.Stage < at; time.Sleep(delay / 3) {
			if g = w.newest(sink, mapping); at <= copying || g.Number > old {
				w.links[inMongo].Slow(delay)
			}
			if time.Now().After(deadline) {
				w.t.Fatalf("the resnapshot of %s in %s has not reached stage %d: %+v", mapping, sink, at, g)
			}
		}
		time.Sleep(linger)
		place := w.leader(partition)
		victim := w.processes[partition][place]
		w.replace(partition, place)
		time.Sleep(delay) // for what the proxy still holds
		after := w.newest(sink, mapping)
		testenv.Must(w.t, w.links[inMongo].Heal())
		w.note("  mapping %s, partition %d, generation %d at stage %d", mapping, partition, after.Number, after.Stage)
		return sink, leads(victim) && after.Number == g.Number && after.Stage == at
	}
}
