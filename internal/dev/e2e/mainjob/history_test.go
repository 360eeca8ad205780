package mainjob

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func tinyOplog(t *testing.T) *testenv.MongoServer {
	t.Helper()
	return testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
}

// The server is made to hang inside getMore, which is all that a client sees of a long scan.
func TestLongScanOfUnrelatedOplogIsNeverStartedAgain(t *testing.T) {
	t.Parallel()
	const (
		scan      = 32 * time.Second // the product's longest timeout is 30 s
		failPoint = "waitAfterPinningCursorBeforeGetMoreBatch"
	)
	ctx, server := t.Context(), testenv.PrivateMongo(t, testenv.MongoOptions{})
	w := drill.New(t, drill.Redis, harness.WithMongo(server))
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Once()
	w.Insert("unrelated", drill.Numbered(1, 500)...)
	w.Delete("items", 1)
	primary, err := server.Primary(ctx)
	testenv.Must(t, err)
	streamsOpened := func() int64 {
		var status bson.Raw
		testenv.Must(t, server.Command(ctx, primary, bson.D{{Key: "serverStatus", Value: 1}}, &status))
		return status.Lookup("metrics", "aggStageCounters", "$changeStream").AsInt64()
	}

	testenv.Must(t, server.FailPoint(ctx, primary, failPoint, "alwaysOn", bson.M{}))
	once := w.Start("run", "--once", "--give-up-after", "10s")
	testenv.Must(t, server.Command(ctx, primary, bson.D{
		{Key: "waitForFailPoint", Value: failPoint}, {Key: "timesEntered", Value: 1},
		{Key: "maxTimeMS", Value: w.Patience.Milliseconds()},
	}, nil))
	before := streamsOpened()
	time.Sleep(scan)
	drill.Equal(t, "streams opened during the scan", streamsOpened()-before, 0)
	drill.Equal(t, "ended before the scan did", once.Exited(), false)
	testenv.Must(t, server.FailPoint(ctx, primary, failPoint, "off", nil))

	drill.Equal(t, "exit status", once.Wait().Code, 0)
	w.AssertExact(drill.InRedis)
	drill.Snapshots(t, once.Log())
}

func TestLostHistoryIsLoggedAndMendedByANewSnapshot(t *testing.T) {
	t.Parallel()
	server := tinyOplog(t)
	w := drill.New(t, drill.BothSinks, harness.WithMongo(server))
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Once()
	w.Update("items", 1, `{"$set": {"n": 10}}`)
	w.Delete("items", 2)
	testenv.Must(t, server.RollOplog(t.Context()))

	service := w.Serve(2)
	w.AssertExact(drill.InBoth)
	drill.Mentions(t, service.Log(), "history lost.*elasticsearch", "history lost.*redis")
	w.Insert("items", `{"_id": 3}`)
	w.AwaitExact(drill.InBoth)
	drill.Snapshots(t, service.Stop().Stderr, "history_lost", "history_lost")
}

func TestIdleMappingOutlivesTheOplogWithoutASnapshot(t *testing.T) {
	t.Parallel()
	server := tinyOplog(t)
	w := drill.New(t, drill.Redis, harness.WithMongo(server))
	w.Insert("items", `{"_id": 1}`)
	first := w.Serve(1)
	testenv.Must(t, server.RollOplog(t.Context()))
	w.Once() // returns when the service has read that far
	drill.Snapshots(t, first.Stop().Stderr, "first_snapshot")

	// A killed process has only the checkpoints that it made while it was idle.
	w.Config(drill.Redis + "state:\n  lease: 4s")
	second := w.Start("run")
	second.AwaitLog("leading")
	w.Insert("items", `{"_id": 2}`)
	w.AwaitExact(drill.InRedis)
	testenv.Must(t, server.RollOplog(t.Context()))
	awaitCheckpointInRedis(t, w)
	second.Kill()
	drill.Snapshots(t, second.Log())

	w.Insert("items", `{"_id": 3}`)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(drill.InRedis)
}

// awaitCheckpointInRedis waits until the state and Redis agree on a checkpoint from after the latest write.
func awaitCheckpointInRedis(t *testing.T, w drill.World) {
	t.Helper()
	now := clusterTime(t, w)
	w.Until("a checkpoint is made", func() bool {
		echo, at := checkpoint(t, w)
		inRedis := w.Redis.HGet(t.Context(), w.Expand("driftless:%name%:ledger"), "driftless:echo:0").Val()
		return !at.Before(now) && inRedis == echo
	})
}

func clusterTime(t *testing.T, w drill.World) (now bson.Timestamp) {
	t.Helper()
	reply, err := w.DB.RunCommand(t.Context(), bson.M{"ping": 1}).Raw()
	testenv.Must(t, err)
	now.T, now.I = reply.Lookup("operationTime").Timestamp()
	return now
}

// checkpoint returns the newest checkpoint of a deployment with one lane.
func checkpoint(t *testing.T, w drill.World) (echo string, at bson.Timestamp) {
	t.Helper()
	lane, err := w.StateDB.Collection("driftless_lanes").FindOne(t.Context(), bson.M{}).Raw()
	testenv.Must(t, err)
	at.T, at.I = lane.Lookup("next", "position", "time").Timestamp()
	return lane.Lookup("next", "echo").StringValue(), at
}

func TestCopyMayOutlastTheOplog(t *testing.T) {
	t.Parallel()
	server := tinyOplog(t)
	w := drill.New(t, drill.Search+"snapshot: {rate: 40}", harness.WithMongo(server))
	w.Insert("items", drill.Numbered(1, 40)...)
	stalled, release := w.Stall(w.ProxySearch(), "25")
	service := w.Start("run")
	stalled()
	w.Update("items", 1, `{"$set": {"n": -1}}`)
	w.Delete("items", 2)
	testenv.Must(t, server.RollOplog(t.Context()))
	w.Delete("items", 3)
	drill.Equal(t, "published early", service.LogLines("snapshot published"), nil)
	release()

	w.AwaitExact(drill.InSearch)
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot")
}
