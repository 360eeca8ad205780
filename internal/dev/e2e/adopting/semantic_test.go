//go:build matrix

package adopting

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestTheSemanticRecipeFindsADocumentThatSharesNoWord(t *testing.T) {
	t.Parallel()
	model := testenv.RealModel(t)
	text := fromDocs(t, "recipes.md", "(?s)## Semantic search\n.*?\n(embedders:.*?)```", 1)[0]
	text = strings.NewReplacer("shop.", "%name%.", "index: products", "index: %name%", "http://localhost:8080/v1", model).Replace(text)
	w := drill.New(t, text+"state:\n  lease: 30s", harness.WithSearch(testenv.PrivateSearch(t, testenv.SearchOptions{Version: testenv.Elasticsearch9})))
	filler := strings.Repeat("Keep the receipt for the warranty. ", 40)
	w.Insert("products",
		bson.M{"_id": "kettle", "name": "Electric kettle", "description": "Boils water quickly."},
		bson.M{"_id": "bike", "name": "Mountain bike", "manual": filler + "\n\nPatch a punctured tyre with glue and rubber."},
		bson.M{"_id": "novel", "name": "Crime novel", "description": "The detective hunts her killer.", "manual": filler},
		bson.M{"_id": "endless", "description": strings.Repeat("word ", 2000)})
	contains(t, w.MustRun("check").Stdout, "passages.vector of mapping products fits the model")
	w.Once()
	w.MustRun("verify")
	letters := w.Letters()
	drill.Equal(t, "dead letters", len(letters), 1)
	drill.Contains(t, "the letter", letters[0].Key+letters[0].Reason, "endless", "embed.chunk")

	w.Request("POST", "/%name%/_refresh", "")
	for _, c := range [][3]string{
		{"vector", "appliance for making hot tea", "kettle"}, {"vector", "murder mystery book", "novel"},
		{"passages.vector", "repairing flat wheels", "bike"},
	} {
		response, err := http.Post(model+"/embeddings", "application/json", strings.NewReader(`{"input": "`+c[1]+`"}`))
		testenv.Must(t, err)
		answer, err := io.ReadAll(response.Body)
		testenv.Must(t, errors.Join(err, response.Body.Close()))
		found := w.Request("POST", "/%name%/_search", fmt.Sprintf(`{"knn": {"field": %q, "k": 1, "query_vector": %s}}`,
			c[0], gjson.GetBytes(answer, "data.0.embedding").Raw))
		drill.Equal(t, c[1], gjson.Get(found, "hits.hits.0._id").Str, c[2])
	}
}
