package scaffold

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/mapping"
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
	// unnamed holds the top-level keys that an index cannot have. Each would make its whole document a dead letter.
	unnamed map[string]*field
	renames []mapping.Rename
	// secrets holds the paths to leave out, and needsKNN says that an OpenSearch index has a vector.
	secrets  []string
	needsKNN bool
	joins    []join
}

func sample(ctx context.Context, source *mongo.Collection) (*collection, error) {
	c := &collection{name: source.Name(), unnamed: map[string]*field{}}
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
	c.renames, c.secrets = c.nameUnnamed(), c.root.removeSecrets()
	return c, c.findPlaces(ctx, source)
}

func (c *collection) see(document bson.Raw) {
	c.sampled++
	isText := document.Lookup("_id").Type == bson.TypeString
	c.textIDs, c.otherIDs = c.textIDs || isText, c.otherIDs || !isText
	elements, _ := document.Elements() // The server has validated it.
	for _, element := range elements {
		key := element.Key()
		if path, ok := pathOf(key, 0); !ok {
			c.unnamed[key] = cmp.Or(c.unnamed[key], &field{})
			c.unnamed[key].see(element.Value(), 1)
		} else if !strings.HasPrefix(key, "_") { // _id is not in the body, and reserved names are spelled differently there
			c.root.at(path).seeWhole(element.Value(), len(path))
		}
	}
}

// nameUnnamed gives each unnamed key a field of its own, and returns them in pairs.
func (c *collection) nameUnnamed() (renames []mapping.Rename) {
	for _, key := range slices.Sorted(maps.Keys(c.unnamed)) {
		name := "unnamed"
		for n := 2; c.root.children[name] != nil; n++ {
			name = "unnamed_" + strconv.Itoa(n)
		}
		*c.root.at([]string{name}) = *c.unnamed[key]
		renames = append(renames, mapping.Rename{From: key, To: name})
	}
	return renames
}

// seekFractions adds documents in which a field that looked like an integer is none. An integer type would drop their
// fractions without an error, so this is the one wrong guess that nobody would notice.
func (c *collection) seekFractions(ctx context.Context, source *mongo.Collection) {
	ctx, cancel := context.WithTimeout(ctx, fractionSearch)
	defer cancel()
	for before := -1; ; {
		var conditions []bson.M
		for _, path := range c.root.integers() {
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
	cursor, err := source.Indexes().List(ctx)
	if err != nil {
		return err
	}
	var indexes []struct {
		Key     bson.D
		Partial bson.Raw `bson:"partialFilterExpression"`
	}
	err = cursor.All(ctx, &indexes)
	for _, index := range indexes {
		for _, key := range index.Key {
			if kind, _ := key.Value.(string); kind == "2dsphere" || kind == "2d" {
				f := c.root.at(strings.Split(key.Key, "."))
				f.place, f.checked = true, f.checked || kind == "2dsphere" && index.Partial == nil
			}
		}
	}
	return err
}
