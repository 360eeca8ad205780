package scaffold

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
)

const (
	examplesPerField = 10
	// maxCandidates bounds the fields whose examples are looked for in each collection.
	maxCandidates = 500
	joinSearch    = 10 * time.Second
)

// join is a field whose values are the ids of a collection.
type join struct {
	path, from string
	// asText says that it holds them as strings, and inArrays that a document can have several.
	asText, inArrays bool
}

func (f *field) keepExample(value bson.RawValue) {
	const longest = 64
	switch value.Type {
	case bson.TypeObjectID, bson.TypeString, bson.TypeInt32, bson.TypeInt64, bson.TypeBinary:
		hasRoom := len(f.examples) < examplesPerField && len(value.Value) <= longest
		if hasRoom && !slices.ContainsFunc(f.examples, value.Equal) {
			f.examples = append(f.examples, bson.RawValue{Type: value.Type, Value: bytes.Clone(value.Value)})
		}
	case bson.TypeArray:
		f.hasArrays = true
	}
}

// asObjectID returns the id that a string spells, or the zero value.
func asObjectID(value bson.RawValue) bson.RawValue {
	text, _ := value.StringValueOK()
	if id, err := bson.ObjectIDFromHex(text); err == nil {
		return bson.RawValue{Type: bson.TypeObjectID, Value: id[:]}
	}
	return bson.RawValue{}
}

// findJoins gives up quietly when its time is over, since its findings are only comments.
func findJoins(ctx context.Context, db *mongo.Database, all []*collection) {
	ctx, cancel := context.WithTimeout(ctx, joinSearch)
	defer cancel()
	type candidate struct {
		*collection
		join
		examples []bson.RawValue
	}
	var candidates []candidate
	var values []bson.RawValue
	for _, c := range all {
		c.root.walk("", func(path string, parent, f *field) bool {
			if f.hasArrays = f.hasArrays || parent.hasArrays; len(f.examples) > 0 && len(candidates) < maxCandidates {
				candidates = append(candidates, candidate{c, join{path: path, inArrays: f.hasArrays}, f.examples})
				for _, v := range f.examples {
					values = append(values, v, asObjectID(v))
				}
			}
			return f.suggest().fields == 0
		})
	}
	for _, other := range all {
		ids := idsAmong(ctx, db.Collection(other.name), values)
		for _, c := range candidates {
			var equal, spelled int
			for _, v := range c.examples {
				if ids[mapping.Identity(v)] {
					equal++
				} else if id := asObjectID(v); id.Type != 0 && ids[mapping.Identity(id)] {
					spelled++
				}
			}
			// Small numbers are ids in many collections by chance.
			isLikely := !c.examples[0].IsNumber() || namesCollection(c.path, other.name)
			if c.from, c.asText = other.name, spelled > 0; isLikely && 10*(equal+spelled) >= 8*len(c.examples) {
				c.joins = append(c.joins, c.join)
			}
		}
	}
}

func idsAmong(ctx context.Context, c *mongo.Collection, values []bson.RawValue) map[string]bool {
	ids := map[string]bool{}
	var found []bson.Raw
	cursor, err := c.Find(ctx, mapping.OneOf("_id", values), options.Find().SetProjection(bson.M{"_id": 1}))
	if err == nil && cursor.All(ctx, &found) == nil {
		for _, document := range found {
			ids[mapping.Identity(document.Lookup("_id"))] = true
		}
	}
	return ids
}

// namesCollection reports whether a path holds the collection's name, as category_id does that of categories.
func namesCollection(path, collection string) bool {
	stem := strings.ToLower(collection)
	for _, ending := range []string{"s", "e", "i"} {
		stem = strings.TrimSuffix(stem, ending)
	}
	return stem != "" && strings.Contains(strings.ToLower(path), stem)
}

// stage spells the $lookup in YAML.
func (j join) stage() string {
	as := scalar("joined_" + strings.ReplaceAll(j.path, ".", "_"))
	if !j.asText {
		return fmt.Sprintf("$lookup: {from: %s, localField: %s, foreignField: _id, as: %s}",
			scalar(j.from), scalar(j.path), as)
	}
	toID := func(input string) string { return "{$convert: {input: " + input + ", to: objectId, onError: null}}" }
	value, operator := toID(strconv.Quote("$"+j.path)), "$eq"
	if j.inArrays {
		value = fmt.Sprintf("{$map: {input: {$ifNull: [%q, []]}, in: %s}}", "$"+j.path, toID("$$this"))
		operator = "$in"
	}
	return fmt.Sprintf("$lookup: {from: %s, as: %s, let: {id: %s}, pipeline: [{$match: {$expr: {%s: [$_id, $$id]}}}]}",
		scalar(j.from), as, value, operator)
}
