package mainjob

import (
	"math"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const unindexed = `
	mappings:
	  - collection: %name%.items
	    elasticsearch: {index: "%name%-items", mappings: {dynamic: false}}
	    redis: {key: "%name%:items:{{_id}}"}`

func TestAwkwardValuesHaveOneSpellingInSnapshotAndTail(t *testing.T) {
	t.Parallel()
	uuid := bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte("0123456789abcdef")}
	decimal, err := bson.ParseDecimal128("1234567890.123456789012345678")
	testenv.Must(t, err)
	const spelt = `"30313233-3435-3637-3839-616263646566",1234567890.123456789012345678`
	both := bson.D{{Key: "uuid", Value: uuid}, {Key: "decimal", Value: decimal}}
	w := drill.New(t, unindexed)
	write := func(id int) {
		w.Insert("items", bson.M{"_id": id - 1}, append(bson.D{
			{Key: "_id", Value: id}, {Key: "nan", Value: math.NaN()}, {Key: "infinite", Value: math.Inf(1)},
			{Key: "far", Value: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}, {Key: "broken", Value: "a\xffb"},
			{Key: "negative", Value: int64(math.MinInt64)}, {Key: "sub", Value: both},
			{Key: "list", Value: bson.A{uuid, decimal}},
		}, both...), bson.M{"_id": id + 1})
	}
	write(10)
	w.Serve(2)
	write(20)
	w.AwaitExact(drill.InBoth)

	for _, id := range []string{"10", "20"} {
		for _, body := range []string{w.Get("%name%:items:" + id), w.Request("GET", "/%name%-items/_source/"+id, "")} {
			drill.Mentions(t, body, `"nan":null`, `"infinite":null`, `"far":"\+10000-01-01T00:00:00.000Z"`,
				`"broken":"a(\x{FFFD}|\\ufffd)b"`, `"negative":-9223372036854775808`)
			unnamed := strings.ReplaceAll(body, `"decimal":`, "")
			drill.Equal(t, "places with the same spelling in "+body, strings.Count(unnamed, spelt), 3)
		}
	}
}

func TestEmptyAndLongIDsArriveAndLeave(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	long := strings.Repeat("x", 600)
	ids := []string{"a", "", long, "b", "line\nbreak \"/?#%"}
	for _, id := range ids {
		w.Insert("items", bson.M{"_id": id, "n": 1})
	}
	w.Serve(2)
	w.AssertExact(drill.InBoth)
	for _, id := range ids {
		w.Update("items", id, `{"$inc": {"n": 1}}`)
	}
	w.AwaitExact(drill.InBoth)
	w.Delete("items", "")
	w.Delete("items", long)
	w.AwaitExact(drill.InBoth)
}
