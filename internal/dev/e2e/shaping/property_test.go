package shaping

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestDrawnMappingsAgreeWithAggregateAfterDrawnWrites(t *testing.T) {
	t.Parallel()
	first, last := 1, 2
	if count, err := strconv.Atoi(os.Getenv("SHAPING_SEEDS")); err == nil {
		last = count
	}
	if seed, err := strconv.Atoi(os.Getenv("SHAPING_SEED")); err == nil {
		first, last = seed, seed
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			checkSeed(t, seed)
		})
	}
}

func checkSeed(t *testing.T, seed int) {
	w := drill.New(t, "")
	d := &draw{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), t: t, w: w}
	_, config := w.StartModel()
	config += "mappings:\n"
	var targets []harness.Target
	for i := range 7 {
		text, target := d.mapping(fmt.Sprint("m", i), i < 2, i >= 4)
		config, targets = config+text, append(targets, target)
	}
	t.Logf("repeat with SHAPING_SEED=%d; the config is:\n%s", seed, config)
	w.Config(drill.WithImages(config))
	for _, collection := range []string{"products", "brands", "reviews", "countries"} {
		w.SetImages(collection, true)
	}
	_, err := w.Collection("products").Indexes().CreateOne(t.Context(),
		mongo.IndexModel{Keys: bson.M{"sku": 1}, Options: options.Index().SetUnique(true)})
	testenv.Must(t, err)

	d.writes(40)
	service := w.Start("run")
	service.AwaitLog("snapshot started")
	d.writes(30)
	w.AwaitExact(targets...)
	// Short runs leave a missed change in sight, where a later write to the same document would mend it.
	for range 8 {
		d.writes(1 + d.IntN(8))
		w.AwaitExact(targets...)
	}
	service.Stop()
	assertCalm(t, service)
	d.writes(60)
	replay := w.Once()
	w.AssertExact(targets...)
	drill.Contains(t, "the summary", replay.Stdout, " 0 dead letters")
	w.MustRun("verify")
}

// draw makes mappings and writes from a seed. Its values are few, so that documents often meet.
type draw struct {
	*rand.Rand
	t *testing.T
	w drill.World
}

func pick[T any](d *draw, choices ...T) T { return choices[d.IntN(len(choices))] }

// mapping returns an entry of the config, and the same mapping for the oracle.
func (d *draw) mapping(name string, search, bodiless bool) (string, harness.Target) {
	settings, stages := []string{"name: " + name, `collection: "%name%.products"`}, []string{}
	if filter := pick(d, "", "", `{"active": true}`, `{"price": {"$gte": 3}}`, `{"parts.n": {"$in": [0, 1]}}`,
		`{"$or": [{"tenant": "a"}, {"name": {"$exists": false}}]}`); filter != "" {
		settings, stages = append(settings, "filter: "+filter), append(stages, `{"$match": `+filter+`}`)
	}
	if pipeline := pick(d, "", `{"$set": {"twice": {"$multiply": ["$price", 2]}}}, {"$unset": ["sku", "price", "views"]}`,
		`{"$match": {"views": {"$ne": 1}}}, {"$project": {"name": 1, "top": "$parts.cost"}}`,
		oneLine(pick(d, joins...).stages), oneLine(pick(d, joins...).stages)); pipeline != "" {
		settings, stages = append(settings, "pipeline: ["+pipeline+"]"), append(stages, pipeline)
	}
	switch d.IntN(4) {
	case 0:
		settings = append(settings, "include: [name, parts.n, brand.name, reviews.stars, in, top]")
		stages = append(stages,
			`{"$project": {"name": 1, "parts.n": 1, "brand.name": 1, "reviews.stars": 1, "in": 1, "top": 1}}`)
	case 1:
		const hidden = `["price", "tenant", "parts.cost", "brand.name", "views", "brand.views", "reviews.views"]`
		settings, stages = append(settings, "exclude: "+hidden), append(stages, `{"$unset": `+hidden+`}`)
	}
	if d.IntN(3) == 0 {
		settings = append(settings, "rename: {name: title}")
		stages = append(stages, `{"$set": {"title": "$name"}}, {"$unset": "name"}`)
	}

	target := keys("products", name, "["+strings.Join(stages, ", ")+"]")
	var key string
	key, target.Key = d.location()
	target.Hash = !bodiless && d.IntN(3) == 0
	kind := "type: " + map[bool]string{false: "string", true: "hash"}[target.Hash]
	if bodiless {
		key, kind = d.bodiless(key, &target)
	} else if d.IntN(2) == 0 {
		target.Embed = map[bool]string{false: "name", true: "title"}[slices.Contains(settings, "rename: {name: title}")]
		settings = append(settings, "embed: {using: small, from: "+target.Embed+", to: vector}")
	}
	if !bodiless && d.IntN(3) == 0 && !strings.Contains(target.Stages, "$project") {
		target.ExpireAt, kind = "ends", kind+`, expire_at: "{{ends}}"`
	}
	settings = append(settings, fmt.Sprintf(`redis: {key: "%s%s", %s}`, target.KeyPrefix, key, kind))
	if search {
		settings = append(settings, d.search(name, &target))
	}
	return "  - " + strings.Join(settings, "\n    ") + "\n", target
}

