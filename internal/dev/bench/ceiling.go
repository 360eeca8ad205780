package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

const (
	prebuiltBulks = "Prebuilt bulks"
	pipelinedSet  = "Pipelined SET"

	bulkBytes          = 4 << 20
	ceilingConnections = 3
)

func buildBodies(count int) (bodies [][]byte, err error) {
	bodies = make([][]byte, count)
	for id := 0; id < count && err == nil; id++ {
		bodies[id], err = json.Marshal(shop.NewProduct(id))
	}
	return bodies, err
}

func buildBulks(count int) ([][]byte, error) {
	bodies, err := buildBodies(count)
	var bulks [][]byte
	for id, body := range bodies {
		if id == 0 || len(bulks[len(bulks)-1]) >= bulkBytes {
			bulks = append(bulks, nil)
		}
		last := &bulks[len(bulks)-1]
		*last = fmt.Appendf(*last, "{\"index\":{\"_id\":\"%d\"}}\n%s\n", id, body)
	}
	return bulks, err
}

// fill creates an index, and measures how fast the server alone makes the documents searchable.
func (t *trial) fill(x *index, bulks [][]byte, documents int) (sample, error) {
	if err := errors.Join(x.create(t.ctx), x.park(t.ctx)); err != nil {
		return nil, err
	}
	watch := t.startWatch()
	if err := errors.Join(t.sendBulks(x, bulks), x.unpark(t.ctx)); err != nil {
		return nil, err
	}
	return t.finish(watch, nil, x, tally{documents: documents}, documents)
}

// refill measures how fast the server alone replaces every document of the catalogue in an index that is serving.
func (t *trial) refill(x *index) (sample, error) {
	watch := t.startWatch()
	if err := t.sendBulks(x, t.bulks); err != nil {
		return nil, err
	}
	return t.finish(watch, nil, x, tally{documents: t.catalogue.documents}, t.catalogue.documents)
}

func (t *trial) sendBulks(x *index, bulks [][]byte) error {
	sending, ctx := errgroup.WithContext(t.ctx)
	sending.SetLimit(ceilingConnections)
	for _, bulk := range bulks {
		sending.Go(func() error {
			var reply struct{ Errors bool }
			err := x.call(ctx, http.MethodPost, "/_bulk?filter_path=errors", bulk, &reply)
			if reply.Errors {
				return errors.New("the search server refused part of a bulk")
			}
			return err
		})
	}
	return sending.Wait()
}

// warmSearch lets the search server's compiler see a whole catalogue before anything is timed. The index stays, as
// the seed from which the peer's are cloned.
func (t *trial) warmSearch() (err error) {
	if t.seed != nil {
		return nil
	}
	t.logf("warming the search server up")
	if t.bulks, err = buildBulks(t.scaled(catalogueSize)); err != nil {
		return err
	}
	seed := &index{t.servers, t.newName()}
	if _, err := t.fill(seed, t.bulks, t.scaled(catalogueSize)); err != nil {
		return err
	}
	if err := seed.call(t.ctx, http.MethodPut, "/_settings", object{"blocks.write": true}, nil); err != nil {
		return err
	}
	t.seed = seed
	return nil
}

// filledIndex returns an index that holds an old revision of each document of a source.
func (t *trial) filledIndex(of *source) (*index, error) {
	x := t.nameIndex(t.newName())
	if of == t.catalogue {
		settings := object{"index.blocks.write": nil, "index.number_of_replicas": indexSettings["number_of_replicas"]}
		if err := t.seed.call(t.ctx, http.MethodPost, "/_clone/"+x.name, object{"settings": settings}, nil); err != nil {
			return nil, err
		}
		return x, x.checkSettings(t.ctx)
	}
	bulks, err := buildBulks(of.documents)
	if err == nil {
		_, err = t.fill(x, bulks, of.documents)
	}
	return x, err
}

// setAll measures how fast Redis alone takes the documents.
func (t *trial) setAll(bodies [][]byte) (sample, error) {
	keys := t.nameKeyspace(t.newName())
	watch := t.startWatch()
	sending, ctx := errgroup.WithContext(t.ctx)
	sending.SetLimit(ceilingConnections)
	for first := 0; first < len(bodies); first += redisPage {
		sending.Go(func() error {
			_, err := t.redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
				for id := first; id < min(first+redisPage, len(bodies)); id++ {
					pipe.Set(ctx, keys.prefix+strconv.Itoa(id), bodies[id], 0)
				}
				return nil
			})
			return err
		})
	}
	if err := sending.Wait(); err != nil {
		return nil, err
	}
	return t.finish(watch, nil, keys, tally{documents: len(bodies)}, len(bodies))
}
