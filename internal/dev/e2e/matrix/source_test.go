//go:build matrix

package matrix

import (
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

type verified struct {
	Samples     []struct{ Fields []string }
	NotCompared []struct{ Fields []string } `json:"not_compared"`
}

func verifyOne(t *testing.T, w drill.World, code int) verified {
	t.Helper()
	var printed struct{ Targets []verified }
	result := w.RunJSON(&printed, "verify")
	drill.Equal(t, "exit status of "+result.Stdout, result.Code, code)
	return printed.Targets[0]
}

func TestVerifyAllowsForWhatElasticsearchDoesToTheSource(t *testing.T) {
	t.Parallel()
	search := harness.WithSearch(testenv.PrivateSearch(t, testenv.SearchOptions{Version: "elasticsearch-9.2.0"}))

	t.Run("vectors", func(t *testing.T) {
		w := drill.New(t, `
			mappings:
			  - collection: %name%.items
			    elasticsearch:
			      index: "%name%-items"
			      mappings:
			        properties:
			          v: {type: dense_vector, dims: 3}
			          hex: {type: dense_vector, dims: 2, element_type: byte}
			          sparse: {type: sparse_vector}
			          parts: {type: nested, properties: {v: {type: dense_vector, dims: 2}}}`, search)
		// The server itself takes a long array of fractions for a vector.
		w.Insert("items", drill.Documents(50, func(id int) bson.M {
			long := make([]float64, 200)
			for i := range long {
				long[i] = math.Sin(float64(1 + id + 50*i))
			}
			return bson.M{
				"long": long, "v": long[:3], "sparse": bson.M{"a": 2 + long[3]}, "empty": bson.A{},
				"parts": bson.A{bson.M{"v": long[4:6]}, bson.M{"k": 1}},
			}
		})...)
		w.Insert("items", `{"_id": 50, "v": null, "price": {"$numberDecimal": "0.12345678901234567890123"}}`)
		w.Once()
		drill.Equal(t, "not compared", verifyOne(t, w, 0).NotCompared, nil)
		w.Insert("items", `{"_id": 51, "hex": "0aff"}`)
		w.Once()
		drill.Equal(t, "not compared", verifyOne(t, w, 0).NotCompared[0].Fields, []string{"hex"})

		w.Update("items", 1, `{"$inc": {"long.7": 0.001, "parts.0.v.1": 0.001, "sparse.a": 0.1}}`)
		drill.Equal(t, "stale fields", verifyOne(t, w, 3).Samples[0].Fields, []string{"long", "parts.v", "sparse.a"})
	})
	t.Run("synthetic", func(t *testing.T) { verifyRebuiltSource(t, "mapping.source.mode: synthetic", search) })
	t.Run("disabled", func(t *testing.T) {
		w := drill.New(t, `
			mappings:
			  - collection: %name%.items
			    elasticsearch: {index: "%name%-items", settings: {mapping.source.mode: disabled}}`, search)
		w.Insert("items", `{"_id": 1, "n": 1}`)
		w.Once()
		drill.Mentions(t, w.MustRun("verify").Stdout, "not compared: the index keeps no _source")
	})
}

func TestVerifyAllowsForOpenSearchsDerivedSource(t *testing.T) {
	t.Parallel()
	verifyRebuiltSource(t, "derived_source.enabled: true")
}

func verifyRebuiltSource(t *testing.T, setting string, with ...harness.Option) {
	w := drill.New(t, `
		mappings:
		  - collection: %name%.items
		    elasticsearch:
		      index: "%name%-items"
		      settings: {`+setting+`}
		      mappings: {properties: {k: {type: keyword}, place: {type: geo_point}, d: {type: double}}}`, with...)
	w.Insert("items", `{"_id": 1, "k": ["b", "a", "a"], "text": "x", "n": 1.123456789, "one": [1], "d": 1, "none": null,
		"empty": [], "list": [{"a": 2}, {"a": 1, "b": true}], "at": {"$date": "2020-01-01T00:00:00Z"}, "place": [1.5, 2.5]}`)
	w.Once()
	drill.Equal(t, "parts that were not compared", len(verifyOne(t, w, 0).NotCompared), 2)
	w.Update("items", 1, `{"$set": {"k.0": "c", "text": "y", "n": 1.124, "list.0.a": 3, "at": {"$date": "2021-01-01T00:00:00Z"}}}`)
	drill.Equal(t, "stale fields", verifyOne(t, w, 3).Samples[0].Fields, []string{"at", "k", "list.a", "n", "text"})
}
