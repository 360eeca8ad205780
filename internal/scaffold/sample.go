package scaffold

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const (
	sampleSize = 1000
	// fractionSearch bounds the scan of one collection for the fractions that a sample missed.
	fractionSearch = 2 * time.Second
)

// collection is what a sample showed.
type collection struct {
	name    string
	sampled int
	root    field
	// textIDs and otherIDs together mean that two ids could be spelled alike.
	textIDs, otherIDs bool
}

func sample(ctx context.Context, source *mongo.Collection) (*collection, error) {
	c := &collection{name: source.Name()}
	cursor, err := source.Aggregate(ctx, bson.A{bson.M{"$sample": bson.M{"size": sampleSize}}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = cursor.Close(ctx) }()
	for cursor.Next(ctx) {
		c.see(cursor.Current)
	}
	if err := cursor.Err(); err != nil {
		return nil, err
	}
	if c.sampled == sampleSize {
		c.seekFractions(ctx, source)
	}
	return c, c.findPlaces(ctx, source)
}

func (c *collection) see(document bson.Raw) {
	c.sampled++
	isText := document.Lookup("_id").Type == bson.TypeString
	c.textIDs, c.otherIDs = c.textIDs || isText, c.otherIDs || !isText
	c.root.seeDocument(document, 0)
}

// seekFractions adds documents in which a field that looked like an integer is none. An integer type would drop their
// fractions without an error, so this is the one wrong guess that nobody would notice.
func (c *collection) seekFractions(ctx context.Context, source *mongo.Collection) {
	ctx, cancel := context.WithTimeout(ctx, fractionSearch)
	defer cancel()
	for before := -1; ; {
		var conditions []bson.M
		for _, path := range c.root.integers("") {
			conditions = append(conditions, bson.M{path: bson.M{"$type": bson.A{"double", "decimal"}}})
		}
		if len(conditions) == 0 || len(conditions) == before {
			return
		}
		before = len(conditions)
		document, err := source.FindOne(ctx, bson.M{"$or": conditions}).Raw()
		if err != nil {
			return // None, or no time left: the sample stands.
		}
		c.see(document)
	}
}

// findPlaces marks the fields that have a geospatial index.
func (c *collection) findPlaces(ctx context.Context, source *mongo.Collection) error {
	indexes, err := source.Indexes().ListSpecifications(ctx)
	for _, index := range indexes {
		keys, _ := index.KeysDocument.Elements() // The server's own document.
		for _, key := range keys {
			if kind, _ := key.Value().StringValueOK(); slices.Contains([]string{"2dsphere", "2d"}, kind) {
				c.root.at(strings.Split(key.Key(), ".")).place = true
			}
		}
	}
	return err
}
