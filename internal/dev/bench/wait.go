package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

func readOwnWrite(t *trial) error {
	const documents, viaWait, direct = 100, "Write to MongoDB, then /wait", "Write to search with refresh=true"
	rounds := t.scaled(1000)
	t.result.describe(fmt.Sprintf("%s rounds, one after another, each of which changes one product. A search follows "+
		"each, and the run fails if it misses the change. The wait is timed from MongoDB's acknowledgement.", whole(rounds)),
		medianDelay, p99Delay)
	t.result.want(ratio(viaWait, medianDelay, direct).atMost(2))
	products, err := t.load(t.newDatabase(), documents, shop.NewProduct)
	if err = errors.Join(err, t.warmSearch()); err != nil {
		return err
	}
	p, own, revision := toSearch(products), t.nameIndex(t.newName()), 0
	p.listen = "127.0.0.1:0"
	d, err := t.deploy(p)
	if err = errors.Join(err, own.create(t.ctx)); err != nil {
		return err
	}
	running, err := d.publish()
	if err != nil {
		return err
	}
	address := regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(running[0].log())[1]
	// write returns when its timing began.
	measure := func(x *index, write func(id int) (time.Time, error)) (sample, error) {
		var delays []float64
		watch := t.startWatchNow()
		for range rounds {
			revision++
			began, err := write(revision % documents)
			delays = append(delays, time.Since(began).Seconds()*1000)
			var found struct{ Count int }
			query := object{"query": object{"term": object{"revision": revision}}}
			if err = errors.Join(err, x.call(t.ctx, http.MethodPost, "/_count", query, &found)); err != nil {
				return nil, running.explain(err)
			}
			if found.Count != 1 {
				return nil, fmt.Errorf("a search found %d documents of revision %d", found.Count, revision)
			}
		}
		measured := watch.read(nil, 0)
		measured[medianDelay], measured[p99Delay] = quantile(delays, 0.5), quantile(delays, 0.99)
		return measured, nil
	}
	waiting := subject{name: viaWait, run: func() (sample, error) {
		return measure(d.index, func(id int) (time.Time, error) {
			_, err := products.UpdateByID(t.ctx, id, bson.M{"$set": bson.M{"revision": revision}})
			began := time.Now()
			return began, errors.Join(err, callWait(t.ctx, address))
		})
	}}
	refreshing := subject{name: direct, run: func() (sample, error) {
		return measure(own, func(id int) (time.Time, error) {
			product := shop.NewProduct(id)
			product.Revision = revision
			began := time.Now()
			return began, own.call(t.ctx, http.MethodPut, fmt.Sprint("/_doc/", id, "?refresh=true"), product, nil)
		})
	}}
	if err := t.rehearse(waiting); err != nil {
		return err
	}
	return errors.Join(t.compare(t.options.Runs, nil, waiting, refreshing), running.stop(t.ctx))
}

func callWait(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"wait", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/wait answered %s: %s", response.Status, text)
	}
	return err
}
