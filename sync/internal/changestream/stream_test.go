//go:build servers

package changestream

import (
	"context"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

func connect(t *testing.T) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(testenv.Mongo(t)))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client
}

func TestStoppedFeedLeavesNoCursorOnTheServer(t *testing.T) {
	t.Parallel()
	client := connect(t)
	database := testenv.Name(t)
	m := compiled(t, mapping.Definition{Collections: []string{database + ".items"}, Key: "{{_id}}"})
	s, err := Open(t.Context(), source.New(client, nil, nil), NewScope([]*mapping.Mapping{m}, snapshot.Partition{}, false), state.Position{})
	testenv.Must(t, err)
	awaitCursors := func(want int) {
		t.Helper()
		var found []bson.Raw
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			cursor, err := client.Database("admin").Aggregate(t.Context(), bson.A{
				bson.M{"$currentOp": bson.M{"idleCursors": true}},
				bson.M{"$match": bson.M{"ns": database + ".$cmd.aggregate", "cursor.tailable": true}},
			})
			testenv.Must(t, err)
			if testenv.Must(t, cursor.All(t.Context(), &found)); len(found) == want {
				return
			}
		}
		t.Fatalf("the server has %d cursors, not %d", len(found), want)
	}

	f := StartFeed(t.Context(), s)
	<-f.Batches
	awaitCursors(1)
	f.Stop()
	awaitCursors(0)
}
