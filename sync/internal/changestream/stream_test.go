//go:build servers

package changestream

import (
	"bytes"
	"context"
	"slices"
	"strings"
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

func openOn(t *testing.T, client *mongo.Client, database string, narrow bool) Stream {
	t.Helper()
	m := compiled(t, mapping.Definition{Collections: []string{database + ".items"}, Key: "{{_id}}"})
	scope := NewScope([]*mapping.Mapping{m}, snapshot.Partition{}, false)
	if narrow {
		scope.Narrow()
	}
	s, err := Open(t.Context(), source.New(client, nil, nil), scope, state.Position{})
	testenv.Must(t, err)
	return s
}

func TestStoppedFeedLeavesNoCursorOnTheServer(t *testing.T) {
	t.Parallel()
	client := connect(t)
	database := testenv.Name(t)
	awaitCursors := func(on string, want int) {
		t.Helper()
		var found []bson.Raw
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			cursor, err := client.Database("admin").Aggregate(t.Context(), bson.A{
				bson.M{"$currentOp": bson.M{"idleCursors": true}},
				bson.M{"$match": bson.M{"ns": database + "." + on, "cursor.tailable": true}},
			})
			testenv.Must(t, err)
			if testenv.Must(t, cursor.All(t.Context(), &found)); len(found) == want {
				return
			}
		}
		t.Fatalf("the server has %d cursors on %s, not %d", len(found), on, want)
	}

	for on, narrow := range map[string]bool{"$cmd.aggregate": false, "items": true} {
		f := StartFeed(t.Context(), openOn(t, client, database, narrow))
		<-f.Batches
		awaitCursors(on, 1)
		f.Stop()
		awaitCursors(on, 0)
	}
}

// The driver replaces a killed cursor without a word. The drop closes the new one, which must not hide that.
func TestReplacedCursorIsAnErrorOnlyWhereThatIsAskedFor(t *testing.T) {
	t.Parallel()
	client := connect(t)
	for _, fail := range []bool{false, true} {
		items := client.Database(testenv.Name(t)).Collection("items")
		testenv.Must(t, items.Database().CreateCollection(t.Context(), "items"))
		s := openOn(t, client, items.Database().Name(), true).(*stream)
		defer s.Close(t.Context())
		s.scope.FailOnReconnect = fail
		testenv.Must(t, items.Database().RunCommand(t.Context(), bson.D{
			{Key: "killCursors", Value: "items"}, {Key: "cursors", Value: bson.A{s.cursor.ID()}},
		}).Err())
		testenv.Must(t, items.Drop(t.Context()))

		var b Batch
		var err error
		for err == nil && !slices.ContainsFunc(b.Events, func(e Event) bool { return e.Kind == Dropped }) {
			b, err = s.Next(t.Context())
		}
		if (err != nil) != fail || fail && !strings.Contains(err.Error(), "was interrupted") {
			t.Errorf("with FailOnReconnect %t, the error is %v", fail, err)
		}
	}
}

// Each write comes in a reply of its own, and is looked at only after the later replies.
func TestEventsOutlastTheirReplyAndAreTheSameInANarrowStream(t *testing.T) {
	t.Parallel()
	client := connect(t)
	items := client.Database(testenv.Name(t)).Collection("items")
	var streams [2]Stream
	for i := range streams {
		streams[i] = openOn(t, client, items.Database().Name(), i == 1)
		defer streams[i].Close(t.Context())
	}
	var kept [2][]Event
	var asRead []bson.Raw
	for id := range 6 {
		_, err := items.InsertOne(t.Context(), bson.M{"_id": id})
		if testenv.Must(t, err); id%3 == 1 {
			testenv.Must(t, items.Drop(t.Context()))
		}
		for i, s := range streams {
			for len(kept[i]) <= id {
				b, err := s.Next(t.Context())
				testenv.Must(t, err)
				kept[i] = append(kept[i], slices.DeleteFunc(b.Events, func(e Event) bool { return e.Kind != Inserted })...)
			}
		}
		asRead = append(asRead, bytes.Clone(kept[0][id].Raw))
	}
	for id, want := range asRead {
		if !bytes.Equal(kept[0][id].Raw, want) || !bytes.Equal(kept[1][id].Raw, want) {
			t.Errorf("insert %d was %s, and is now %s and, in the narrow stream, %s", id, want, kept[0][id].Raw, kept[1][id].Raw)
		}
	}
}
