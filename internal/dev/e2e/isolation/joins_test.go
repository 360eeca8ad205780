package isolation

import (
	"slices"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const lookup = `{"$lookup": {"from": "brands", "localField": "brand_id", "foreignField": "_id", "as": "brand"}}`

// joined is the target of a mapping of the products with their brand.
func joined(index, stages string) harness.Target {
	return harness.Target{Collections: []string{"products"}, Index: "%name%-" + index, Stages: "[" + lookup + stages + "]"}
}

func stockProducts(w drill.World, count int) {
	w.Insert("brands", `{"_id": 1, "name": "first", "views": 0}`)
	w.Insert("products", drill.Documents(count, func(int) bson.M { return bson.M{"brand_id": 1, "n": 0, "views": 0} })...)
}

func TestChangesToUnusedFieldsCauseNoWriteAndNoRead(t *testing.T) {
	t.Parallel()
	const unset = `, {"$unset": ["views", "brand.views"]}`
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: included
		    collection: %name%.products
		    pipeline: [`+lookup+`]
		    include: [n, brand.name]
		    elasticsearch: {index: "%name%-included"}
		  - name: excluded
		    collection: %name%.products
		    pipeline: [`+lookup+`]
		    exclude: [views, brand.views]
		    elasticsearch: {index: "%name%-excluded"}
		  - name: unset
		    collection: %name%.products
		    pipeline: [`+lookup+unset+`]
		    elasticsearch: {index: "%name%-unset"}`))
	targets := []harness.Target{
		joined("included", `, {"$project": {"n": 1, "brand.name": 1}}`), joined("excluded", unset), joined("unset", unset),
	}
	written, mongo := countWrites(w), w.ProxyMongo()
	stockProducts(w, 10)
	w.Once()
	written.take()
	// Every read of documents, and every search for parents, has this read concern.
	reads := mongo.Count("level\x00\x09\x00\x00\x00snapshot")

	w.UpdateAll("brands", bson.M{"$inc": bson.M{"views": 1}})
	w.UpdateAll("products", bson.M{"$inc": bson.M{"views": 1}})
	w.Once()
	drill.Equal(t, "writes", written.take(), nil)
	drill.Equal(t, "reads", reads.Load(), 0)
	w.AssertExact(targets...)

	w.Update("brands", 1, `{"$set": {"name": "second"}, "$inc": {"views": 1}}`)
	w.Once()
	drill.Equal(t, "writes for a used field", written.take(), map[string]int{"included": 10, "excluded": 10, "unset": 10})
	if reads.Load() == 0 {
		t.Error("reads are not counted")
	}
	w.AssertExact(targets...)
}

func TestOtherMappingsGoOnDuringAFanOutWhichSurvivesAKill(t *testing.T) {
	t.Parallel()
	const parents, page = 1200, 250
	w := drill.New(t, drill.WithImages(drill.Search+`  - name: products
    collection: %name%.products
    pipeline: [`+lookup+`]
    elasticsearch: {index: "%name%-products"}
state:
  lease: 2s`))
	written := countWrites(w)
	stockProducts(w, parents)
	w.Insert("items", drill.Numbered(1, 2)...)
	service := w.Serve(2)
	written.take()

	var sizes []int
	var held atomic.Bool
	release := make(chan struct{})
	written.setFault(func(index string, items int) (fault testenv.Fault) {
		if index == "products" {
			if sizes = append(sizes, items); len(sizes) == 3 {
				fault.Hold = release
				held.Store(true)
			}
		}
		return fault
	})
	w.Update("brands", 1, `{"$set": {"name": "second"}}`)
	w.Until("the third page is held", held.Load)
	w.AwaitTarget("products/elasticsearch", func(s drill.Target) bool {
		return slices.Equal(s.Jobs, []drill.Job{{Kind: "join", Done: 2 * page}})
	})
	w.Delete("items", 1)
	w.AwaitExact(drill.InSearch)
	written.setFault(nil)
	drill.Equal(t, "sizes of the requests so far", sizes, []int{page, page, page})

	service.Kill()
	close(release)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InSearch, joined("products", ""))
}
