package partitions

import (
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestChangingTheNumberOfPartitionsLeavesNoGapInSearches(t *testing.T) {
	t.Parallel()
	const items = 30
	w := itemsWorld(t, itemsConfig(1), items)
	catchUp(w)
	stop := watchSearches(w)
	for round, partitions := range [][]int{{0, 1, 2}, {0, 1}, {0}} {
		// Nobody runs during these writes, so no tail of the new layout sees them.
		w.Delete("items", round)
		w.Replace("items", items+round, `{"n": 0}`)
		touchAll(w)
		w.Config(itemsConfig(len(partitions)))
		leaders := lead(w, partitions...)
		// The new item is left alone: a write would rightly put it into the old index, beside the one deleted unseen.
		_, err := w.Collection("items").UpdateMany(t.Context(),
			bson.M{"_id": bson.M{"$lt": items}}, bson.M{"$inc": bson.M{"n": 1}})
		testenv.Must(t, err)
		w.AwaitExact(drill.InBoth)
		leaders[0].AwaitLog("snapshot started.*cause=partitions_changed")
		catchUp(w)
		for _, leader := range leaders {
			leader.Stop()
		}
	}
	stop()
	drill.Equal(t, "targets", status(w).phases(), []string{"tailing 4", "tailing 4"})
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}

const otherNumber = "another number of partitions"

func TestProcessesThatDisagreeOnTheNumberNeverLeadTogether(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(2), 30)
	share := shares(t, w, 2)
	old := lead(w, 0, 1)
	catchUp(w)

	w.Config(itemsConfig(3))
	newer := []*harness.Process{start(w, 0), start(w, 1), start(w, 2)}
	old[0].Stop()
	for _, process := range newer {
		process.AwaitLog(otherNumber)
	}
	w.Fails(1, "resnapshot --give-up-after 1s", otherNumber)
	touchAll(w)
	awaitExactBut(w, drill.InBoth, share[0])
	for _, process := range newer {
		drill.Equal(t, "leases taken beside a process with another number", process.LogLines(leading), nil)
	}

	old[1].Stop()
	w.AwaitExact(drill.InBoth)
	drill.Equal(t, "partitions that are led", status(w).led(), []bool{true, true, true})
}

func TestPausedLeaderOfAFormerNumberWritesNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(2)+shortLease, 30)
	old := lead(w, 0, 1)
	catchUp(w)
	old[0].Stop()
	old[1].Signal(syscall.SIGSTOP)

	// No process of the new layout fences partition 1 by taking its place.
	touchAll(w)
	w.Config(itemsConfig(1) + "    filter: {_id: {$lt: 10}}")
	lead(w, 0)
	catchUp(w)
	old[1].Signal(syscall.SIGCONT)
	old[1].AwaitLog(otherNumber)
	catchUp(w)
	target := drill.InBoth
	target.Stages = `[{"$match": {"_id": {"$lt": 10}}}]`
	w.AssertExact(target)
	drill.Equal(t, "targets", status(w).phases(), []string{"tailing 2", "tailing 2"})
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}

func TestCommandsThatOnlyMendLeaveTheNumberAsItIs(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(2), 30)
	catchUp(w)
	w.Command("DEL", "%name%:items:1")

	// No lease is held, so nothing but the commands themselves keeps them from changing it.
	w.Config(itemsConfig(3))
	for _, command := range []string{"verify", "verify --repair", "dead-letters retry"} {
		w.Fails(1, command, "partitions")
	}
	drill.Equal(t, "partitions that are led", status(w).led(), []bool{false, false})

	w.Config(itemsConfig(2))
	drill.Snapshots(t, w.MustRun("verify", "--repair").Stderr)
	w.AssertExact(drill.InBoth)
}

func TestNumberMayChangeBackBeforeItsRebuildIsDone(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(2), 30)
	catchUp(w)
	stop := watchSearches(w)

	// Two of three partitions copy their parts, which are not those of the same two partitions of two.
	w.Config(itemsConfig(3))
	leaders := lead(w, 0, 1)
	// The old index gets only the changes after a new partition has begun, which neither its lease nor the phase shows.
	awaitCopiedParts(t, w, 2, []int{0, 1})
	drill.Equal(t, "targets", status(w).phases(), []string{"snapshot 1", "snapshot 1"})
	touchAll(w)
	awaitExactBut(w, drill.InBoth, shares(t, w, 3)[2])
	for _, leader := range leaders {
		leader.Stop()
	}

	w.Config(itemsConfig(2))
	catchUp(w)
	stop()
	w.AssertExact(drill.InBoth)
	drill.Equal(t, "targets", status(w).phases(), []string{"tailing 3", "tailing 3"})
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}
