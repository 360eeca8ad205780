package faults

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestFlushedRedisIsRebuiltWhileTheSourceIsIdle(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis, harness.WithRedis(testenv.PrivateRedis(t, testenv.RedisOptions{})))
	w.Insert("items", drill.Numbered(1, 5)...)
	service := w.Serve(1)
	w.Command("FLUSHALL")
	w.AwaitLines(service, "snapshot published", 2)
	w.AssertExact(drill.InRedis)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "sink_lost_data")

	w.Command("FLUSHALL")
	drill.Snapshots(t, w.Once().Stderr, "sink_lost_data")
	w.AssertExact(drill.InRedis)
}

func TestRedisRestoredFromAnOlderDumpIsMadeExactAgain(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateRedis(t, testenv.RedisOptions{Args: []string{"--enable-debug-command", "local"}})
	w := drill.New(t, drill.Redis, harness.WithRedis(server))
	w.Insert("items", drill.Numbered(1, 9)...)
	change := func(id int) {
		w.Delete("items", id)
		w.Update("items", id+1, `{"$set": {"n": 0}}`)
		w.Insert("items", bson.M{"_id": 100 + id})
	}
	// The connections stay open, so only the data can show what happened.
	restore := func() { w.Command("DEBUG", "RELOAD", "NOSAVE") }

	service := w.Serve(1)
	w.Command("SAVE")
	change(1)
	w.AwaitExact(drill.InRedis)
	restore()
	w.AwaitExact(drill.InRedis)
	service.Stop()

	w.Command("SAVE")
	for _, id := range []int{3, 5} {
		change(id)
		w.Once()
	}
	service = w.Start("run")
	change(7)
	w.AwaitExact(drill.InRedis)
	restore()
	service.AwaitLog("snapshot published")
	w.AssertExact(drill.InRedis)
	drill.Snapshots(t, service.Stop().Stderr, "sink_lost_data")
}

func TestLostIndexIsRebuiltWhileTheSourceIsIdle(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*testing.T, drill.World){
		"deleted": func(_ *testing.T, w drill.World) { w.Request("DELETE", "/"+w.Physical("%name%-items"), "") },
		"replaced by an older copy": func(t *testing.T, w drill.World) {
			index := w.Physical("%name%-items")
			var about map[string]struct{ Aliases, Mappings json.RawMessage }
			testenv.Must(t, json.Unmarshal([]byte(w.Request("GET", "/"+index, "")), &about))
			w.Request("DELETE", "/"+index, "")
			w.Request("PUT", "/"+index,
				fmt.Sprintf(`{"aliases": %s, "mappings": %s}`, about[index].Aliases, about[index].Mappings))
		},
		"control index deleted": func(_ *testing.T, w drill.World) {
			w.Request("PUT", "/%name%-items/_doc/9", `{}`)
			w.Request("DELETE", "/driftless-%name%.control", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.BothSinks)
			w.Insert("items", drill.Numbered(1, 3)...)
			service := w.Serve(2)
			damage(t, w)
			w.AwaitLines(service, "snapshot published", 3)
			w.AssertExact(drill.InBoth)
			w.Delete("items", 1)
			w.AwaitExact(drill.InBoth)
			drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
			drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot", "sink_lost_data")
		})
	}
}

func TestWriteToADeletedIndexRebuildsItWithItsMappings(t *testing.T) {
	t.Parallel()
	w := drill.New(t, strings.Replace(longN, "long", "short", 1))
	w.Insert("items", drill.Numbered(1, 3)...)
	service := w.Serve(1)
	w.Request("DELETE", "/"+w.Physical("%name%-items"), "")
	w.Insert("items", drill.Numbered(4, 5)...)
	drill.Mentions(t, w.Once().Stdout, `\b0 dead letters\b`)
	w.AssertExact(drill.InSearch)
	drill.Mentions(t, w.Request("GET", "/%name%-items/_mapping", ""), `"short"`)
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "sink_lost_data")
}

func TestAnotherReplicaSetUnderTheSameStateTouchesNothing(t *testing.T) {
	t.Parallel()
	// The first server's oplog covers the checkpoint. The second starts after it, which looks like lost history.
	older := testenv.PrivateMongo(t, testenv.MongoOptions{})
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Once()
	indexes := w.Indexes()
	younger := testenv.PrivateMongo(t, testenv.MongoOptions{})

	for _, other := range []*testenv.MongoServer{older, younger} {
		_, err := other.Client.Database(w.Name).Collection("items").InsertMany(t.Context(), drill.Numbered(3, 6))
		testenv.Must(t, err)
		w.Config(drill.BothSinks +
			fmt.Sprintf("source:\n  uri: %q\nstate:\n  uri: %q\n  lease: 30s", other.URI, w.MongoURI))
		w.Fails(1, "run --once", "another UUID", "source.uri", "resnapshot")
		w.AssertExact(drill.InBoth)
		drill.Equal(t, "indexes", w.Indexes(), indexes)
	}

	w.MustRun("resnapshot")
	drill.Equal(t, "ids once a person has confirmed", w.IDs("%name%-items"), []string{"3", "4", "5", "6"})
	drill.Equal(t, "keys once a person has confirmed", len(w.Keys("%name%:items:")), 4)
}
