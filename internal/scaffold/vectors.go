package scaffold

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"
	"github.com/tidwall/gjson"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
)

// An array of fractions is taken for an embedding if it always has the same length, of at least minVector.
const minVector = 64

// vectorLength is that of an array, or of a binary vector of floats, or else 0.
func vectorLength(value bson.RawValue) int {
	const float32s, header = 0x27, 2
	if subtype, data, ok := value.BinaryOK(); ok && subtype == bson.TypeBinaryVector && len(data) > header &&
		data[0] == float32s {
		return (len(data) - header) / 4
	}
	array, _ := value.ArrayOK()
	items, _ := array.Values() // Any other value has none.
	if slices.ContainsFunc(items, func(item bson.RawValue) bool { return !item.IsNumber() }) {
		return 0
	}
	return len(items)
}

// vectorSupport is how a search server takes vectors.
type vectorSupport struct {
	// format makes a field's mapping of its length, and is empty if the server has no such type. why then says so.
	format, why string
	longest     int
	needsKNN    bool
}

// askVectorSupport never fails, since init works without the search server.
func askVectorSupport(ctx context.Context, clients *connect.Clients, sink config.Sink) vectorSupport {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client, err := connect.Add(clients, sink, connect.Search)
	get := func(request esapi.Request) gjson.Result {
		response, err := request.Do(ctx, client)
		if err != nil {
			return gjson.Result{}
		}
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
		return gjson.ParseBytes(body)
	}
	var version gjson.Result
	if err == nil {
		version = get(esapi.InfoRequest{}).Get("version")
	}
	switch {
	case !version.Get("number").Exists():
		return vectorSupport{why: "the search server did not say what it is: use dense_vector or knn_vector"}
	case version.Get("distribution").Str != "opensearch":
		return vectorSupport{format: "{type: dense_vector, dims: %d, index: true, similarity: cosine}", longest: 4096}
	case get(esapi.CatPluginsRequest{Format: "json"}).Get(`#(component=="opensearch-knn")`).Exists():
		return vectorSupport{longest: 16000, needsKNN: true, format: "{type: knn_vector, dimension: %d, " +
			"method: {name: hnsw, engine: lucene, space_type: cosinesimil}}"}
	}
	return vectorSupport{why: "this OpenSearch shows no k-NN plugin, which knn_vector needs"}
}

// mapVectors gives each embedding the type that the server has for it.
func (c *collection) mapVectors(support func() vectorSupport) {
	c.root.walk("", func(_ string, _, f *field) bool {
		if f.loose || f.length < minVector || f.kinds&(fraction|vector) == 0 {
			return !f.hasArrays // a vector type takes one value for each document
		}
		s := support()
		f.asVector = suggestion{fmt.Sprintf(s.format, f.length), "looks like an embedding; one of another length, " +
			"or of only zeros, makes a dead letter", 1}
		if f.length > s.longest {
			f.asVector = suggestion{"{type: float, index: false, doc_values: false}", fmt.Sprintf("looks like an embedding "+
				"of %d numbers, kept but not searchable: %s", f.length, cmp.Or(s.why, "it is too long for the server")), 1}
		}
		c.needsKNN = c.needsKNN || s.needsKNN && f.length <= s.longest
		return false
	})
}
