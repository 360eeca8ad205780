package elasticsearch

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

var errMalformedReply = errors.New("the reply to a bulk request does not account for its documents: " +
	"check that the URL leads to a search server")

// bulkItem is the server's answer to one write.
type bulkItem struct {
	status int
	// noop means that an ingest pipeline dropped the document.
	noop bool
	// index is the name of the index or alias, if the reply has it.
	index string
	// failure is the JSON text of the item's error, or "".
	failure string
}

// isConflict spares the decoding of the one error that is common: a replay meets it for every document.
func (item bulkItem) isConflict() bool {
	return item.status == http.StatusConflict && strings.Contains(item.failure, `"version_conflict_engine_exception"`)
}

func (item bulkItem) decodeFailure() *failure {
	f := &failure{status: item.status}
	// An error of another shape has no type, and so counts as an unknown outcome.
	_ = json.Unmarshal([]byte(item.failure), f)
	// Only a write alias has capitals, and the server replaces it by the index once the pipeline has run.
	f.beforeIndex = strings.Contains(item.index, ".P") || f.Header.Processor != nil || f.hasCause(modelCalls)
	return f
}

// parseBulkReply calls visit for each item, and fails unless there are exactly count. It allocates nothing for an item,
// where encoding/json would cost more than all else that the sink does for a document.
func parseBulkReply(reply []byte, count int, visit func(n int, item bulkItem) error) error {
	items := gjson.GetBytes(reply, "items")
	if !gjson.ValidBytes(reply) || !items.IsArray() {
		return errMalformedReply
	}
	n, previous, item := 0, "", bulkItem{}
	for _, element := range items.ForEach {
		if element.Raw != previous { // nearly all are the same
			previous, item = element.Raw, parseBulkItem(element)
		}
		if item.status == 0 || n == count {
			return errMalformedReply
		}
		if err := visit(n, item); err != nil {
			return err
		}
		n++
	}
	if n != count {
		return errMalformedReply
	}
	return nil
}

// parseBulkItem reads {"index": {...}}, whatever the action's name.
func parseBulkItem(element gjson.Result) (item bulkItem) {
	for _, action := range element.ForEach {
		for key, value := range action.ForEach {
			switch key.Str {
			case "status":
				item.status, _ = strconv.Atoi(value.Raw)
			case "result":
				item.noop = value.Str == "noop"
			case "_index":
				item.index = value.Str
			case "error":
				item.failure = value.Raw
			}
		}
	}
	return item
}
