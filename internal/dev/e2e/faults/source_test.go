package faults

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestFailedReadsOfASnapshotAreRepeatedWithoutANewTerm(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateMongo(t, testenv.MongoOptions{})
	// The pipeline fails for one document, so that its range is also read through a cursor.
	w := drill.New(t, drill.Redis+"\n    pipeline: [{$set: {n: {$toInt: $n}}}]", harness.WithMongo(server))
	w.Insert("items", drill.Numbered(1, 6000)...)
	w.Insert("items", `{"_id": 6001, "n": "text"}`)
	const cursorNotFound = 43
	node, err := server.Primary(t.Context())
	testenv.Must(t, err)
	testenv.Must(t, server.FailPoint(t.Context(), node, "failCommand", bson.M{"activationProbability": 0.3}, bson.M{
		"failCommands": bson.A{"find", "aggregate", "getMore", "count"}, "errorCode": cursorNotFound, "namespace": w.Name + ".items",
	}))
	log := w.Once().Stderr
	var failPoint struct{ Count int }
	testenv.Must(t, server.Command(t.Context(), node, bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}}, &failPoint))

	if failPoint.Count < 3 || strings.Contains(log, "retrying") {
		t.Errorf("%d reads failed, and the log is:\n%s", failPoint.Count, log)
	}
	drill.Mentions(t, log, `snapshot published.* documents=6000 `)
	target := drill.InRedis
	target.Stages = `[{"$match": {"n": {"$ne": "text"}}}]`
	w.AssertExact(target)
}

func TestCopyEndsExactThoughItsLaneDocumentIsLost(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search+"\nstate:\n  lease: 2s")
	w.Insert("items", drill.Numbered(1, 3)...)
	await, release := w.Stall(w.ProxySearch(), "3")
	service := w.Start("run")
	await()
	service.Kill()
	_, err := w.StateDB.Collection("driftless_lanes").DeleteMany(t.Context(), bson.M{"deployment": w.Name})
	testenv.Must(t, err)
	w.Delete("items", 1)
	release()
	drill.Snapshots(t, w.Once().Stderr, "sink_lost_data")
	w.AssertExact(drill.InSearch)
}

func TestStreamOverSeveralDatabasesMissesNeitherAndTakesNoOther(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: ["%name%.items", "%name%_b.items"]
		    redis: {key: "%name%:items:{{$db}}:{{_id}}"}`)
	w.Serve(1)
	for _, collection := range []string{"%name%_c.items", "items", "%name%_b.items"} {
		w.Insert(collection, `{"_id": 1}`)
	}
	w.AwaitExact(harness.Target{
		Collections: []string{"items", "%name%_b.items"}, KeyPrefix: "%name%:items:",
		Key: func(d harness.Doc) string { return d.Database + ":1" },
	})
}
