package stored

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// capture reads all that a stopped deployment has stored.
func capture(t *testing.T, w drill.World) *fixture {
	t.Helper()
	return &fixture{
		About: about{
			Name: w.Name, CapturedAt: time.Now().UTC().Truncate(time.Second),
			Targets: w.Status(), DeadLetters: w.Letters(), UUIDs: collectionUUIDs(t, w),
		},
		Source: captureDatabase(t, w.DB), State: captureDatabase(t, w.StateDB),
		Search: captureSearch(t, w), Redis: captureRedis(t, w),
	}
}

func collectionUUIDs(t *testing.T, w drill.World) map[string]string {
	t.Helper()
	collections, err := w.DB.ListCollectionSpecifications(t.Context(), bson.M{})
	testenv.Must(t, err)
	uuids := map[string]string{}
	for _, c := range collections {
		uuids[c.Name] = base64.StdEncoding.EncodeToString(c.UUID.Data)
	}
	return uuids
}

func captureDatabase(t *testing.T, db *mongo.Database) database {
	t.Helper()
	names, err := db.ListCollectionNames(t.Context(), bson.M{})
	testenv.Must(t, err)
	captured := database{}
	for _, name := range names {
		cursor, err := db.Collection(name).Find(t.Context(), bson.M{}, options.Find().SetSort(bson.M{"_id": 1}))
		testenv.Must(t, err)
		var documents []bson.Raw
		testenv.Must(t, cursor.All(t.Context(), &documents))
		for _, document := range documents {
			text, err := bson.MarshalExtJSON(document, true, false)
			testenv.Must(t, err)
			captured[name] = append(captured[name], text)
		}
	}
	return captured
}

// portableSettings are those that Driftless or the config sets. The others are the server's own.
var portableSettings = []string{
	"index.hidden", "index.number_of_shards", "index.number_of_replicas", "index.auto_expand_replicas",
	"index.refresh_interval",
}

func captureSearch(t *testing.T, w drill.World) map[string]index {
	t.Helper()
	captured := map[string]index{}
	for _, name := range w.Indexes() {
		x := describe(t, w, name)
		w.Request("POST", "/"+name+"/_refresh", "")
		var reply struct{ Hits struct{ Hits []document } }
		testenv.Must(t, json.Unmarshal([]byte(w.Request("GET", "/"+name+"/_search?version=true&size=100", "")), &reply))
		x.Documents = reply.Hits.Hits
		slices.SortFunc(x.Documents, func(a, b document) int { return strings.Compare(a.ID, b.ID) })
		captured[name] = x
	}
	return captured
}

// describe returns an index without its documents.
func describe(t *testing.T, w drill.World, name string) index {
	t.Helper()
	var reply map[string]index
	testenv.Must(t, json.Unmarshal([]byte(w.Request("GET", "/"+name+"?flat_settings=true", "")), &reply))
	x := reply[name]
	x.UUID, _ = x.Settings["index.uuid"].(string)
	maps.DeleteFunc(x.Settings, func(setting string, _ any) bool { return !slices.Contains(portableSettings, setting) })
	return x
}

func captureRedis(t *testing.T, w drill.World) map[string]key {
	t.Helper()
	hash := func(name string) map[string]string {
		fields, err := w.Redis.HGetAll(t.Context(), name).Result()
		testenv.Must(t, err)
		return fields
	}
	ledger := map[string]string{}
	for field, value := range hash(ledgerKey(w.Name)) {
		ledger[url.PathEscape(field)] = hex.EncodeToString([]byte(value))
	}
	captured := map[string]key{ledgerKey(w.Name): {Ledger: ledger}}
	for _, name := range w.Keys("%name%:") {
		k := key{Expires: w.Redis.TTL(t.Context(), name).Val() > 0}
		switch w.Redis.Type(t.Context(), name).Val() {
		case "hash":
			k.Hash = hash(name)
		case "set":
			k.Members = slices.Sorted(slices.Values(w.Redis.SMembers(t.Context(), name).Val()))
		case "zset":
			k.Scores = map[string]float64{}
			for _, z := range w.Redis.ZRangeWithScores(t.Context(), name, 0, -1).Val() {
				k.Scores[fmt.Sprint(z.Member)] = z.Score
			}
		default:
			k.String = w.Get(name)
		}
		captured[name] = k
	}
	return captured
}