// bodiless takes a template that no two documents share, and returns the key and the other settings of a Redis target.
func (d *draw) bodiless(unique string, target *harness.Target) (key, settings string) {
	// A value or a score is read from the pipeline's output, where only the _id is sure to be left.
	switch target.Member = target.Key; d.IntN(4) {
	case 0:
		target.Value = func(doc harness.Doc) string { return "id " + doc.Text("_id") }
		return unique, `value: "id {{_id}}"`
	case 1:
		target.Sets, target.Score = func(doc harness.Doc) []string { return []string{doc.Text("tenant")} }, drill.Field("_id")
		return "{{tenant}}", fmt.Sprintf(`type: zset, member: %q, score: "{{_id}}"`, unique)
	case 2:
		unique, target.Member = "{{price}}", drill.Field("price") // which many share
	}
	target.Sets = func(doc harness.Doc) []string { return doc.Items("also") }
	return "{{also | each}}", fmt.Sprintf("type: set, member: %q", unique)
}

func (d *draw) search(name string, target *harness.Target) string {
	var id, routing string
	index := "%name%-" + name
	id, target.ID = d.location()
	target.Index = index
	switch d.IntN(3) {
	case 0:
		target.Index, target.IndexOf = index+"-*", drill.Prefixed(index+"-", "tenant")
		index += "-{{tenant}}"
	case 1:
		routing, target.Routing = `, routing: "{{price}}", settings: {number_of_shards: 2}`, drill.Field("price")
	}
	return fmt.Sprintf(`elasticsearch: {index: %q, id: %q, mappings: {dynamic: false}%s}`, index, id, routing)
}

func (d *draw) location() (string, func(harness.Doc) string) {
	switch d.IntN(5) {
	case 0:
		return "{{sku}}", drill.Field("sku")
	case 1:
		return "{{tenant}}-{{sku | lower}}", func(d harness.Doc) string {
			return d.Text("tenant") + "-" + strings.ToLower(d.Text("sku"))
		}
	case 2:
		return "{{tenant}}-{{_id}}", func(d harness.Doc) string { return d.Text("tenant") + "-" + d.Text("_id") }
	}
	return "{{_id}}", drill.Field("_id")
}

// writes makes so many writes or transactions. One that would break the unique index on sku is left out.
func (d *draw) writes(count int) {
	for range count {
		var err error
		if d.IntN(6) > 0 {
			err = d.write()(d.t.Context())
		} else {
			err = d.transaction(d.write(), d.write(), d.write(), d.write())
		}
		if !mongo.IsDuplicateKeyError(err) {
			testenv.Must(d.t, err)
		}
	}
}

func (d *draw) transaction(writes ...func(context.Context) error) error {
	session, err := d.w.Mongo.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(d.t.Context())
	_, err = session.WithTransaction(d.t.Context(), func(ctx context.Context) (_ any, err error) {
		for i := 0; i < len(writes) && err == nil; i++ {
			err = writes[i](ctx)
		}
		return nil, err
	})
	return err
}

func (d *draw) write() func(context.Context) error {
	name := pick(d, "products", "products", "products", "products",
		"brands", "brands", "reviews", "reviews", "countries")
	id, fields := d.document(name)
	collection, selector, one := d.w.Collection(name), bson.M{"_id": id}, pick(d, fields...)
	update := bson.M{"$set": bson.D{one}}
	switch d.IntN(10) {
	case 0:
		return func(ctx context.Context) error { return errorOf(collection.DeleteOne(ctx, selector)) }
	case 1, 2, 3:
		return func(ctx context.Context) error {
			return errorOf(collection.ReplaceOne(ctx, selector, fields, options.Replace().SetUpsert(true)))
		}
	case 4:
		update = bson.M{"$unset": bson.M{pick(d, "name", "brand_id", "product", "country", "parts.0.n", "views"): 1}}
	case 5, 6: // many mappings leave these out, and may skip the write
		update = bson.M{"$inc": bson.M{pick(d, "views", "views", "price"): 1}}
	}
	return func(ctx context.Context) error { return errorOf(collection.UpdateOne(ctx, selector, update)) }
}

func errorOf[T any](_ T, err error) error { return err }

func (d *draw) document(collection string) (id any, fields bson.D) {
	const products, brands = 8, 3
	name, country := bson.E{Key: "name", Value: fmt.Sprint("n", d.IntN(100))}, pick(d, "de", "fr")
	switch collection {
	case "countries":
		return country, bson.D{name}
	case "brands":
		return d.IntN(brands), bson.D{name, {Key: "country", Value: country}}
	case "reviews":
		return d.IntN(6), bson.D{{Key: "product", Value: d.IntN(products)}, {Key: "stars", Value: 1 + d.IntN(5)}}
	}
	return d.IntN(products), bson.D{
		name,
		{Key: "sku", Value: fmt.Sprint("S", d.IntN(products+4))},
		{Key: "tenant", Value: pick(d, "a", "b")},
		{Key: "active", Value: d.IntN(3) > 0},
		{Key: "price", Value: d.IntN(8)},
		{Key: "brand_id", Value: d.IntN(brands)},
		{Key: "also", Value: bson.A{d.IntN(brands), d.IntN(brands)}[:d.IntN(3)]},
		{Key: "ends", Value: pick[any](d, nil, bson.DateTime(5), bson.DateTime(1<<42), bson.DateTime(1<<43))},
		{Key: "parent", Value: d.IntN(products)},
		{Key: "parts", Value: bson.A{bson.D{{Key: "n", Value: d.IntN(3)}, {Key: "cost", Value: d.IntN(9)}}}},
	}
}
