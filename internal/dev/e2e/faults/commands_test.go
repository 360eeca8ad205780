package faults

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestCommandBesideAServiceThatLacksItsSinkSaysSo(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Serve(1)
	w.Config(drill.BothSinks)
	for _, command := range []string{"run --once", "explain items --id 1"} {
		w.Fails(1, command, "lacks the sink elasticsearch")
	}
}

func TestResnapshotOfOneSinkDoesNotKeepAServiceFromTheOther(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 2)...)
	stalled, release := w.Stall(w.ProxySearch(), "1")
	command := w.Start("resnapshot", "--sink", "elasticsearch")
	stalled()
	w.Start("run")
	w.AwaitExact(drill.InRedis)
	release()
	drill.Equal(t, "exit status", command.Wait().Code, 0)
	w.AssertExact(drill.InBoth)
}

func TestStateDroppedUnderARunningServiceIsBuiltAgain(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis+"state:\n  lease: 2s")
	w.Insert("items", drill.Numbered(1, 3)...)
	service := w.Serve(1)
	testenv.Must(t, w.StateDB.Drop(t.Context()))
	w.Delete("items", 2)
	w.AwaitLines(service, "snapshot published", 2)
	w.Insert("items", drill.Numbered(4, 4)...)
	w.AwaitExact(drill.InRedis)
}

func TestKeptCopySurvivesRepairAndGoesWhenTheConfigSaysClear(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis+"    on_drop: keep")
	w.Insert("items", drill.Numbered(1, 3)...)
	w.Once()
	w.Drop("items")
	verify(t, w, 0, nil, "--repair")
	drill.Equal(t, "kept keys", len(w.Keys("%name%:items:")), 3)
	w.Config(drill.Redis)
	w.Once()
	w.AssertExact(drill.InRedis)
}

func TestUpdatesOfAnExcludedFieldExcuseNoDifference(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis+"    exclude: [seen]")
	w.Insert("items", `{"_id": 1, "n": 1, "seen": 0}`)
	w.Serve(1)
	w.Command("DEL", "%name%:items:1")

	steps, _ := w.Repeat(func(ctx context.Context) error {
		_, err := w.Collection("items").UpdateByID(ctx, 1, bson.M{"$inc": bson.M{"seen": 1}})
		return err
	})
	w.Until("the updates are under way", func() bool { return steps.Load() > 0 })
	verify(t, w, 3, map[string]counts{"items/redis": {Missing: 1}})
}
