package check

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

const (
	sampleSize        = 1000
	sampleCollections = 10
	sampleBytes       = 16 << 20
)

// sample is what a target would hold of one document.
type sample struct {
	mapping.Location
	body []byte
}

// sample renders random documents, so that the sinks' checks see real names and values.
func (c *checker) sample(ctx context.Context, t *target) error {
	sources := t.sources()
	sources = sources[:min(len(sources), sampleCollections)]
	reader, size := snapshot.NewReader(c.Clients.Source, nil), 0
	now, err := reader.Now(ctx)
	if err != nil {
		return err
	}
	for _, ns := range sources {
		ids, err := c.randomIDs(ctx, ns, sampleSize/len(sources))
		if err != nil {
			return err
		}
		query := snapshot.Query{Namespace: ns, Mapping: t.Mapping, NotBefore: now}
		err = reader.Keys(ctx, query, ids, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				if !row.Wanted() || size > sampleBytes {
					continue
				}
				if location, body, err := row.Render(t.Mapping, ns, new([]byte)); err == nil {
					t.samples, size = append(t.samples, sample{location, body}), size+len(body)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) randomIDs(ctx context.Context, ns mapping.Namespace, count int) (ids []bson.RawValue, err error) {
	cursor, err := c.Clients.Source.Database(ns.DB).Collection(ns.Collection).Aggregate(ctx, bson.A{
		bson.M{"$sample": bson.M{"size": count}}, bson.M{"$project": bson.M{"_id": 1}},
	})
	if err != nil {
		return nil, err
	}
	var documents []bson.Raw
	err = cursor.All(ctx, &documents)
	for _, document := range documents {
		ids = append(ids, document.Lookup("_id"))
	}
	return ids, err
}
