package partitions

import (
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
	"github.com/driftless-sync/driftless/internal/testenv"
)

func TestChangingTheNumberOfPartitionsLeavesNoGapInSearches(t *testing.T) {
	t.Parallel()
	const items = 30
	w := harness.New(t)
	configure(w, 1, steadyLease, "")
	insertItems(w, items)
	catchUp(w)
	stop := watchSearches(t, w, items)
	for round, partitions := range [][]int{{0, 1, 2}, {0, 1}, {0}} {
		// Nobody runs during these writes, so no tail of the new layout sees them.
		w.Delete("items", round)
		w.Replace("items", items+round, `{"n": 0}`)
		touchAll(t, w)
		configure(w, len(partitions), steadyLease, "")
		leaders := lead(w, partitions...)
		// The new item is left alone: a write would rightly put it into the old index, beside the one deleted unseen.
		_, err := w.Collection("items").UpdateMany(t.Context(), bson.M{"_id": bson.M{"$lt": items}}, bson.M{"$inc": bson.M{"n": 1}})
		testenv.Must(t, err)
		w.AwaitExact(harness.Items("items"))
		leaders[0].AwaitLog("snapshot started.*cause=partitions_changed")
		catchUp(w)
		for _, leader := range leaders {
			leader.Stop()
		}
	}
	stop()
	equal(t, "targets", status(w).phases(), []string{"tailing 4", "tailing 4"})
	equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}

const otherNumber = "another number of partitions"

func TestProcessesThatDisagreeOnTheNumberNeverLeadTogether(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	configure(w, 2, steadyLease, "")
	insertItems(w, 30)
	share := shares(t, w, 2)
	old := lead(w, 0, 1)
	catchUp(w)

	configure(w, 3, steadyLease, "")
	newer := []*harness.Process{start(w, 0), start(w, 1), start(w, 2)}
	old[0].Stop()
	for _, process := range newer {
		process.AwaitLog(otherNumber)
	}
	refused := w.Run("resnapshot", "--give-up-after", "1s")
	equal(t, "exit status of a command", refused.Code, 1)
	contains(t, "its message", refused.Stderr, otherNumber)
	touchAll(t, w)
	awaitExactBut(w, share[0])
	for _, process := range newer {
		equal(t, "leases taken beside a process with another number", process.LogLines(leading), nil)
	}

	old[1].Stop()
	w.AwaitExact(harness.Items("items"))
	equal(t, "partitions that are led", status(w).led(), []bool{true, true, true})
}

func TestPausedLeaderOfAFormerNumberWritesNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	configure(w, 2, shortLease, "")
	insertItems(w, 30)
	old := lead(w, 0, 1)
	catchUp(w)
	old[0].Stop()
	old[1].Signal(syscall.SIGSTOP)

	// No process of the new layout fences partition 1 by taking its place.
	touchAll(t, w)
	configure(w, 1, steadyLease, "filter: {_id: {$lt: 10}}")
	lead(w, 0)
	catchUp(w)
	old[1].Signal(syscall.SIGCONT)
	old[1].AwaitLog(otherNumber)
	catchUp(w)
	target := harness.Items("items")
	target.Stages = `[{"$match": {"_id": {"$lt": 10}}}]`
	w.AssertExact(target)
	equal(t, "targets", status(w).phases(), []string{"tailing 2", "tailing 2"})
	equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}
